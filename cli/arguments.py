"""Parses the names, times, durations and policy files that options give."""

import re
from datetime import datetime, timedelta
from pathlib import Path

from cli.unusable import Unusable
from shared.model.name_patterns import is_pattern
from shared.model.text import plain
from shared.policy.loader import PolicyError, load_policy
from shared.policy.schema import Policy
from shared.policy.units import parse_duration

_PATTERN = r"([a-z0-9._*?-]|\[!?[a-z0-9._-]+\])+"


def name_of(option: str, text: str, longest: int = 253) -> str:
    """Returns a node's or a pool's name in lower case, and refuses what Kubernetes would.

    A name that passes is safe in a row's key and in a URL.
    """
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", text.lower()) or len(text) > longest:
        allowed = "one exact name, of letters, digits, dots and dashes"
        raise Unusable(f"{option} {plain(text, 80)!r} is refused; allowed: {allowed}.")
    return text.lower()


def name_or_pattern_of(option: str, text: str, longest: int = 253) -> str:
    """Returns a name as `name_of` does, or a shell-style pattern for names, in lower case."""
    if not is_pattern(text):
        return name_of(option, text, longest)
    if len(text) > longest or not re.fullmatch(_PATTERN, text.lower()):
        allowed = "a name, or a pattern with *, ? or [0-9], such as 'aks-prod-*'"
        raise Unusable(f"{option} {plain(text, 80)!r} is refused; allowed: {allowed}.")
    return text.lower()


def reason_of(text: str) -> str:
    """Returns the --reason as plain text, and refuses an empty one."""
    if not (reason := plain(text)):
        raise Unusable("--reason is empty. Say why, for whoever reads the record.")
    return reason


def time_of(option: str, text: str) -> datetime:
    """Parses a time in ISO 8601, or as nodemend prints it. It must have a zone."""
    quoted = f"{option} {plain(text, 60)!r}"
    try:
        time = datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z"))
    except ValueError:
        raise Unusable(f"{quoted} is not a time such as 2026-03-10T09:00:00Z.") from None
    if time.tzinfo is None:
        raise Unusable(f"{quoted} has no time zone. Write it as 2026-03-10T09:00:00Z or …+01:00.")
    if not 2000 <= time.year < 3000:
        raise Unusable(f"{quoted} is not between the years 2000 and 2999.")
    return time


def duration_of(option: str, text: str) -> timedelta:
    """Parses a duration such as 2h, and refuses zero."""
    try:
        duration = parse_duration(text)
    except ValueError as error:
        raise Unusable(f"{option} {plain(text, 60)!r}: {error}.") from None
    if not duration:
        raise Unusable(f"{option} must be longer than 0s.")
    return duration


def policy_of(path: Path | None) -> Policy:
    """Loads the policy file, or the defaults if none is given."""
    try:
        return load_policy(path) if path else load_policy()
    except PolicyError as error:
        first, *rest = str(error).splitlines()
        more = f" (`nodemend policy check` lists {len(rest)} more)" if rest else ""
        raise Unusable(first + more) from None
