"""This package drains a node before Azure takes its VM away."""
