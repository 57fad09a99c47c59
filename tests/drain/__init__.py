"""Tests of drain/."""
