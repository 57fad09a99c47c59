"""Works out the period that a report covers, and the one that it is compared with."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cli.arguments import duration_of
from cli.unusable import Unusable
from shared.model.text import plain

_USUAL = "30d"


@dataclass(frozen=True, slots=True)
class Period:
    """A period is a stretch of time that a report sums up."""

    start: datetime
    #: The end is not part of the period.
    end: datetime

    def __contains__(self, time: datetime) -> bool:
        return self.start <= time < self.end

    def meets(self, start: datetime, end: datetime | None) -> bool:
        """Says whether a time from `start` to `end` overlaps the period. With no end it goes on."""
        return start in self or (start < self.start and (end is None or end > self.start))

    def seconds_of(self, start: datetime, end: datetime | None) -> float:
        """Returns how many seconds of the time from `start` to `end` lie within the period."""
        return max((min(end or self.end, self.end) - max(start, self.start)).total_seconds(), 0)


def periods(since: str | None, month: str | None, now: datetime) -> tuple[Period, Period]:
    """Returns the period asked for, and the one before.

    A month that has not ended is compared with as many days of the last.
    """
    if month is None:
        length = duration_of("--since", _USUAL if since is None else since)
        return Period(now - length, now), Period(now - 2 * length, now - length)
    if since is not None:
        raise Unusable("Give --since or --month, not both.")
    if not (found := re.fullmatch(r"(2[0-9]{3})-(0[1-9]|1[0-2])", month.strip())):
        raise Unusable(f"--month {plain(month, 40)!r} is not a month such as {now:%Y-%m}.")
    start = datetime(int(found[1]), int(found[2]), 1, tzinfo=UTC)
    if start > now:
        raise Unusable(f"--month {start:%Y-%m} has not begun. Months are in UTC.")
    end = (start + timedelta(days=31)).replace(day=1)
    before = (start - timedelta(days=1)).replace(day=1)
    if end <= now:
        return Period(start, end), Period(before, start)
    return Period(start, now), Period(before, min(before + (now - start), start))
