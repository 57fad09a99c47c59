"""Defines the kinds of value that a policy is written in, such as durations and shares."""

import math
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import durationpy
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

# This is stricter than durationpy, which reads the slip "5mm" as five months.
_DURATION = r"^([0-9]{1,8}(\.[0-9]+)?(ms|s|m|h|d))+$"
_SHARE = r"^((100|[0-9]{1,2})%|[0-9]{1,5})$"
_LONGEST = timedelta(days=3650)


def parse_duration(text: object) -> timedelta:
    """Reads a duration such as 1h30m. Raises ValueError, with an example, for anything else."""
    if not isinstance(text, str) or not re.fullmatch(_DURATION, squeezed := text.replace(" ", "")):
        raise ValueError("a duration needs a unit (ms, s, m, h or d), as in 30s, 5m or 1h30m")
    duration: timedelta = durationpy.from_str(squeezed)
    if duration > _LONGEST:
        raise ValueError(f"a duration is at most {_LONGEST.days}d")
    return duration


def share_of(share: str, total: int) -> int:
    """Returns how many nodes a share is. It rounds up, so that 20% of a pool of 3 is still 1."""
    return math.ceil(int(share[:-1]) * total / 100) if share.endswith("%") else int(share)


#: This is the schedule for a timer that has nothing to do.
DAILY = "30 0 0 * * *"


def ncrontab(every: timedelta) -> str:
    """Returns the timer schedule for this period. Raises ValueError if there is none."""
    seconds = every.total_seconds()
    if seconds.is_integer() and seconds < 60 and 60 % seconds == 0:
        return f"*/{seconds:.0f} * * * * *"
    if seconds % 60 == 0 and seconds < 3600 and 3600 % seconds == 0:
        return f"0 */{seconds / 60:.0f} * * * *"
    raise ValueError("a timer needs seconds that divide a minute, or minutes that divide an hour")


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("must be longer than 0s")
    return duration


def _schedulable(every: timedelta) -> timedelta:
    """Refuses a period that no timer schedule can express."""
    ncrontab(every)
    return every


def _share(value: object) -> str:
    text = str(value).replace(" ", "")
    if not re.fullmatch(_SHARE, text):
        raise ValueError("allowed: a percentage from 0% to 100%, or a number of nodes")
    return text


def _time_of_day(value: object) -> time:
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", str(value))
    if not match:
        raise ValueError("allowed: a time of day from 00:00 to 23:59")
    return time(int(match[1]), int(match[2]))


def _local_time(value: object) -> datetime:
    if match := re.fullmatch(r"(2\d{3})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d))?", str(value)):
        year, month, day, hour, minute = (int(part or 0) for part in match.groups())
        with suppress(ValueError):
            return datetime.combine(date(year, month, day), time(hour, minute))
    raise ValueError("allowed: a date such as 2027-01-04, or a time such as 2027-01-04 08:00")


def _local_end(value: object) -> datetime:
    """Reads the end of a freeze. A date with no time includes all of that day."""
    return _local_time(value) + timedelta(days=":" not in str(value))


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError("allowed: an IANA time zone, such as Europe/Amsterdam or UTC") from error
    return name


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": "string", "pattern": _DURATION}),
]
Period = Annotated[Duration, AfterValidator(_positive)]
TimerPeriod = Annotated[Period, AfterValidator(_schedulable)]
Share = Annotated[
    str, BeforeValidator(_share), WithJsonSchema({"type": ["string", "integer"], "pattern": _SHARE})
]
# A count is read as text first, or `true` would pass for 1.
Count = Annotated[int, Field(ge=1), BeforeValidator(str)]
TimeOfDay = Annotated[time, BeforeValidator(_time_of_day), WithJsonSchema({"type": "string"})]
LocalStart = Annotated[datetime, BeforeValidator(_local_time), WithJsonSchema({"type": "string"})]
LocalEnd = Annotated[datetime, BeforeValidator(_local_end), WithJsonSchema({"type": "string"})]
TimeZone = Annotated[str, AfterValidator(_zone)]
