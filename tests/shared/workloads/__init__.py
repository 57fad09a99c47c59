"""Tests of shared/workloads/."""
