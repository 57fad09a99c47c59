"""A drain's activities: read, decide, act, store. The trigger makes its first pass with them too.

All of them decide afresh. One that finds another move due than its own leaves that to the next.
"""

from collections.abc import Callable
from functools import partial

from drain import decide, outcomes, places, progress, reads, rules
from drain.intake import merge
from drain.moves import Close, Decision, Evict, Observation
from shared import telemetry
from shared.durable import messages
from shared.durable.messages import SUPERSEDED, Progress, Ticket
from shared.model.copying import replace
from shared.model.errors import Conflict, TableDown, Unavailable, Unreadable
from shared.model.incidents import DRAINS, Drain
from shared.model.models import Node
from shared.model.scheduled_events import VM_EVENTS
from shared.nodes import cleanup, drain_pass
from shared.services import Services
from shared.storage import journal
from shared.table.transaction import Transaction, retrying

#: Takes the drain as it is stored, what was read, and what was decided.
type _Act = Callable[[Services, Transaction, Drain, Observation, Decision], Progress]


def check(services: Services, ticket: Ticket) -> Progress:
    return retrying(lambda: _run(services, ticket, _store), times=3)


def evict(services: Services, ticket: Ticket) -> Progress:
    return retrying(lambda: _run(services, ticket, _evict), times=3)


def close(services: Services, ticket: Ticket) -> Progress:
    return retrying(lambda: _run(services, ticket, _close), times=3)


def first_pass(services: Services, tx: Transaction, stored: Drain, node: Node) -> Drain:
    """With the Node that the trigger has at hand, and without asking ARM. Gives it as decided."""
    seen = reads.known(services, tx, stored, node)
    decision = _decide(services, tx, stored, seen)
    _evict(services, tx, stored, seen, decision)
    return decision.drain


def _run(services: Services, ticket: Ticket, act: _Act) -> Progress:
    tx = services.begin(ticket.cluster_id)
    stored = tx.get(DRAINS, ticket.key)
    if stored is None or stored.run != ticket.run:
        return SUPERSEDED
    try:
        drain, seen = reads.observe(services, tx, stored)
        return act(services, tx, stored, seen, _decide(services, tx, drain, seen))
    except (Conflict, TableDown, Unreadable):
        raise
    except Unavailable as error:
        return _failed(services, ticket, error)


def _decide(services: Services, tx: Transaction, drain: Drain, seen: Observation) -> Decision:
    drain = decide.noting_new_boot(drain, seen)
    if decide.ending(drain, seen) not in (None, "canceled") and outcomes.needs_recount(drain, seen):
        pods = services.kube(drain.cluster_id).pods(drain.node)
        drain = outcomes.recounted(drain, {pod.uid for pod in pods})
    drain = reads.still_empty(services, drain, seen)
    drain = decide.noting_stops(drain, seen)
    decision = decide.next_move(
        drain, replace(seen, would_do=reads.would_do(services, drain, seen))
    )
    if not isinstance(decision.move, Evict):
        return _with_downtime(services, decision)
    return decide.held_or_admitted(
        drain, decision.move, places.hold(services, tx, drain, seen), seen
    )


def _with_downtime(services: Services, decision: Decision) -> Decision:
    drain, move = cleanup.count_downtime(services, decision.drain), decision.move
    if isinstance(move, Close):
        move = replace(move, drain=replace(move.drain, downtimes=drain.downtimes))
    return replace(decision, drain=drain, move=move)


def _store(
    services: Services, tx: Transaction, stored: Drain, seen: Observation, decision: Decision
) -> Progress:
    # The event's end is stored with the closed drain, unless that has to wait for the node.
    if not isinstance(decision.move, Close):
        tx.put(VM_EVENTS, stored.machine.key, merge.put(seen.known, decision.event))
    drain = _commit(services, tx, stored, decision.drain)
    return progress.after(drain, decision.event, decision.move)


def _evict(
    services: Services, tx: Transaction, stored: Drain, seen: Observation, decision: Decision
) -> Progress:
    if not isinstance(decision.move, Evict):
        return _store(services, tx, stored, seen, decision)
    before, node = _commit(services, tx, stored, decision.drain), decision.move.node
    options = rules.options_of(before, seen.event, node, seen.rules, services.now())
    drain = drain_pass.cordon_and_evict(
        services, partial(_record, services, tx), before, node, options
    )
    if before.evictions is None and not drain.requested:
        _measure(drain, seen)
    seen = replace(seen, now=services.now())
    decision = decide.after_evicting(before, drain, seen)
    if decision.drain.outcome != drain.outcome:  # for its card; no eviction is waiting now
        decision = _with_downtime(services, decision)
    return _store(services, tx, drain, seen, decision)


def _commit(services: Services, tx: Transaction, before: Drain, after: Drain) -> Drain:
    """A write that was given up on may land, and its entries would then never be announced."""
    try:
        return journal.record(services, tx, before, after)
    except TableDown:
        if followed := services.caches.followed.get((after.machine, after.event_type)):
            followed.unannounced |= set(after.timeline) - set(before.timeline)
        raise


def _record(services: Services, tx: Transaction, before: Drain, after: Drain) -> Drain:
    """If the table fails in a pass, the pass without it must know of the pods that have left."""
    try:
        return _commit(services, tx, before, after)
    except TableDown:
        followed = services.caches.followed.get((after.machine, after.event_type))
        if followed and followed.drain.id == after.id and not followed.unsaved:
            followed.drain, followed.unsaved = after, True
        raise


def _close(
    services: Services, tx: Transaction, stored: Drain, seen: Observation, decision: Decision
) -> Progress:
    if not isinstance(decision.move, Close):
        return _store(services, tx, stored, seen, decision)
    drain = cleanup.settle_pods(services, decision.move.drain)
    if node := decision.move.uncordon:
        drain = cleanup.uncordon(services, drain, node)
    tx.put(VM_EVENTS, drain.machine.key, merge.put(seen.known, decision.event))
    drain = replace(drain, closed=services.now(), hold=None)
    return messages.finished(journal.record(services, tx, stored, drain))


def _failed(services: Services, ticket: Ticket, error: Unavailable) -> Progress:
    """The pass may have stored something before it failed, so the drain is read again."""
    tx = services.begin(ticket.cluster_id)
    stored = tx.get(DRAINS, ticket.key)
    if stored is None or stored.run != ticket.run:
        return SUPERSEDED
    seen = reads.known(services, tx, stored, None)
    return _close(services, tx, stored, seen, decide.after_failure(stored, seen, str(error)))


def _measure(drain: Drain, seen: Observation) -> None:
    assert drain.evictions
    delay = drain.evictions.began - max(drain.opened, rules.start_time(seen.event, seen.rules))
    labels = {"cluster": drain.cluster_id.name, "type": seen.event.type, "via": drain.via}
    telemetry.NOTICE_TO_CORDON.record(max(0, delay.total_seconds()), labels)
