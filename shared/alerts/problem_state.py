"""Looks a page's problem up in the stored rows, to see whether the problem still holds.

A page therefore ends however its problem does, and the code that ends a problem need not know of
pages.
"""

from enum import Enum, auto

from shared.alerts.pagerduty_events import MASS_FAILURE, ONE_OFF, TEST
from shared.model.alert_rows import Alert
from shared.model.cluster_rows import SNAPSHOT
from shared.model.errors import Unreadable
from shared.model.ids import ClusterId, MachineId, digest
from shared.model.incidents import DRAINS, FAILOVERS, REPAIRS
from shared.model.kinds import KINDS
from shared.model.node_history import HISTORIES
from shared.model.open_pages import OpenPage
from shared.model.problems import Problem, ProblemKind
from shared.model.reasons import Finding, Outcome
from shared.model.repair_rows import HANDOVERS
from shared.services import Services
from shared.table.transaction import Transaction


class State(Enum):
    """Says how a problem stands."""

    HOLDS = auto()
    #: The node looks healthy or is gone. That must last for repair.ready_for to be believed.
    LOOKS_WELL = auto()
    ENDED = auto()


def state(services: Services, tx: Transaction, page: OpenPage) -> State:
    """Returns how the page's problem stands. Raises Unreadable if its row cannot be read."""
    alert = page.alert
    match alert.problem.kind:
        case kind if kind in ONE_OFF:
            until = (page.triggered or alert.time) + services.policy.app.page_for
            holds = alert.reason != TEST and services.now() < until
        case ProblemKind.UNREADABLE_ROW:
            holds = _is_unreadable(services, alert.problem.subject)
        case ProblemKind.DRAIN:
            # What is said of a drained node, such as that its event is overdue, holds to the close.
            holds = any(
                drain.outcome != Outcome.DRAINED or alert.outcome == Outcome.DRAINED
                for drain in tx.all(DRAINS, _machine(alert)).values()
                if drain.id == alert.incident
            )
        case ProblemKind.REPAIR | ProblemKind.APPROVAL:
            return _of_repair(tx, alert)
        case kind if alert.node and kind is not ProblemKind.CORDON:
            return _of_node(tx, alert)
        case _:
            holds = _is_in_snapshot(services, tx, alert)
    return State.HOLDS if holds else State.ENDED


def _of_repair(tx: Transaction, alert: Alert) -> State:
    # Rows are read in the order in which one gives way to the next, so that no change is missed.
    repair = tx.get(REPAIRS, _machine(alert))
    if repair and repair.id == alert.incident:
        # Whoever approves is done, and is paged anew if the step does not help. A denial is no end,
        # because the hand-over that follows it is the same problem.
        approved = repair.approval is None or repair.approval.answer == "approved"
        return (
            State.ENDED if approved and alert.problem.kind is ProblemKind.APPROVAL else State.HOLDS
        )
    handover = tx.get(HANDOVERS, _machine(alert))
    if not handover or handover.incident != alert.incident:
        return State.ENDED
    if handover.cancelled and alert.outcome != Outcome.HANDED_OVER:
        return State.ENDED  # but a repair that is handed over after a cancellation needs a person
    # A hand-over's row outlasts a machine that was deleted, and the node's history does not.
    return State.HOLDS if tx.get(HISTORIES, digest(alert.node)) else State.LOOKS_WELL


def _of_node(tx: Transaction, alert: Alert) -> State:
    kind, machine = alert.problem.kind, _machine(alert)
    failover_closed = kind is ProblemKind.FAILOVER and not tx.get(FAILOVERS, machine)
    repair, history = tx.get(REPAIRS, machine), tx.get(HISTORIES, digest(alert.node))
    status = history and history.vm_status
    if failover_closed and status and not status.error and (not status.vm or status.vm.stopped):
        return State.ENDED  # a node whose VM stays off may never be healthy again
    if not repair and history and kind is ProblemKind.STALE_TAINT:
        return State.HOLDS if Finding.STALE_TAINT in history.symptoms else State.ENDED
    unwell = history and (history.fault or history.verdict or history.absent_since)
    return State.HOLDS if repair or unwell else State.LOOKS_WELL


def _is_in_snapshot(services: Services, tx: Transaction, alert: Alert) -> bool:
    if not (snapshot := tx.get(SNAPSHOT)):
        return False
    kind = alert.problem.kind
    if kind is ProblemKind.CORDON:
        return alert.node in snapshot.marked or (snapshot.at or snapshot.tried) < alert.time
    if kind in MASS_FAILURE:
        # A failure that spreads beyond its pool gets no alert of its own, so this page covers it.
        spread = services.policy.rules(ClusterId.parse(alert.cluster)).guards.settle_for
        own = Problem(ProblemKind.BREAKER_OPEN, alert.pool)
        return any(
            not alert.pool or problem == own or alert.time <= since < alert.time + spread
            for problem, since in snapshot.problems.items()
            if problem.kind in MASS_FAILURE
        )
    stopped = kind is ProblemKind.CLUSTER_STOPPED and snapshot.stopped
    # A large scan stores its alerts in batches, and its snapshot last.
    return stopped or alert.problem in snapshot.problems or snapshot.tried < alert.time


def _is_unreadable(services: Services, subject: str) -> bool:
    partition, _, row = subject.partition("/")
    prefix, _, key = row.partition("|")
    try:
        if prefix in KINDS:  # an earlier release may have had kinds that this one lacks
            services.begin(partition).get(KINDS[prefix], key)
    except Unreadable:
        return True
    return False


def _machine(alert: Alert) -> str:
    """Returns the key of the alert's machine. For a node without a VM it matches no row."""
    machine = MachineId.parse(alert.machine)
    return machine.key if machine else ""
