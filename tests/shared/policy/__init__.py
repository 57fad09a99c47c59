"""Tests of shared/policy/."""
