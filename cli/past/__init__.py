"""Reads a period's rows, works out its figures, and lays out a report."""
