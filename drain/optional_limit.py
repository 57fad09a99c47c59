"""Gives optional drains their places under drain.max_optional.

Whoever takes a place rewrites the cluster's ledger in the same transaction as its drain. The
ledger's ETag then keeps two instances from giving out the same place.
"""

from datetime import datetime, timedelta
from threading import Lock

from cachetools import TTLCache

from drain import decide
from drain.moves import DrainObservation
from shared.model.cluster_rows import NO_SCAN, SNAPSHOT, Snapshot
from shared.model.copying import replace
from shared.model.errors import Unreadable
from shared.model.ids import ClusterId, MachineId
from shared.model.incidents import DRAINS, Drain
from shared.model.reasons import Hold
from shared.model.repair_rows import LEDGER
from shared.model.verdicts import Verdict
from shared.services import Services
from shared.storage.pauses import read_pauses
from shared.table.transaction import Transaction

#: A cluster's open drains, and its last scan, which has the sizes of its pools.
type _Census = tuple[list[Drain], Snapshot]


class OptionalLimit:
    """Refuses a drain by what was read within the last second, and admits one by a fresh read."""

    def __init__(self, services: Services) -> None:
        self._services, self._lock = services, Lock()
        self._recent = TTLCache[ClusterId, _Census, datetime](
            maxsize=1, ttl=timedelta(seconds=1), timer=services.now
        )

    def admit(self, tx: Transaction, drain: Drain, seen: DrainObservation) -> Verdict | None:
        """Returns the hold of a drain that is paused or gets no place, or stages the ledger."""
        with self._lock:
            recent = self._recent.get(drain.cluster_id)
        if recent and (full := _hold(drain, seen, recent, [])):
            return decide.paused(drain, self._services.caches.pauses, seen.now) or full
        if pause := decide.paused(drain, read_pauses(self._services), seen.now):
            return pause
        try:
            ledger, snapshot = tx.get_or_new(LEDGER), tx.get(SNAPSHOT) or NO_SCAN
        except Unreadable as error:
            message = f"drain.max_optional cannot be checked. {error}"
            return Verdict("hold", Hold.UNREADABLE, message)
        fresh = self._services.begin(drain.cluster_id)
        census = list(fresh.all(DRAINS).values()), snapshot
        with self._lock:
            self._recent[drain.cluster_id] = census
        if full := _hold(drain, seen, census, self._cordoned_unread(fresh, drain)):
            return full
        tx.put(LEDGER, "", replace(ledger, turn=ledger.turn + 1))
        return None

    def _cordoned_unread(self, tx: Transaction, drain: Drain) -> list[MachineId]:
        """Returns the pool's machines that bear our mark, and whose drain cannot be read."""
        keys = {key.partition("|")[0] for key in tx.unreadable(DRAINS)}
        nodes = self._services.kube(drain.cluster_id).nodes(pool=drain.pool) if keys else ()
        return [n.machine for n in nodes if n.mark and n.machine and n.machine.key in keys]


def _hold(
    drain: Drain, seen: DrainObservation, census: _Census, unread: list[MachineId]
) -> Verdict | None:
    others, snapshot = census
    pool = snapshot.breakers.get(drain.pool)
    return decide.capped(drain, others, pool.nodes if pool else 1, seen, unread)
