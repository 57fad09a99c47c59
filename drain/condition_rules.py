"""Decides what a drain for a node condition does next, and when its cordon is lifted. Pure.

A scan opens such a drain, and has checked the guards and the cap. It has no deadline, and lasts as
long as its fault.
"""

from datetime import datetime

from drain import drain_rules, outcomes
from drain.moves import Decision, DrainObservation, Evict, Pending
from shared.model.advice import NothingToDo
from shared.model.copying import replace
from shared.model.eviction_progress import EvictionProgress
from shared.model.incidents import Drain
from shared.model.kube_objects import SKIP, Node
from shared.model.phases import DrainPhase
from shared.model.reasons import Outcome, Reason
from shared.model.text import listing
from shared.model.times import span
from shared.nodes import bad_conditions
from shared.nodes.eviction_rules import was_uncordoned

_NEEDED = "Its pool needs the node, so it takes new pods although its condition may still be bad."
_ADD_NODES = "Add nodes to the pool, or bring its other nodes back. It is then cordoned again."


def next_move(drain: Drain, seen: DrainObservation) -> Decision:
    """Returns the next move of a drain that nobody has cancelled, before any pause is counted."""
    node, before = seen.node, drain.bad_conditions
    assert before
    if not (node and node.uid == before.node_uid):
        return outcomes.lift(drain, replace(seen, node=None), "Its Node has been deleted.")
    if drain.lifted:
        return outcomes.lift(drain, seen, _NEEDED, "warning", _ADD_NODES)
    if not (fault := bad_conditions.follow(before, node, seen.rules.health, seen.now)):
        return outcomes.lift(drain, seen, _why_over(before.names, seen))
    drain = replace(drain, bad_conditions=fault)
    if seen.rules.mode == "observe" and drain.evictions:
        return outcomes.lift(drain, seen, "The mode is now observe.")
    if seen.rules.mode == "observe":
        return outcomes.observed(drain, seen)
    # This comes after our own endings, or after a crash our uncordon would pass for a person's.
    if was_uncordoned(drain, node):
        why = "Somebody uncordoned the node, so it is left alone while this fault lasts."
        return outcomes.cancelled(drain, seen, why, NothingToDo())
    if drain.stopped and not drain.evictions:
        return outcomes.cancelled(drain, seen, drain.stopped, NothingToDo())
    return _while_it_lasts(drain, node, seen)


def cordoned(drain: Drain, node: Node, now: datetime) -> Drain:
    """Gives a drain that evicts nothing its result, once its node is cordoned."""
    progress = EvictionProgress(
        began=now, node_uid=node.uid, boot_id=node.boot_id, pods_listed=False
    )
    drain = replace(drain, evictions=progress, outcome=Outcome.CORDONED)
    message = f"Cordoned the node. Its pods keep running. {drain_rules.awaited(drain)}"
    return drain.noted(now, Reason.NODE_CORDONED, message, "warning", outcomes.look_into(drain))


def before_a_pass(drain: Drain) -> Drain:
    """Makes a drain that has only cordoned begin anew, so that its pods get all their waits."""
    return replace(drain, evictions=None, outcome=None) if drain.only_cordoned else drain


def _while_it_lasts(drain: Drain, node: Node, seen: DrainObservation) -> Decision:
    """Cordons or evicts while a condition is bad on a Ready node, and otherwise only waits.

    A node that is down is left to its repair and its failover.
    """
    rules = seen.rules
    is_exempt = node.is_flagged(SKIP) or any(map(node.has_taint, rules.guards.exempt_taints))
    bad = {} if is_exempt or drain.stopped else bad_conditions.shown(node, rules.health)
    if drain.action == "drain" and "drain" in bad.values() and drain.outcome != Outcome.DRAINED:
        drain = _giving_up_if_stalled(drain, seen)
        if Reason.EVICTIONS_STOPPED not in drain.reported:
            return Decision(drain, seen.event, Evict(node))
    elif bad and not drain.evictions:
        return Decision(drain, seen.event, Evict(node, only_cordon=True))
    return waiting(replace(drain, hold=None), seen)


def waiting(drain: Drain, seen: DrainObservation) -> Decision:
    """Returns the decision to do nothing but look at the node's conditions now and then."""
    until = seen.now + seen.rules.drain.idle_check_every
    if not drain.evictions:
        text = "Nothing is done while the node is not Ready, is exempt, or shows no bad condition."
        return Decision(drain, seen.event, Pending(text, until, DrainPhase.WAITING))
    wait = Pending(drain_rules.awaited(drain), until, DrainPhase.AWAITING_CLEAR)
    return Decision(drain, seen.event, wait)


def _giving_up_if_stalled(drain: Drain, seen: DrainObservation) -> Drain:
    """Ends the evictions once no pod has left for drain.overstay_after, since it may last weeks."""
    limit, progress = seen.rules.drain.overstay_after, drain.evictions
    if not (progress and drain.outcome == Outcome.PARTIAL):
        return drain
    if seen.now - (progress.advanced or progress.began) < limit:
        return drain
    message = (
        f"No pod has left for {span(limit)} (drain.overstay_after), so no more evictions are "
        f"tried. `nodemend drain {drain.node} --reason WHY` tries again."
    )
    return drain.noted_once(seen.now, Reason.EVICTIONS_STOPPED, message)


def _why_over(names: tuple[str, ...], seen: DrainObservation) -> str:
    """Says why a fault with these conditions has ended."""
    health = seen.rules.health
    if not any(bad_conditions.action_for(name, health) for name in names):
        return f"The policy no longer cordons for {listing(names)}."
    clear_for = span(health.cordon.lift_after)
    return (
        f"The node has been clear of {listing(names)} for {clear_for} (health.cordon.lift_after)."
    )
