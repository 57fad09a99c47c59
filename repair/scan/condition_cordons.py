"""Does a scan's reads and writes for the conditions whose rule cordons or drains."""

from collections.abc import Mapping

from repair.guards.cordon_guards import ConditionDrains
from repair.scan.assess import Assessment
from repair.scan.scan_facts import Facts
from shared.alerts.error_alerts import isolated
from shared.durable import runs
from shared.durable.runs import Engine
from shared.model.copying import replace
from shared.model.errors import Conflict
from shared.model.incidents import CLOSED_DRAINS, DRAINS, Drain
from shared.model.node_history import NodeHistory
from shared.model.repair_rows import LEDGER
from shared.services import Services
from shared.storage import journal
from shared.table.transaction import Transaction


def read(tx: Transaction, histories: Mapping[str, NodeHistory]) -> ConditionDrains:
    """Reads the drains for conditions. It costs no call while no node has such a condition."""
    records = {name: h.bad_conditions.drain for name, h in histories.items() if h.bad_conditions}
    if not records:
        return ConditionDrains()
    # The open rows come first, so a drain that closes meanwhile is found among the closed ones.
    latest = {drain.node: drain for drain in tx.all(DRAINS).values() if drain.action}
    for name, key in records.items():
        if key and name not in latest and (closed := tx.get_if_readable(CLOSED_DRAINS, key)):
            latest[name] = closed
    unread = {key.partition("|")[0] for key in tx.unreadable(DRAINS)}
    return ConditionDrains(latest=latest, unread=unread)


def store(services: Services, client: Engine, facts: Facts, found: Assessment) -> None:
    """Opens the drains that are due, and changes the open ones.

    A new drain rewrites the ledger, which must still be as the scan read it before the drains. So
    two scans cannot give out the same place under the cap.
    """
    ledger = facts.ledger
    for before, after in found.cordons:
        with isolated(services, after.cluster_id, "cordon", after.node):
            tx = services.begin(after.cluster_id)
            if before:
                _change(services, tx, before, after)
            elif tx.get_or_new(LEDGER) == ledger:
                tx.put(LEDGER, "", taken := replace(ledger, turn=ledger.turn + 1))
                journal.record(services, tx, None, after)
                ledger = taken
                runs.start(client, after)


def _change(services: Services, tx: Transaction, before: Drain, after: Drain) -> None:
    """Makes the change on the drain as it is stored now, since a pass may have written it."""
    if not (stored := tx.get(DRAINS, before.key)):
        raise Conflict("The drain has ended.")
    entry = after.timeline[-1]
    if (stored.action, stored.lifted) == (before.action, before.lifted):
        changed = replace(stored, action=after.action, lifted=after.lifted)
        journal.record(services, tx, stored, changed.noted(entry.time, entry.reason, entry.message))
