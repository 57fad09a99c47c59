"""Keeps what Resource Health says about our VMs, for the diagnosis and the likely cause."""

from datetime import datetime

import msgspec

from shared.adapters.eventgrid_envelope import Notification
from shared.model.copying import replace
from shared.model.errors import NotForUs
from shared.model.ids import MachineId
from shared.model.node_history import HOST_HEALTH, HostHealth
from shared.model.text import plain, redact
from shared.model.times import Time
from shared.nodes.lookup import owner
from shared.services import Services

_TOPIC = "microsoft.resourcenotifications.healthresources."


class Report(msgspec.Struct, rename="camel"):
    """Holds the fields that we read from a Resource Health event."""

    target_resource_id: str
    occurred_time: Time
    availability_state: str | None = None
    annotation_name: str | None = None
    context: str | None = None
    reason: str | None = None


def merge(known: HostHealth, report: Report) -> HostHealth:
    """Adds the report's state or annotation to what is known, unless a newer one is known."""

    def is_newer(than: datetime | None) -> bool:
        return than is None or report.occurred_time >= than

    state = plain(report.availability_state or "", 40).lower()
    if state == "available" and is_newer(known.available_at):
        known = replace(known, available_at=report.occurred_time)
    if state and is_newer(known.state_at):
        return replace(known, state=state, state_at=report.occurred_time)
    if report.annotation_name and is_newer(known.annotation_at):
        return replace(
            known,
            annotation=plain(report.annotation_name, 80),
            # "Customer Initiated", or "VM Initiated" for a shutdown from inside.
            by_customer=(report.context or "").lower().startswith(("customer", "vm")),
            annotation_at=report.occurred_time,
            reason=plain(redact(report.reason or ""), 120),
        )
    return known


def receive(services: Services, notification: Notification) -> None:
    """Stores a Resource Health event. Raises NotForUs if it is not about one of our VMs."""
    if not notification.event_type.startswith(_TOPIC):
        raise NotForUs(f"{notification.event_type} is not a Resource Health event")
    report = notification.read(Report)
    if not (machine := MachineId.parse(report.target_resource_id)):
        raise NotForUs("it is not about a VM")
    tx = services.begin(owner(services, machine))
    tx.change(HOST_HEALTH, machine.key, lambda known: merge(known or HostHealth(), report))
