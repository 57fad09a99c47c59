"""This package holds the plain data that everything else passes around. It does no I/O."""
