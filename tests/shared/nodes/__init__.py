"""Tests of shared/nodes/."""
