"""Posts over HTTPS for the adapters of Teams, PagerDuty and webhooks.

Their URLs and keys are secrets, so no error quotes one.
"""

import logging
from datetime import timedelta
from typing import ClassVar

import urllib3

from shared.model.errors import Forbidden, Refused, Throttled, Unavailable
from shared.settings import Settings

# urllib3 logs each request's path and query at DEBUG, and the whole URL in some warnings.
logging.getLogger("urllib3").setLevel(logging.ERROR)

_LONGEST_WAIT = 3600  # seconds


class Poster:
    """A Poster sends messages to one kind of receiver, and turns its answers into errors."""

    #: Names the receiver at the start of a sentence.
    receiver: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        authority = str(settings.ca_bundle) if settings.ca_bundle else None
        self._pool = urllib3.PoolManager(ca_certs=authority, retries=False, timeout=10)

    def _send(
        self, url: str, message: bytes, content_type: str = "application/json"
    ) -> urllib3.BaseHTTPResponse:
        """Posts the message once. Raises Unavailable if no answer comes."""
        try:
            headers = {"Content-Type": content_type}
            return self._pool.request("POST", url, body=message, headers=headers)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            cause = type(error).__name__
            raise Unavailable(f"{self.receiver} did not answer ({cause}).") from None

    def _check(self, response: urllib3.BaseHTTPResponse, fix: str | None) -> None:
        """Raises the error that the response stands for, unless the response is a success.

        A `fix` means that the channel is at fault. The error is then Forbidden, and the message is
        kept for another try.
        """
        answer = f"{self.receiver} answered {response.status}."
        if fix:
            raise Forbidden(f"{answer} {fix}")
        if response.status == 429:
            wait = response.headers.get("Retry-After", "")
            seconds = min(int(wait[:10]), _LONGEST_WAIT) if wait.isdecimal() else None
            raise Throttled(answer, None if seconds is None else timedelta(seconds=seconds))
        if response.status in (400, 413):
            raise Refused(answer)
        if response.status >= 300:
            raise Unavailable(answer)
