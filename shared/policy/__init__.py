"""This package defines the keys and the units of policy.yaml, and reads the file."""
