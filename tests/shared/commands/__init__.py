"""Tests of shared/commands/."""
