"""One pass of a followed drain, with the table or without it, and storing it afterwards."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from drain import activities, decide, reads, rules
from drain.backstop import records
from drain.intake import claims, merge
from drain.moves import Close, Evict, Observation
from shared.caches import Followed
from shared.durable import runs
from shared.durable.messages import Ticket
from shared.durable.runs import Engine
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.incidents import CLOSED_DRAINS, DRAINS, Drain
from shared.model.models import Node
from shared.model.scheduled_events import VM_EVENTS, VmEvent, VmEvents
from shared.nodes import cleanup, cordon, drain_pass, marks
from shared.nodes.lookup import find_node
from shared.services import Services
from shared.storage import journal

#: Without the table, a notice that is later than this may be a copy of one that is long over.
_TOO_LATE = timedelta(seconds=30)


def with_table(services: Services, client: Engine, followed: Followed) -> None:
    """The run's own activity, unless the run is seen to be getting on."""
    last, tx = followed.drain, services.begin(followed.drain.cluster_id)
    stored = tx.get(DRAINS, last.key)
    if stored is None:
        followed.ended = True
        with suppress(Unavailable):  # a closed drain is not one to go on with from memory
            services.caches.events[last.machine] = tx.get(VM_EVENTS, last.machine.key) or VmEvents()
        return
    seen = reads.known(services, tx, stored, None)
    followed.drain, followed.event = stored, seen.event
    due = seen.now >= rules.start_time(seen.event, seen.rules) and not seen.event.ending
    behind = rules.is_to_begin(stored) or followed.reopened
    moving = stored.evictions != last.evictions and not behind
    if due and not (moving or stored.stopped or runs.is_halted(client, stored)):
        activities.evict(services, Ticket.of(stored))
        followed.drain = services.begin(stored.cluster_id).get(DRAINS, stored.key) or stored


def without_table(services: Services, followed: Followed, node: Node | None = None) -> None:
    """By the last known pauses, and with the mark on the node as the record."""
    drain, event = followed.drain, followed.event
    node = node or find_node(services.kube(drain.cluster_id), drain.machine, drain.node)
    if node is None:
        return
    drain, now = replace(drain, node=node.name, pool=node.pool), services.now()
    seen = Observation(
        event=event,
        known=services.caches.events.get(drain.machine, VmEvents()),
        node=node,
        vm_gone=False,
        rules=services.policy.rules(drain.cluster_id, node.pool),
        now=now,
    )
    # A Redeploy of a broken node may be our own repair's, which only the table can tell.
    # It stays so once that Redeploy has cured the node.
    was_broken = not node.ready or _may_have_cured(followed, node)
    doubtful = not event.claimed and event.type == "Redeploy" and was_broken
    if not drain.evictions and (doubtful or now > rules.deadline(event) + _TOO_LATE):
        return
    drain = reads.still_empty(services, decide.noting_new_boot(drain, seen), seen)
    move = decide.next_move(drain, seen).move
    if isinstance(move, Close) and move.uncordon and rules.has_rebooted(drain, node):
        _keep(followed, drain, cleanup.uncordon(services, move.drain, node))
        followed.ended = True
    elif isinstance(move, Evict) and not (
        rules.has_rebooted(drain, node) or decide.paused(drain, services.caches.pauses, seen)
    ):
        options = rules.options(drain.id, event, node, seen.rules, now)
        after = drain_pass.cordon_and_evict(
            services, partial(_keep, followed), drain, node, options
        )
        seen = replace(seen, now=services.now())
        decided = decide.after_evicting(drain, after, seen).drain
        if decided.outcome != after.outcome:  # for its card; no eviction is waiting now
            decided = cleanup.count_downtime(services, decided)
        _keep(followed, after, decided)


def _may_have_cured(followed: Followed, node: Node) -> bool:
    if any(notice.source == "platform" for notice in followed.notices):
        return False
    ready = node.conditions.get("Ready")
    since = ready.last_transition_time if ready else None
    return since is not None and since >= followed.drain.opened.replace(microsecond=0)


def catch_up(services: Services, client: Engine, followed: Followed) -> None:
    """Stores the notices and the drain, in one transaction."""
    done, notices = followed.drain, list(followed.notices)
    tx, now = services.begin(done.cluster_id), services.now()
    known = tx.get(VM_EVENTS, done.machine.key) or VmEvents()
    policy = services.policy.rules(done.cluster_id, done.pool)
    known, event = records.with_notices(known, done, followed.event, notices, policy, now)
    own = records.own_event(known, done)
    fresh = records.for_event(done, own, event)
    stored = tx.get(DRAINS, fresh.key)
    stored = stored or (tx.get(CLOSED_DRAINS, event.record) if event.record else None)
    if drain := records.caught_up(stored, fresh, event, policy, now, in_storm=followed.in_storm):
        event = claims.claimed(event, drain)
        journal.stage(tx, stored, drain)
    tx.put(VM_EVENTS, done.machine.key, merge.put(known, event))
    tx.commit()

    del followed.notices[: len(notices)]
    if followed.drain == done:  # or a pass has gone on meanwhile, and this is done again
        followed.drain, followed.event, followed.unsaved = drain or done, event, False
    else:  # the table may know the event by another key, and its notices are now used up
        followed.event = replace(followed.event, key=event.key)
    if drain is None or drain.closed:
        followed.ended = True
        return
    runs.wake_or_start(client, drain)
    if stored and followed.unannounced:
        told = (entry for entry in stored.timeline if entry not in followed.unannounced)
        stored, followed.unannounced = replace(stored, timeline=tuple(told)), set()
    journal.announce(services, stored, drain)
    if drain.id != done.id:
        with suppress(Unavailable):  # the sweep lifts a holder that is left
            _hand_mark_over(services, done, drain, event, shared=bool(own and not own.ending))


def _keep(followed: Followed, before: Drain, after: Drain) -> Drain:
    followed.unsaved |= after != followed.drain
    followed.drain = after
    return after


def _hand_mark_over(
    services: Services, ours: Drain, stored: Drain, event: VmEvent, *, shared: bool
) -> None:
    """The event's drain has another id. The mark is `shared` if ours goes on for its own event."""
    kube = services.kube(stored.cluster_id)
    node = kube.node(ours.node)
    if node and node.unschedulable and marks.holds(node, ours.id):
        boot_id = stored.evictions.boot_id if stored.evictions else node.boot_id
        marked = rules.marked(stored.id, event, boot_id)
        node = cordon.cordon(kube, node, stored.id, taint=False, event=marked)
        if not shared:
            cordon.release(kube, node, ours.id)
