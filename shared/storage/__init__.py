"""Stores incidents with their alerts, and reads pauses and clusters' addresses."""
