"""This package holds what repairs and drains both do to a Node and its pods."""
