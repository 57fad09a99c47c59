"""Holds the limit on nesting, which the readers of JSON and of YAML share."""

MAX_DEPTH = 100
TOO_DEEP = f"it nests more than {MAX_DEPTH} levels deep."
