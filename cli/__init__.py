"""Implements the `nodemend` command."""
