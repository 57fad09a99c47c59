"""Posts a CloudEvent to a webhook, in structured mode. A redirect is not followed."""

from shared.adapters.posting import Poster
from shared.settings import setting_of

_CONTENT_TYPE = "application/cloudevents+json; charset=utf-8"


class Webhook(Poster):
    """A Webhook adapter posts CloudEvents to the channels that have a URL."""

    receiver = "The webhook"

    def post(self, channel: str, message: bytes) -> None:
        """Posts one event. Raises Forbidden, with the fix, if the URL or its receiver is wrong."""
        url = self._settings.secret("webhook", channel)
        response = self._send(url, message, _CONTENT_TYPE)
        fix = None
        if response.status == 415:
            fix = "The receiver must accept application/cloudevents+json."
        elif response.status in (401, 403, 404, 405, 410) or 300 <= response.status < 400:
            fix = f"Check the URL in {setting_of('webhook', channel)}."
        self._check(response, fix)
