"""Defines a time that must have a zone, and puts times and durations into words for people."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import durationpy
from msgspec import Meta

Time = Annotated[datetime, Meta(tz=True)]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def span(duration: timedelta) -> str:
    """Returns a duration for people, such as 1h30m, to the second."""
    whole = timedelta(seconds=round(duration.total_seconds()))
    return str(durationpy.to_str(whole)) if whole else "0s"


def moment(when: datetime) -> str:
    """Returns a time for people, in UTC and to the second."""
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def last_multiple(now: datetime, every: timedelta) -> datetime:
    """Returns when a timer with this period last fired, which may be now."""
    return now - (now - _EPOCH) % every


def last_tick(now: datetime, every: timedelta) -> datetime:
    """Returns the tick of a timer that has last fired. The host may fire it a second early."""
    return last_multiple(now + timedelta(seconds=1), every)
