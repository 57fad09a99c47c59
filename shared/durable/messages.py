"""What passes between a trigger, an orchestration and its activities. Pure.

An orchestration is given only a ticket. The incident is in Table Storage and the decisions are
made in activities, so neither a new policy nor new rules can break the replay of a running one.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import msgspec

from shared.model import phases
from shared.model.ids import ClusterId
from shared.model.incidents import Incident, Repair
from shared.model.text import plain

#: Raise it, and host.json's defaultVersion, whenever an orchestrator changes what it schedules.
#: A run of another version then fails instead of replaying, and the sweep starts a new one.
#: Keep the dot: Azure compares a version without one as text.
VERSION = "3.0"
#: The event that makes a run check now.
WAKE = "wake"
_LATEST_ENTRIES = 4

type Payload = dict[str, Any]


class Message:
    def dump(self) -> Payload:
        payload: Payload = msgspec.to_builtins(self)
        return payload

    @classmethod
    def load(cls, payload: object) -> Self:
        return msgspec.convert(payload, cls)


@dataclass(frozen=True, kw_only=True)
class Ticket(Message):
    cluster: str
    key: str
    run: str
    #: The VERSION that started the run. It is here because the Durable client does not give it.
    version: str = ""
    #: Set when the trigger makes the first pass itself: the orchestration waits this long for it.
    head_start: float = 0

    @classmethod
    def of(cls, incident: Incident, head_start: float = 0) -> Self:
        return cls(
            cluster=incident.cluster,
            key=incident.key,
            run=incident.run,
            version=VERSION,
            head_start=head_start,
        )

    @property
    def cluster_id(self) -> ClusterId:
        return ClusterId.parse(self.cluster)


@dataclass(frozen=True, kw_only=True)
class Progress(Message):
    """An activity's answer: run `then` now, check again at `at`, or end with `result`."""

    #: For whoever reads the history.
    message: str = ""
    #: The activity or sub-orchestration that the run has come to. None: it stays where it is.
    stage: str | None = None
    #: What that stage is about, such as its step or its hold.
    about: dict[str, str] = field(default_factory=dict)
    then: str | None = None
    at: datetime | None = None
    #: The app's time when it answered. The engine's clock may differ.
    sent: datetime | None = None
    status: Payload = field(default_factory=dict)
    result: Payload | None = None

    def dump(self) -> Payload:
        return {name: value for name, value in super().dump().items() if value}


SUPERSEDED = Progress(result={"outcome": "superseded", "story": ["The incident has moved on."]})


def stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def status(incident: Incident) -> Payload:
    """What the custom status of any run holds."""
    return {
        "phase": phases.phase(incident),
        "state": phases.state(incident),
        "timeline": [plain(line, 200) for line in _story(incident, _LATEST_ENTRIES)],
    }


def finished(incident: Incident) -> Progress:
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
