"""Tests of shared/alerts/."""
