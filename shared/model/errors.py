"""What the adapters raise in place of their clients' errors. Messages are safe to show."""

from datetime import timedelta

from shared.model.text import plain, redact


class Unavailable(Exception):
    """A service did not do what was asked. For a write, it may have done it all the same."""

    def __init__(self, message: str) -> None:
        super().__init__(plain(redact(message[:4000]), 600))


class Refused(Unavailable):
    """The request certainly had no effect."""


class Forbidden(Refused):
    """Only a person can cure this. The message names the fix."""


class Denied(Refused):
    """A cluster's admission control refused the request. No role would change that."""


class Throttled(Refused):
    def __init__(self, message: str, retry_after: timedelta | None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Conflict(Refused):
    """Somebody else changed the thing first, or is changing it now."""


class Gone(Refused):
    """The thing, or the version of it that was asked for, no longer exists."""


class NotSent(Refused):
    """The request never left, as when no token could be had."""


class TimedOut(Unavailable):
    """We stopped waiting. The call goes on."""


class Unreadable(Unavailable):
    """A row that this release cannot decode. It is left as it is, for a person."""


class NotForUs(Exception):
    """An event that is malformed, or about something else. A second delivery would not help."""
