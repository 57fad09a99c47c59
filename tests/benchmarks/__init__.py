"""Tests of the comparison with AKS alone, and a slice of it."""
