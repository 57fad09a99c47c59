"""Publishes alerts to an Event Grid topic, as CloudEvents."""

import logging
from collections.abc import Sequence

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError, HttpResponseError
from azure.eventgrid import EventGridPublisherClient

from shared.adapters.azure_common import call_options
from shared.model.alert_rows import Alert
from shared.model.cloud_events import cloud_event
from shared.model.errors import Refused, Unavailable
from shared.settings import Settings

# `send` also hands each call's options to every event's model, which warns of them.
logging.getLogger("azure.eventgrid._legacy._generated._serialization").setLevel(logging.ERROR)


class TopicAdapter:
    """A TopicAdapter publishes to the topic in NODEMEND_EVENTS_ENDPOINT."""

    def __init__(self, settings: Settings, credential: TokenCredential) -> None:
        self._client = EventGridPublisherClient(str(settings.events_endpoint), credential)
        # This client ignores the options that it is made with, so each call takes them.
        self._options = call_options(settings)

    def publish(self, alerts: Sequence[Alert]) -> None:
        """Publishes the alerts in one request. Raises Refused if a second try cannot help."""
        events = [cloud_event(alert) for alert in alerts]
        try:
            self._client.send(events, retry_total=0, **self._options)
        except AzureError as error:
            refused = isinstance(error, HttpResponseError) and error.status_code in (400, 413)
            kind = Refused if refused else Unavailable
            raise kind(
                f"The Event Grid topic did not accept the alerts: {error.message}"
            ) from error
