"""Tests of cli/demo/."""
