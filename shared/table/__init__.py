"""Typed rows in Table Storage. `Services` builds on this package."""
