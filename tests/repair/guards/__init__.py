"""Tests of repair/guards/."""
