"""Turns the scheduled events that Event Grid delivers into notices, and queues them."""

import re
from datetime import datetime
from typing import Annotated

import msgspec

from drain.controller import controller
from shared.adapters.eventgrid_envelope import Notification
from shared.durable.runs import Engine
from shared.model.errors import NotForUs
from shared.model.ids import MachineId
from shared.model.notices import Notice, http_date, known
from shared.nodes.lookup import owner
from shared.services import Services

EVENT_TYPE = "microsoft.resourcenotifications.maintenanceresources.scheduledeventemitted"
#: Azure's page has the first in its sample, and the second in its table.
RESOURCE_TYPES = (
    "microsoft.maintenance/scheduledevents",
    "microsoft.maintenance/scheduledevents/write",
)
#: A placement group, which one event can span, holds 100 VMs.
MOST_VMS = 1000
#: In seconds. Event Grid waits 30 for its answer.
_TO_ANSWER = 24.0

_Short = Annotated[str, msgspec.Meta(max_length=200)]
_OWNER = re.compile(
    r"(/subscriptions/[^/]+/resourcegroups/[^/]+/providers/microsoft\.compute)"
    r"/(virtualmachinescalesets|virtualmachines|availabilitysets)/([^/]+)"
)


class ScheduledEvent(msgspec.Struct, rename="pascal"):
    """Holds the properties of a scheduled event, as Azure names them."""

    event_type: _Short
    event_status: _Short
    resources: Annotated[list[_Short], msgspec.Meta(max_length=MOST_VMS)]
    event_id: _Short | None = None
    event_source: _Short | None = None
    not_before: _Short | None = None


def notices(notification: Notification, now: datetime) -> list[Notice]:
    """Returns a notice for each VM that the event names. Raises NotForUs for any other event."""
    # An older sample gives a cluster's notices this event type too.
    if notification.event_type != EVENT_TYPE or notification.resource_type not in RESOURCE_TYPES:
        raise NotForUs(f"{notification.event_type} is not a VM's scheduled event")
    event = notification.read(ScheduledEvent)
    if not (kind := known(event.event_type, event.event_status)):
        raise NotForUs(f"{event.event_type} {event.event_status} calls for no drain")
    try:
        not_before = http_date(event.not_before) if event.not_before else None
    except ValueError as error:
        # Without its time a Redeploy may be a week away; a Preempt never is.
        if kind[1] == "scheduled" and kind[0] != "Preempt":
            raise NotForUs(f"malformed NotBefore: {error}") from error
        not_before = None
    machines = dict.fromkeys(_machine(notification.resource_id, name) for name in event.resources)
    found = [
        Notice(
            machine=machine,
            type=kind[0],
            status=kind[1],
            event_id=event.event_id.lower() if event.event_id else None,
            not_before=not_before,
            announced=min(notification.time or now, now),
            source=event.event_source.lower() if event.event_source else None,
            names_others=len(machines) > 1,
        )
        for machine in machines
        if machine
    ]
    if not found:
        raise NotForUs("it names no VM")
    return found


def deliver(services: Services, engine: Engine, notification: Notification) -> None:
    """Hands a notice for each VM of the event to the controller of their cluster."""
    found = notices(notification, services.now())
    assert found[0].machine
    cluster = owner(services, found[0].machine)  # they share a resource group
    controller(services, engine, cluster).receive_and_wait(found, _TO_ANSWER)


def _machine(event_id: str, name: str) -> MachineId | None:
    """Returns the VM that a name such as `set_46` stands for, in the event's scale set."""
    if not (owner := _OWNER.match(event_id.lower())):
        return None
    provider, kind, parent = owner.groups()
    name = name.lower()
    instance = name.removeprefix("_").removeprefix(f"{parent}_")
    if kind == "virtualmachinescalesets" and instance.isdecimal() and instance != name:
        return MachineId.parse(f"{provider}/{kind}/{parent}/virtualmachines/{instance}")
    # A flexible scale set's members are plain VMs.
    return MachineId.parse(f"{provider}/virtualmachines/{name.removeprefix('_')}")
