"""Holds the hooks that azd runs around a deployment, on Python 3.10 or later."""
