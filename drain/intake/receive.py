"""Takes a notice from either route. If it is due, the first pass is made here and now: Durable
has no priorities, and a spot VM does not wait for a queue, nor for Table Storage."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from drain import activities, rules
from drain.backstop import follow
from drain.intake import claims, merge, storm
from shared import telemetry
from shared.caches import Followed
from shared.durable import runs
from shared.durable.runs import Engine
from shared.model.errors import Forbidden, TableDown, Unavailable, Unreadable
from shared.model.ids import ClusterId
from shared.model.incidents import DRAINS, Drain
from shared.model.models import Node
from shared.model.notices import Notice
from shared.model.reasons import Hold
from shared.model.scheduled_events import VM_EVENTS, VmEvent, VmEvents
from shared.nodes import rush
from shared.nodes.lookup import find_node
from shared.services import Services
from shared.storage import journal
from shared.table.transaction import Transaction, retrying
from shared.threads import Threads

#: For the engine to take a run. One that it has not by then is taken to be missing.
_TO_START = timedelta(seconds=3)
#: In seconds, for the table when no pod waits on it. Event Grid waits for 30.
_PATIENCE = 15.0
_ENDS = ("completed", "canceled")
_KEEP_FOR = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class _Opened:
    """A new drain that is not due yet, or whose node cannot be drained at once."""

    drain: Drain
    event: VmEvent


@dataclass(frozen=True, slots=True)
class _Due:
    drain: Drain
    event: VmEvent
    node: Node
    tx: Transaction


@dataclass(frozen=True, slots=True)
class _Known:
    """The event has its drain already."""

    drain: Drain
    event: VmEvent
    has_news: bool


type _Stored = _Opened | _Due | _Known | None


def receive(
    services: Services, client: Engine, cluster: ClusterId, notice: Notice, node: Node | None = None
) -> None:
    """Raises Unavailable only if neither the table nor the node has a record of the notice."""
    assert notice.machine
    if not storm.is_due(services, cluster, notice):
        _receive(services, client, cluster, notice, node)
        return
    began = services.now()
    with rush.taking(services, cluster, notice.machine):
        if not storm.drain_first(services, client, cluster, notice, node):
            _receive(services, client, cluster, notice, node)
            return
    storm.until_stored(services, notice, services.now() - began)


def _receive(
    services: Services, client: Engine, cluster: ClusterId, notice: Notice, node: Node | None
) -> None:
    tried: set[str] = set()

    def store(quick: Services) -> _Stored:
        return retrying(lambda: _store(quick, cluster, notice, node, tried))

    forced = notice.type in rules.FORCED_EVENTS
    quick = services.hurried(follow.TABLE_PATIENCE if forced else _PATIENCE)
    try:
        stored = store(quick)
    except (TableDown, Unreadable) as error:
        if isinstance(error, Unreadable) and not forced and notice.status in _ENDS:
            services.background(lambda: _store_once_readable(services, client, store))
        if not forced:
            raise
        if follow.without_table(services, client, cluster, notice, node):
            return
        stored = store(quick := services.hurried(_PATIENCE))
    if stored is None:
        return
    followed = follow.stored(services, client, stored.drain, stored.event)
    match stored:
        case _Opened(drain):
            runs.start(client, drain)
        case _Due():
            _drain_now(services, quick, client, stored, followed)
        case _Known(drain, has_news=True):
            runs.wake(client, drain)
        case _Known(drain) if services.now() - drain.opened > _TO_START:
            # A second delivery may mean that the first one died, before its start or in its pass.
            runs.wake_or_start(client, drain)


def _store_once_readable(
    services: Services, client: Engine, store: Callable[[Services], _Stored]
) -> None:
    """Event Grid will not repeat it, and without its end a late first notice would be believed."""
    until = services.now() + _KEEP_FOR
    while services.now() < until:
        services.sleep(_PATIENCE)
        with suppress(Unavailable):
            if stored := store(services.hurried(_PATIENCE)):
                runs.wake_or_start(client, stored.drain)
            return


def _store(
    services: Services, cluster: ClusterId, notice: Notice, node: Node | None, tried: set[str]
) -> _Stored:
    """None for an event that has no open drain, and needs none."""
    assert notice.machine
    machine, tx, now = notice.machine, services.begin(cluster), services.now()
    before = tx.get(VM_EVENTS, machine.key) or VmEvents()
    own_within = services.policy.rules(cluster, node.pool if node else None).drain.own_event_within
    known, event = merge.absorb(before, notice, own_within, now)
    follow.remember(services, machine, known)
    unseen = None
    if claims.needs_node(event) and node is None:
        try:
            node = find_node(services.kube(cluster), machine)
        except Unavailable as error:  # the drain is stored all the same, alerts, and keeps trying
            unseen = error

    verdict = rules.judge(event, services.policy.rules(cluster, node.pool if node else None), now)
    if drain := claims.new_drain(cluster, notice, event, node, verdict, now):
        tx.put(VM_EVENTS, machine.key, merge.put(known, claims.claimed(event, drain)))
        tried.add(drain.id)
        journal.record(services, tx, None, drain)
        due = verdict.action == "drain" and not event.ending
        return (
            _Due(drain, event, node, tx) if due and node and node.ready else _Opened(drain, event)
        )

    tx.put(VM_EVENTS, machine.key, known)
    tx.commit()
    if unseen and not isinstance(unseen, Forbidden):
        raise unseen  # its pool may have rules of its own
    if event.claimed and (drain := tx.get(DRAINS, f"{machine.key}|{event.key}")):
        # If it is ours, our write landed though we were not told so.
        return _Opened(drain, event) if drain.id in tried else _Known(drain, event, known != before)
    if known != before and not event.claimed:
        why = f"It is over: {event.ending}." if event.ending else verdict.message
        telemetry.log("event_recorded", cluster, vm=machine.label, type=event.type, message=why)
    return None


def _drain_now(
    services: Services, quick: Services, client: Engine, due: _Due, followed: Followed | None
) -> None:
    drain, cluster = due.drain, due.drain.cluster_id
    # The run sleeps through the pass, which it would only repeat. If this process dies in it,
    # the notice comes again and wakes the run.
    head_start = 4 * services.policy.rules(cluster, drain.pool).drain.check_every
    with Threads(1, thread_name_prefix="start") as beside:  # the VM does not wait for the engine
        beside.submit(runs.start, client, drain, head_start.total_seconds())
        try:
            with follow.passing(services, client, followed):
                drain = activities.first_pass(quick, due.tx, drain, due.node)
        except Unavailable as error:
            telemetry.log(
                "first_pass_failed", cluster, warning=True, incident=drain.id, error=error
            )
    if drain.hold != Hold.MAX_OPTIONAL:  # it would only be refused again
        runs.wake(client, drain)
