"""Places under drain.max_optional. The ledger's ETag keeps two instances from giving the same one.

A drain that is refused goes by what was read a moment ago. One that is admitted has read afresh.
"""

from datetime import timedelta

from drain import decide
from drain.moves import Observation
from shared.caches import Places
from shared.model.cluster_rows import SNAPSHOT, Snapshot
from shared.model.copying import replace
from shared.model.errors import Conflict, Unreadable
from shared.model.ids import MachineId
from shared.model.incidents import DRAINS, Drain
from shared.model.models import Verdict
from shared.model.reasons import Hold
from shared.model.repair_rows import LEDGER, Ledger
from shared.nodes import rush
from shared.services import Services
from shared.storage.pauses import read_pauses
from shared.table.transaction import Transaction, retrying

_FRESH_FOR = timedelta(seconds=1)
_FOR_ITS_TURN = timedelta(seconds=10)


def hold(services: Services, tx: Transaction, drain: Drain, seen: Observation) -> Verdict | None:
    """What holds a drain that is due. One that gets a place is stored as admitted."""
    if not decide.needs_a_place(drain):
        return decide.paused(drain, read_pauses(services), seen)
    with rush.in_turn(services, ("places", drain.cluster_id), _FOR_ITS_TURN):
        return _as_just_read(services, drain, seen) or retrying(
            lambda: _ask(services, tx, drain, seen), times=5
        )


def _as_just_read(services: Services, drain: Drain, seen: Observation) -> Verdict | None:
    places = services.caches.places.get(drain.cluster_id)
    if places is None or services.now() - places.read >= _FRESH_FOR:
        return None
    full = decide.capped(drain, places.drains, _size(places.snapshot, drain), seen)
    return full and (decide.paused(drain, services.caches.pauses, seen) or full)


def _ask(services: Services, tx: Transaction, drain: Drain, seen: Observation) -> Verdict | None:
    if pause := decide.paused(drain, read_pauses(services), seen):
        return pause
    try:
        ledger, snapshot = tx.get(LEDGER) or Ledger(), tx.get(SNAPSHOT)
    except Unreadable as error:
        return Verdict("hold", Hold.UNREADABLE, f"drain.max_optional cannot be checked. {error}")
    fresh = services.begin(drain.cluster_id)
    others, unread = list(fresh.all(DRAINS).values()), _closed_unread(services, fresh, drain)
    services.caches.places[drain.cluster_id] = Places(services.now(), others, snapshot)
    if full := decide.capped(drain, others, _size(snapshot, drain), seen, unread):
        return full
    stored = tx.get(DRAINS, drain.key)
    assert stored, "the caller has read it"
    tx.put(LEDGER, "", replace(ledger, turn=ledger.turn + 1))
    tx.put(DRAINS, drain.key, replace(stored, pool=drain.pool, admitted=seen.now))
    try:
        tx.commit()
    except Conflict:
        tx.forget(LEDGER)
        raise
    return None


def _closed_unread(services: Services, tx: Transaction, drain: Drain) -> list[MachineId]:
    """The machines of its pool that bear our mark, and whose drain's row cannot be read."""
    keys = {key.partition("|")[0] for key in tx.unreadable(DRAINS)}
    nodes = services.kube(drain.cluster_id).nodes(pool=drain.pool) if keys else ()
    return [
        node.machine for node in nodes if node.mark and node.machine and node.machine.key in keys
    ]


def _size(snapshot: Snapshot | None, drain: Drain) -> int:
    pool = snapshot.breakers.get(drain.pool) if snapshot else None
    return pool.nodes if pool else 1
