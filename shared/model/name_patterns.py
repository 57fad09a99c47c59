"""Matches the names of clusters, pools and nodes against shell-style patterns."""

from fnmatch import fnmatchcase


def is_pattern(text: str | None) -> bool:
    """Says whether the text has a wildcard, which no name of Kubernetes or Azure can have."""
    return any(wildcard in (text or "") for wildcard in "*?[")


def matches(wanted: str | None, name: str) -> bool:
    """Says whether a lower-case name or pattern stands for this name. None stands for any."""
    return wanted is None or fnmatchcase(name.lower(), wanted)
