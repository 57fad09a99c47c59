"""Unwraps Azure's resource notifications, in either Event Grid schema."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import azure.functions as func
import msgspec

from shared import telemetry
from shared.model.errors import NotForUs
from shared.model.text import plain


class _Resource(msgspec.Struct):
    id: str = ""
    type: str = ""
    properties: dict[str, Any] = {}


class _Data(msgspec.Struct, rename="camel"):
    resource_info: _Resource


@dataclass(frozen=True, slots=True)
class Notification:
    """A Notification is what one Event Grid event says about one Azure resource."""

    #: This and `resource_type` are in lower case.
    event_type: str
    time: datetime | None
    resource_id: str
    resource_type: str
    properties: dict[str, Any]

    def read[T](self, model: type[T]) -> T:
        """Returns the resource's properties as this model. Raises NotForUs if they do not fit."""
        return _convert(self.properties, model)


def unwrap(event: func.EventGridEvent | func.CloudEvent) -> Notification:
    """Returns the notification in an event. Raises NotForUs if the event is malformed."""
    time: object
    if isinstance(event, func.CloudEvent):
        event_type, time = event.type, event.time
    else:
        event_type, time = event.event_type, event.event_time
    if time is not None and not (isinstance(time, datetime) and 2000 < time.year < 3000):
        raise NotForUs("malformed: its time is not a plausible one")
    try:
        msgspec.json.encode([event.get_json(), event.subject, event_type])
    except (
        UnicodeError,
        TypeError,
        OverflowError,
        RecursionError,
    ) as error:  # a lone surrogate, say
        raise NotForUs(f"malformed: {type(error).__name__}") from error
    resource = _convert(event.get_json(), _Data).resource_info
    return Notification(
        str(event_type).lower(),
        time.replace(tzinfo=time.tzinfo or UTC) if time else None,
        resource.id or str(event.subject),
        resource.type.lower(),
        resource.properties,
    )


def ignore(event: func.EventGridEvent | func.CloudEvent, why: Exception) -> None:
    """Logs that an event is ignored, and why."""
    telemetry.log("event_ignored", None, id=plain(str(event.id), 80), why=plain(str(why)))


def _convert[T](data: object, model: type[T]) -> T:
    try:
        return msgspec.convert(data, model)
    except msgspec.ValidationError as error:
        raise NotForUs(f"malformed: {error}") from error
