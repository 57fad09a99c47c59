"""Stores what `nodemend cancel` asks for. The incident's run then cleans up and ends.

The write is conditional, like the intent before a call to ARM, so no attempt starts after it.
"""

from contextlib import suppress

from shared.model import requests
from shared.model.copying import replace
from shared.model.errors import Unreadable
from shared.model.ids import digest
from shared.model.incidents import DRAINS, FAILOVERS, REPAIRS, Asked, Drain, Incident
from shared.model.node_history import HISTORIES
from shared.model.reasons import Reason
from shared.model.repair_rows import HANDOVERS, Handover
from shared.model.requests import REQUESTS, Request
from shared.storage import journal
from shared.table.transaction import Transaction


def cancel(tx: Transaction, seen: Incident, asked: Asked) -> list[tuple[Incident, Incident]]:
    """Puts the cancellation in `tx`, and returns each incident as it was and as it will be.

    The list is empty if the incident has ended. A repair and a failover of one machine answer one
    fault, so they are cancelled together.
    """
    found: list[Incident | None] = (
        [tx.get(DRAINS, seen.key)]
        if isinstance(seen, Drain)
        else [tx.get(REPAIRS, seen.key), tx.get(FAILOVERS, seen.key)]
    )
    stored = [incident for incident in found if incident]
    if seen.id not in (incident.id for incident in stored):
        return []
    changes = [(incident, _cancelled(incident, asked)) for incident in stored]
    for before, after in changes:
        journal.stage(tx, before, after)
    if not isinstance(seen, Drain) and any(before != after for before, after in changes):
        _hold_the_fault(tx, stored[0], asked)
    return changes


def waiting(tx: Transaction, target: str) -> list[Request]:
    """Returns the waiting requests of the node or the batch with this name."""
    found = (each for each in tx.all(REQUESTS).values() if each.is_waiting)
    return [each for each in found if target and target in (each.node, each.batch)]


def withdraw(tx: Transaction, target: str, asked: Asked) -> list[Request]:
    """Drops the waiting requests of a node or a batch in `tx`, and returns them."""
    found = waiting(tx, target)
    for request in found:
        tx.put(REQUESTS, request.id, requests.dropped(request, asked.says("withdrew it"), asked.at))
    return found


def _cancelled(incident: Incident, asked: Asked) -> Incident:
    if incident.cancelled:
        return incident
    message = asked.says("cancelled it")
    return replace(incident, cancelled=asked).noted(asked.at, Reason.CANCEL_REQUESTED, message)


def _hold_the_fault(tx: Transaction, incident: Incident, asked: Asked) -> None:
    """Hands the node to the person, or the next scan would open a new repair for the same fault."""
    history = None if incident.vm_id else tx.get_if_readable(HISTORIES, digest(incident.node))
    vm = history.vm_status.vm if history and history.vm_status else None
    handover = Handover(
        node=incident.node,
        vm_id=(vm.vm_id if vm else incident.vm_id) or "",
        incident=incident.id,
        at=asked.at,
        message=asked.says("cancelled it"),
        cancelled=True,
    )
    with suppress(Unreadable):  # which holds the machine just as well
        tx.get(HANDOVERS, incident.key)
        tx.put(HANDOVERS, incident.key, handover)
