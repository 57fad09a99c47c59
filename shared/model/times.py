"""Puts times and durations into words for people."""

from datetime import UTC, datetime, timedelta

import durationpy


def span(duration: timedelta) -> str:
    """A duration for people, to the second."""
    whole = timedelta(seconds=round(duration.total_seconds()))
    return str(durationpy.to_str(whole)) if whole else "0s"


def moment(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
