"""Defines what passes between a trigger, an orchestration and its activities. It does no I/O.

An orchestration is given only a ticket. The incident is in Table Storage and the decisions are made
in activities, so neither a new policy nor new rules can break the replay of a running one.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import msgspec

from shared.model import phases
from shared.model.ids import ClusterId
from shared.model.incidents import Drain, Incident, Repair
from shared.model.text import plain

#: Raise it, and host.json's defaultVersion, whenever an orchestrator changes what it schedules.
#: A run of another version then fails instead of replaying, and the sweep starts a new one.
#: Keep the dot: Azure compares a version without one as text.
VERSION = "3.0"
#: Raising this event makes a run check now.
WAKE = "wake"
_LATEST_ENTRIES = 4

type Payload = dict[str, Any]


class Message:
    """A message is a dataclass that travels through the Durable engine as JSON."""

    def dump(self) -> Payload:
        """Returns the message as plain JSON values."""
        payload: Payload = msgspec.to_builtins(self)
        return payload

    @classmethod
    def load(cls, payload: object) -> Self:
        """Builds the message from plain JSON values, and ignores keys that it does not know."""
        return msgspec.convert(payload, cls)


@dataclass(frozen=True, kw_only=True)
class Ticket(Message):
    """A ticket is a run's input. It names the incident's row and the run itself."""

    cluster: str
    key: str
    run: str
    #: The VERSION that started the run. It is here because the Durable client does not give it.
    version: str = ""
    #: For a drain: the type of its event, and whether it had begun when the run was started.
    event_type: str = ""
    is_evicting: bool = False

    @classmethod
    def of(cls, incident: Incident) -> Self:
        """Returns the ticket for the incident's current run."""
        return cls(
            cluster=incident.cluster,
            key=incident.key,
            run=incident.run,
            version=VERSION,
            event_type=incident.event_type if isinstance(incident, Drain) else "",
            is_evicting=isinstance(incident, Drain) and incident.evictions is not None,
        )

    @property
    def cluster_id(self) -> ClusterId:
        """Returns the incident's cluster."""
        return ClusterId.parse(self.cluster)


@dataclass(frozen=True, kw_only=True)
class Progress(Message):
    """Holds an activity's answer, which says what the orchestrator does next.

    That is to go to `stage`, call `then` now, check again at `at`, or end with `result`.
    """

    #: Says what happened, for a person who reads the run's history.
    message: str = ""
    #: Names the activity or sub-orchestration to go to. With None, the run stays in its stage.
    stage: str | None = None
    #: Says what that stage is about, such as its step or its hold, for the dashboard.
    about: dict[str, str] = field(default_factory=dict)
    #: Names the activity that the stage calls next, in place of its check.
    then: str | None = None
    #: Says when to check again.
    at: datetime | None = None
    #: Gives the app's time when it answered, since the engine's clock may differ.
    sent: datetime | None = None
    status: Payload = field(default_factory=dict)
    result: Payload | None = None

    def dump(self) -> Payload:
        """Returns only the fields that are set, which keeps the run's history readable."""
        return {name: value for name, value in super().dump().items() if value}


SUPERSEDED = Progress(
    result={"outcome": "superseded", "story": ["The incident has ended, or has a newer run."]}
)


def stamp(time: datetime) -> str:
    """Formats a UTC time for the dashboard."""
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def status(incident: Incident) -> Payload:
    """Returns the part of the dashboard's custom status that repairs and drains share."""
    return {
        "phase": phases.phase(incident),
        "state": phases.state(incident),
        "timeline": [plain(line, 200) for line in _story(incident, _LATEST_ENTRIES)],
    }


def finished(incident: Incident) -> Progress:
    """Returns the answer that ends a closed incident's run, with its outcome and timeline."""
    result = {
        "outcome": incident.outcome,
        "node": incident.node,
        "cause": incident.cause,
        "story": _story(incident, 40),
    }
    if isinstance(incident, Repair):
        result["curedBy"] = incident.cured_by
    return Progress(status=status(incident), result=result)


def _story(incident: Incident, most: int) -> list[str]:
    return [f"{entry.time:%H:%M:%S} {entry.message}" for entry in incident.timeline[-most:]]
