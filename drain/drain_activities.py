"""A drain's activities ask the controller for a check, and tell the run where the drain stands.

The run does not do the work itself. Any instance may have moved the drain on, or closed it.
"""

from drain import drain_stages
from drain.controller import DrainController
from drain.store import DrainKey
from shared.durable import messages
from shared.durable.messages import SUPERSEDED, Progress, Ticket
from shared.model.incidents import Drain


def check(drains: DrainController, ticket: Ticket, stage: str | None) -> Progress:
    """Reconciles the run's drain, and names the stage that comes after `stage`."""
    key, event_key = _keys(ticket)
    if decision := drains.check(key, event_key):
        is_ours = decision.drain.run == ticket.run
        return drain_stages.while_open(decision, stage) if is_ours else SUPERSEDED
    closed = _closed(drains, ticket)
    return drain_stages.once_closed(closed) if closed else SUPERSEDED


def finish(drains: DrainController, ticket: Ticket) -> Progress:
    """Ends the run with the outcome and the story of its closed drain."""
    closed = _closed(drains, ticket)
    return messages.finished(closed) if closed else SUPERSEDED


def _closed(drains: DrainController, ticket: Ticket) -> Drain | None:
    closed = drains.store.closed_drain(*_keys(ticket))
    return closed if closed and closed.run == ticket.run else None


def _keys(ticket: Ticket) -> tuple[DrainKey, str]:
    vm, _, event_key = ticket.key.partition("|")
    return DrainKey(ticket.cluster_id, vm, ticket.event_type), event_key
