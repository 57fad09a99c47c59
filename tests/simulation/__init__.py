"""Runs the real app in a world where everything goes wrong, under judges. See docs/testing.md."""
