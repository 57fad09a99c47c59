"""A storm of Preempts. Their rows would take longer to write than their nodes to cordon.

So each drain reads its VM's events and the pauses, and goes on as it does when the table is down,
with the mark on the node as its record. It is stored when the storm's evictions have been sent.
"""

from contextlib import suppress
from datetime import timedelta

from drain import rules
from drain.backstop import follow
from drain.intake import claims, merge
from shared.caches import Followed
from shared.durable.runs import Engine
from shared.model.errors import Unavailable
from shared.model.ids import ClusterId
from shared.model.models import Node
from shared.model.notices import Notice
from shared.model.scheduled_events import VM_EVENTS, VmEvents
from shared.nodes import rush
from shared.services import Services
from shared.storage.pauses import read_pauses
from shared.threads import Threads, within

#: In seconds. Each read waits behind the others, but the cordon is due within 2 s.
_TABLE_PATIENCE = 1.25
#: More would each need a TLS handshake, which costs more than the read.
_READS_AT_ONCE = 16
_PAUSES_FOR = timedelta(seconds=1)
#: Event Grid waits 30 s for its answer.
_TO_ANSWER = timedelta(seconds=24)


def is_due(services: Services, cluster: ClusterId, notice: Notice) -> bool:
    """As far as can be told before its node's pool is known."""
    if notice.type not in rules.FORCED_EVENTS or notice.status not in ("scheduled", "started"):
        return False
    lead_time = services.policy.rules(cluster, None).drain.lead_time
    return notice.not_before is None or notice.not_before - lead_time <= services.now()


def drain_first(
    services: Services, client: Engine, cluster: ClusterId, notice: Notice, node: Node | None
) -> bool:
    """False if the notice is still to be taken in the usual way."""
    assert notice.machine
    if (notice.type, notice.status) != ("Preempt", "scheduled"):
        return False
    if other := _unstored(services, notice):  # the same event, by its other route
        if not other.in_storm:
            return False
        rush.wait_while(services, lambda: other.passing, _TO_ANSWER, every=0.5)
        return follow.without_table(services, client, cluster, notice, node)
    if not (rush.is_storm(services, cluster) and _is_new(services, cluster, notice)):
        return False
    machine, pool = notice.machine, Threads(1, thread_name_prefix="storm")

    def drain() -> bool:
        with rush.taking(services, cluster, machine):
            return follow.without_table(services, client, cluster, notice, node, in_storm=True)

    try:
        return pool.submit(drain).result(_TO_ANSWER.total_seconds())
    except TimeoutError:  # its evictions still wait their turn
        return bool((followed := _unstored(services, notice)) and followed.drain.evictions)
    finally:
        pool.shutdown(wait=False)


def until_stored(services: Services, notice: Notice, taking: timedelta) -> None:
    """An instance with no call in hand may be stopped, so the call lasts as long as it may."""
    rush.wait_while(services, lambda: _unstored(services, notice), _TO_ANSWER - taking, every=0.5)


def _unstored(services: Services, notice: Notice) -> Followed | None:
    assert notice.machine
    followed = services.caches.followed.get((notice.machine, notice.type))
    return followed if followed and followed.notices and not followed.ended else None


def _is_new(services: Services, cluster: ClusterId, notice: Notice) -> bool:
    """Whether it calls for a drain that the table does not have."""
    assert notice.machine
    machine, quick = notice.machine, services.hurried(_TABLE_PATIENCE)

    def read() -> None:
        _refresh_pauses(quick, cluster)
        known = quick.begin(cluster).get(VM_EVENTS, machine.key) or VmEvents()
        follow.remember(services, machine, known)

    with suppress(Unavailable):  # then as last known, as for any notice
        within(_TABLE_PATIENCE, "Table Storage", read, at_once=_READS_AT_ONCE)
    known, policy = services.caches.events.get(machine, VmEvents()), services.policy.rules(cluster)
    _, event = merge.absorb(known, notice, policy.drain.own_event_within, services.now())
    return claims.needs_node(event) and not event.ending and policy.mode == "enforce"


def _refresh_pauses(services: Services, cluster: ClusterId) -> None:
    """One read serves all the notices of the same second."""
    storm, asked = rush.of(services, cluster), services.now()

    def is_stale() -> bool:
        return storm.pauses_read is None or asked - storm.pauses_read > _PAUSES_FOR

    if is_stale():
        with rush.in_turn(services, "pauses", timedelta(seconds=_TABLE_PATIENCE)):
            if is_stale():
                try:
                    read_pauses(services)
                finally:
                    storm.pauses_read = services.now()
