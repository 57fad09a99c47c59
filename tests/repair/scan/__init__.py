"""Tests of repair/scan/."""
