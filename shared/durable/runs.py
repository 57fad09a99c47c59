"""Starts an incident's run, wakes it, and asks whether it still goes on."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from enum import Enum, auto
from typing import Protocol

import grpc
from durabletask.client import OrchestrationState, OrchestrationStatus

from shared import telemetry
from shared.alerts.error_alerts import alert_on_error
from shared.durable.messages import SUPERSEDED, VERSION, WAKE, Payload, Progress, Ticket
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.incidents import Incident
from shared.services import Services
from shared.threads import within

ENDED = (OrchestrationStatus.COMPLETED, OrchestrationStatus.FAILED, OrchestrationStatus.TERMINATED)
_BRIEFLY = 0.3
_WHILE_SUSPENDED = timedelta(seconds=30)


class Engine(Protocol):
    """Declares the methods of the Durable client that nodemend uses."""

    def schedule_new_orchestration(
        self,
        orchestrator: str,
        /,
        *,
        input: Payload,
        instance_id: str,
        tags: dict[str, str],
        version: str,
    ) -> str:
        """Starts an orchestration, and returns its id."""

    def get_orchestration_state(
        self, instance_id: str, /, *, fetch_payloads: bool = True
    ) -> OrchestrationState | None:
        """Returns an orchestration's state, or None if the engine does not know it."""

    def raise_orchestration_event(self, instance_id: str, event_name: str, /) -> None:
        """Sends an event to an orchestration."""

    def terminate_orchestration(self, instance_id: str, /) -> None:
        """Ends an orchestration. Activities that it has begun go on."""

    def purge_orchestration(self, instance_id: str, /) -> object:
        """Deletes an ended orchestration, so that its id can be used again."""


def ask[T](call: Callable[[], T], seconds: float = 3) -> T:
    """Makes a call to the engine, and raises Unavailable if it fails or takes too long.

    The Durable client has no timeout of its own.
    """
    try:
        return within(seconds, "The Durable engine", call)
    except grpc.RpcError as error:
        raise Unavailable(f"The Durable engine did not answer: {error.code()}") from error


def _status(client: Engine, run: str, seconds: float = 3) -> OrchestrationStatus | None:
    """Returns the run's status, or None if the engine knows of no such run."""
    state = ask(lambda: client.get_orchestration_state(run, fetch_payloads=False), seconds)
    return state.runtime_status if state else None


class RunEnding(Enum):
    """Says why an open incident's run will not go on."""

    #: It failed, it ended too early, or the engine does not know it.
    LOST = auto()
    #: A person terminated it. nodemend never terminates an incident's run.
    TERMINATED = auto()
    #: Another version of nodemend started it, so it fails as soon as anything wakes it.
    OTHER_VERSION = auto()


def ending(client: Engine, incident: Incident) -> RunEnding | None:
    """Returns why the incident needs a new run, or None if its run goes on or is suspended.

    What a person did to a run counts before its version, so that an upgrade undoes none of it.
    """
    state = ask(lambda: client.get_orchestration_state(incident.run))
    if state is None:
        return RunEnding.LOST
    if state.runtime_status == OrchestrationStatus.TERMINATED:
        return RunEnding.TERMINATED
    if state.runtime_status == OrchestrationStatus.SUSPENDED:
        return None
    if state.serialized_input and json.loads(state.serialized_input).get("version") != VERSION:
        return RunEnding.OTHER_VERSION
    return RunEnding.LOST if state.runtime_status in ENDED else None


def start(client: Engine, incident: Incident) -> None:
    """Starts the incident's run.

    A failure is only logged: the incident is stored, and the sweep starts any run that is missing.
    """
    cluster = incident.cluster_id
    tags = {
        "kind": incident.kind,
        "cluster": cluster.name,
        "pool": incident.pool,
        "node": incident.node,
    }
    try:
        ask(
            lambda: client.schedule_new_orchestration(
                f"{incident.kind}_node",
                input=Ticket.of(incident).dump(),
                instance_id=incident.run,
                tags=tags,
                version=VERSION,
            )
        )
    except Unavailable as error:
        telemetry.log("start_failed", cluster, warning=True, incident=incident.id, error=error)


def wake(client: Engine, incident: Incident) -> None:
    """Makes the incident's run check now.

    A failure is only logged, since the run checks anyway when its timer fires.
    """
    try:
        ask(lambda: client.raise_orchestration_event(incident.run, WAKE))
    except Unavailable as error:
        telemetry.log("wake_failed", incident.cluster_id, incident=incident.id, error=error)


def wake_or_start(client: Engine, incident: Incident) -> None:
    """Wakes the incident's run, or starts it if the engine does not know it."""
    with suppress(Unavailable):  # then the sweep does
        (start if _status(client, incident.run) is None else wake)(client, incident)


def is_halted(client: Engine, incident: Incident) -> bool:
    """Says whether a person has terminated or suspended the incident's run.

    The answer is no if the engine does not reply at once, so that an outage stops no drain.
    """
    with suppress(Unavailable):
        halted = (OrchestrationStatus.TERMINATED, OrchestrationStatus.SUSPENDED)
        return _status(client, incident.run, _BRIEFLY) in halted
    return False


def serve(
    services: Services,
    client: Engine | None,
    payload: Payload,
    work: Callable[[Services, Ticket], Progress],
) -> Payload:
    """Runs an activity, unless it belongs to a sub-orchestration whose parent has stopped.

    Not every engine, and not every way to terminate a run, passes that on to its children.
    """
    ticket = Ticket.load(payload)
    stopped = _parent_stopped(services, client, ticket) if client and "stage" in payload else None
    with alert_on_error(services, ticket.cluster_id, "activity"):
        progress = stopped or work(services, ticket)
    return replace(progress, sent=services.now() if progress.at else None).dump()


def _parent_stopped(services: Services, client: Engine, ticket: Ticket) -> Progress | None:
    """Returns the answer for a stage whose parent has ended or is suspended, or else None."""
    try:
        parent = _status(client, ticket.run, 1)
    except Unavailable:
        return None  # the table is the truth, and the sweep stores a termination there
    if parent is None or parent in ENDED:
        return SUPERSEDED
    if parent == OrchestrationStatus.SUSPENDED:
        return Progress(message="Its run is suspended.", at=services.now() + _WHILE_SUSPENDED)
    return None
