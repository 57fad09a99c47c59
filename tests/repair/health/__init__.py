"""Tests of repair/health/."""
