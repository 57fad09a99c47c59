"""These modules carry a running repair from its evidence to its outcome."""
