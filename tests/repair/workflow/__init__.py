"""Tests of repair/workflow/."""
