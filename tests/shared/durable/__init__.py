"""Tests of shared/durable/."""
