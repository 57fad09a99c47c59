"""A page that is open in PagerDuty, as it is kept in Table Storage."""

from dataclasses import dataclass
from datetime import datetime

from shared.model.alert_rows import Alert
from shared.model.kinds import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenPage:
    """Stored before its trigger is sent, so that no crash leaves one open for good."""

    channel: str
    dedup_key: str
    #: The latest of the gravest alerts on its trouble. The page lasts while this one holds.
    alert: Alert
    #: When PagerDuty took the trigger for that severity.
    triggered: datetime | None = None
    #: Since when its node has looked well.
    well_since: datetime | None = None


PAGES = Kind("page", OpenPage)  # by channel and a digest of the trouble
