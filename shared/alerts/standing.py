"""Whether the trouble that a page is about still stands, going by what is stored.

So a page ends however its trouble does, and nothing that ends one has to know about pages.
"""

from collections.abc import Callable
from enum import Enum, auto

from shared.alerts import pagerduty_events
from shared.alerts.pagerduty_events import About
from shared.model.alert_rows import TOLD, Alert
from shared.model.cluster_rows import SNAPSHOT, Snapshot
from shared.model.errors import Unreadable
from shared.model.ids import ClusterId, MachineId, digest
from shared.model.incidents import DRAINS, FAILOVERS, REPAIRS, Repair
from shared.model.kinds import KINDS
from shared.model.node_history import HISTORIES
from shared.model.open_pages import Page
from shared.model.reasons import Finding, Outcome, Reason
from shared.model.repair_rows import HANDOVERS
from shared.services import Services
from shared.table.transaction import Transaction


class State(Enum):
    STANDS = auto()
    #: The node looks well or is gone, which must last a while to be believed.
    LOOKS_WELL = auto()
    OVER = auto()


def state(services: Services, tx: Transaction, page: Page) -> State:
    """Raises Unreadable if a row that would tell cannot be read."""
    alert = page.alert
    about = pagerduty_events.trouble_of(alert).about
    if about is About.NEWS or pagerduty_events.is_past(alert):
        until = (page.triggered or alert.time) + services.policy.app.page_for
        stands = alert.reason != pagerduty_events.TEST and services.now() < until
    elif about is About.NODE:
        return _of_node(tx, alert)
    else:
        stands = _STANDS[about](services, tx, alert)
    return State.STANDS if stands else State.OVER


def _of_node(tx: Transaction, alert: Alert) -> State:
    # In the order in which one row gives way to the next, so that no change falls between reads.
    machine = MachineId.parse(alert.machine)
    if alert.kind == "failover" and machine and _is_parked(tx, alert, machine):
        return State.OVER
    repair = tx.get(REPAIRS, machine.key) if machine else None
    own = repair if repair and repair.id == alert.incident else None
    if own and alert.reason == Reason.APPROVAL_NEEDED:
        # Whoever approves is done, and is woken afresh if the step does not help.
        return State.STANDS if _needs_a_person(own) else State.OVER
    is_of_repair = alert.kind == "repair" and alert.outcome != Outcome.OBSERVED
    if own or (repair and not is_of_repair):
        return State.STANDS
    history = tx.get(HISTORIES, digest(alert.node))
    if is_of_repair:
        handover = tx.get(HANDOVERS, machine.key) if machine else None
        if not handover or handover.incident != alert.incident or handover.cancelled:
            return State.OVER
        # The row outlasts a machine that was deleted.
        return State.STANDS if history else State.LOOKS_WELL
    if history is None:
        return State.LOOKS_WELL
    if alert.reason == Finding.STALE_TAINT:
        return State.STANDS if Finding.STALE_TAINT in history.symptoms else State.OVER
    unwell = history.fault or history.verdict or history.absent_since
    return State.STANDS if unwell else State.LOOKS_WELL


def _is_parked(tx: Transaction, alert: Alert, machine: MachineId) -> bool:
    """Says whether a failover has ended with its VM off. Such a node may never be well again."""
    if tx.get(FAILOVERS, machine.key):
        return False
    history = tx.get(HISTORIES, digest(alert.node))
    reading = history.vm_status if history else None
    return bool(reading and not reading.error and (reading.vm is None or reading.vm.stopped))


def _needs_a_person(repair: Repair) -> bool:
    """A denied step does: the hand-over that follows is the same trouble."""
    return repair.approval is not None and repair.approval.answer != "approved"


def _drain(_: Services, tx: Transaction, alert: Alert) -> bool:
    machine = MachineId.parse(alert.machine)
    drains = tx.all(DRAINS, machine.key if machine else "").values()
    drain = next((each for each in drains if each.id == alert.incident), None)
    # What was said of a drained node, such as that its event is overdue, holds until it closes.
    return drain is not None and (
        drain.outcome != Outcome.DRAINED or alert.outcome == drain.outcome
    )


def _cordon(_: Services, tx: Transaction, alert: Alert) -> bool:
    snapshot = tx.get(SNAPSHOT)
    return snapshot is not None and (
        alert.node in snapshot.marked or (snapshot.at or snapshot.tried) < alert.time
    )


def _mass_failure(services: Services, tx: Transaction, alert: Alert) -> bool:
    snapshot = tx.get(SNAPSHOT)
    # A failure that spreads beyond its pool gets no alert of its own, so this page is for it too.
    spread = services.policy.rules(ClusterId.parse(alert.cluster)).guards.settle_for
    return any(
        not alert.pool or key == f"breaker:{alert.pool}" or alert.time <= at < alert.time + spread
        for key, at in (snapshot.standing.items() if snapshot else ())
        if key.startswith("breaker:") or key in ("network", "many")
    )


def _in_snapshot(
    shows: Callable[[Snapshot], bool],
) -> Callable[[Services, Transaction, Alert], bool]:
    def stands(_: Services, tx: Transaction, alert: Alert) -> bool:
        # A large scan stores its alerts in batches, and its snapshot last.
        snapshot = tx.get(SNAPSHOT)
        return snapshot is not None and (snapshot.tried < alert.time or shows(snapshot))

    return stands


def _row(services: Services, tx: Transaction, alert: Alert) -> bool:
    for told in tx.all(TOLD).values():
        prefix, _, key = told.row.partition("|")
        if told.text == alert.text and prefix in KINDS:
            try:
                services.begin(told.partition).get(KINDS[prefix], key)
            except Unreadable:
                return True
    return False


_STANDS = {
    About.DRAIN: _drain,
    About.CORDON: _cordon,
    About.MASS_FAILURE: _mass_failure,
    About.SIGHT: _in_snapshot(lambda snapshot: "blind" in snapshot.standing),
    About.GUARDS: _in_snapshot(lambda snapshot: "unreadable" in snapshot.standing),
    About.HELD_NODES: _in_snapshot(lambda snapshot: "held" in snapshot.standing),
    About.STOPPED: _in_snapshot(lambda snapshot: snapshot.stopped),
    About.ROW: _row,
}
