"""Reads and writes typed rows in Table Storage. `Services` builds on this package."""
