"""Decides what a drain does next. Pure."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from drain import condition_rules, drain_rules, event_matching, outcomes
from drain.moves import Close, Decision, DrainObservation, Evict, Pending
from shared.model.cluster_rows import Pause
from shared.model.copying import replace
from shared.model.ids import MachineId
from shared.model.incidents import Drain
from shared.model.notices import FORCED_EVENTS
from shared.model.phases import DrainPhase
from shared.model.reasons import Hold, Outcome, Reason
from shared.model.text import plain
from shared.model.times import moment, span
from shared.model.verdicts import Verdict
from shared.nodes import downtime
from shared.nodes.eviction_rules import was_uncordoned
from shared.policy.units import share_of

#: Without the table, a notice that is later than this may be a copy of one that is long over.
_TOO_LATE = timedelta(seconds=30)


def noting_new_boot(drain: Drain, seen: DrainObservation) -> Drain:
    """Notes a reboot that was not the event, so that it does not pass for the event's end."""
    node = seen.node
    if not (node and node.ready and drain_rules.has_rebooted(drain, node)):
        return drain
    if not drain_rules.is_still_to_come(drain, node, seen):
        return drain
    # A Node that has registered again has lost its cordon, and may have taken pods.
    outcome = drain.outcome if node.uid == drain.progress.node_uid else None
    drain = replace(drain, evictions=replace(drain.progress, boot_id=node.boot_id), outcome=outcome)
    message = f"The node has rebooted, but the {drain.event_type} is still to come."
    if drain.until or drain.action:
        message = f"The node has rebooted. {drain_rules.awaited(drain)}"
    return replace(drain, rebooted_early=True).noted(seen.now, Reason.EVENT_STILL_DUE, message)


def noting_stops(drain: Drain, seen: DrainObservation) -> Drain:
    """Notes that the pods that were still on the node stopped when its VM went down."""
    node, event = seen.node, seen.event
    went = seen.vm_gone or not (node and node.ready) or drain_rules.has_rebooted(drain, node)
    if not (went and drain.evictions and event.type != "Freeze" and event.ending != "canceled"):
        return drain
    due = seen.now if drain.action else drain.until or drain_rules.deadline(event)
    at = max(min(due, seen.now), drain.evictions.began)
    return replace(drain, downtimes=downtime.stopped(drain.downtimes, at))


def is_kept_empty(drain: Drain, seen: DrainObservation) -> bool:
    """Says whether the node has been drained, and must stay empty until its event comes."""
    node = seen.node
    if (
        not node
        or drain.outcome != Outcome.DRAINED
        or drain.stopped
        or drain_rules.ending(drain, seen)
    ):
        return False
    return not (drain_rules.has_rebooted(drain, node) or was_uncordoned(drain, node))


def next_move(drain: Drain, seen: DrainObservation) -> Decision:
    """Returns the drain's next move, before any pause or limit is taken into account."""
    event, node, policy, now = seen.event, seen.node, seen.rules, seen.now
    if drain.cancelled:
        return outcomes.cancel(drain, seen)
    if drain.action:
        return condition_rules.next_move(drain, seen)
    if how := drain_rules.ending(drain, seen):
        return outcomes.wind_down(drain, replace(seen, event=event_matching.end(event, how, now)))
    verdict = drain_rules.judge(event, policy, now)
    if why := _why_dismissed(drain, seen, verdict):
        return outcomes.dismiss(drain, seen, why)
    idle = _idle(drain, seen)
    if verdict.action == "wait" and verdict.look_again:
        wait = Pending(
            verdict.message, min(verdict.look_again, idle), DrainPhase.WAITING, "waiting"
        )
        return Decision(drain, event, wait)
    if policy.mode == "observe":
        return outcomes.observed(drain, seen)
    if node is None and not drain.evictions and now >= drain_rules.deadline(event):
        gone = replace(seen, event=event_matching.end(event, "gone", now), vm_gone=True)
        return outcomes.wind_down(drain, gone)
    if node and drain.outcome != Outcome.DRAINED and not drain.stopped:
        return Decision(drain, event, Evict(node))
    return _waiting(drain, seen, drain_rules.awaited(drain), DrainPhase.AWAITING_EVENT_END, idle)


def is_safe_unconfirmed(decision: Decision, seen: DrainObservation, is_stored: bool) -> bool:
    """Says whether a forced drain may make its move although the table has not confirmed it.

    Only the table knows that an event is long over, or comes from our own repair. So the drain
    evicts unless either may be so, and it ends only when the node has rebooted.
    """
    drain, event, move = decision.drain, decision.event, decision.move
    if isinstance(move, Close):
        return move.uncordon is not None and drain_rules.has_rebooted(drain, move.uncordon)
    if not isinstance(move, Evict) or drain.evictions:
        return isinstance(move, Evict)
    ready = move.node.conditions.get("Ready")
    since = ready.last_transition_time if ready else None
    # A node that has become Ready since the notice may have been cured by that very Redeploy.
    cured = since is not None and since >= drain.opened.replace(microsecond=0)
    was_broken = not move.node.ready or (cured and not event.by_platform)
    may_be_ours = event.type == "Redeploy" and was_broken and not is_stored
    return not may_be_ours and seen.now <= drain_rules.deadline(event) + _TOO_LATE


def put_off(drain: Drain, seen: DrainObservation, why: str, state: str | None = None) -> Decision:
    """Leaves the drain as it is until its next check."""
    event, rules, now = seen.event, seen.rules, seen.now
    soon = max(now + drain_rules.pace(event, rules, now), drain_rules.start_time(event, rules))
    return Decision(drain, event, Pending(why, min(soon, _idle(drain, seen)), None, state))


def paused(drain: Drain, pauses: Iterable[Pause], now: datetime) -> Verdict | None:
    """Returns the hold for a drain that a pause covers, or None."""
    for pause in pauses:
        if pause.drains and pause.covers(drain.cluster_id, drain.pool, drain.node, now):
            text = f"Drains are paused until {moment(pause.until)} ({plain(pause.reason)})."
            return Verdict("hold", Hold.PAUSED, f"{text} `nodemend status` shows the pause.")
    return None


def needs_a_place(drain: Drain) -> bool:
    """Says whether the drain must still get a place under drain.max_optional."""
    return drain.event_type not in FORCED_EVENTS and not (drain.admitted or drain.action)


def capped(
    drain: Drain,
    others: Collection[Drain],
    pool_size: int,
    seen: DrainObservation,
    unread: Collection[MachineId] = (),
) -> Verdict | None:
    """Returns the hold for a drain whose pool has no place left, or None."""
    limit = share_of(seen.rules.drain.max_optional, pool_size)
    peers = [other for other in others if other.pool == drain.pool]
    busy = {other.machine for other in peers if other.admitted}
    if len({*busy, *unread} - {drain.machine}) < limit:
        return None
    # Only those that would get a place if all came free check often.
    queued = ((each.opened, each.key) for each in peers if each.hold == Hold.MAX_OPTIONAL)
    is_next = sum(each < (drain.opened, drain.key) for each in queued) < limit
    text = "Its pool already has as many drained nodes as drain.max_optional allows."
    return Verdict(
        "hold", Hold.MAX_OPTIONAL, text, look_again=None if is_next else _idle(drain, seen)
    )


def held_or_admitted(
    drain: Drain, move: Evict, hold: Verdict | None, seen: DrainObservation
) -> Decision:
    """Returns the decision for a drain that is due: it waits on its hold, or it evicts."""
    before, drain = drain.hold, replace(drain, hold=Hold(hold.reason) if hold else None)
    if hold and hold.reason != before:
        advice = f"To drain it yourself: `kubectl drain {drain.node} --ignore-daemonsets`."
        drain = replace(drain, hold_message=hold.message).noted(
            seen.now, Reason.DRAIN_HELD, hold.message, "warning", advice
        )
    if hold:
        return _waiting(drain, seen, hold.message, DrainPhase.ON_HOLD, hold.look_again)
    if needs_a_place(drain):
        drain = replace(drain, admitted=seen.now)
    if drain_rules.has_rebooted(drain, move.node):  # its pods stopped with it, and were not drained
        return _waiting(drain, seen, "The node has rebooted.", DrainPhase.AWAITING_EVENT_END)
    return Decision(drain, seen.event, move)


def after_evicting(before: Drain, drain: Drain, seen: DrainObservation) -> Decision:
    """Gives the drain its result if a pass has settled that, and says when to check again."""
    event, progress, now = seen.event, drain.progress, seen.now
    # A late drain gets no result until ARM has been asked whether its VM is still there.
    unsure = not (before.evictions or drain.vm_id) and drain_rules.is_late(event, progress.began)
    leaving = progress.left and now < drain_rules.result_time(event, progress, seen.rules)
    if not (unsure or leaving):
        drain = outcomes.with_result(drain, now)
    summary, idle = drain_rules.summary(progress), _idle(drain, seen)
    if drain.outcome == Outcome.DRAINED:
        awaiting = DrainPhase.AWAITING_CLEAR if drain.action else DrainPhase.AWAITING_EVENT_END
        return _waiting(drain, seen, summary, awaiting, idle)
    if (
        (drain.until or drain.action) and drain.outcome and progress.emptied
    ):  # only spared pods are left
        return _waiting(drain, seen, summary, DrainPhase.EVICTING, idle)
    return _waiting(drain, seen, "Pods are leaving.", DrainPhase.EVICTING)


def after_failure(drain: Drain, seen: DrainObservation, error: str) -> Decision:
    """Returns the decision for a check that could not read the node, or could not change it."""
    event, policy, now = seen.event, seen.rules, seen.now
    if drain.cancelled and (
        not drain.evictions or now - drain.cancelled.at >= policy.drain.overstay_after
    ):
        return outcomes.cancel(drain, seen)
    if (ended := event.ended or drain.until) and now - ended >= policy.drain.overstay_after:
        return outcomes.give_up(drain, seen)
    if now < drain_rules.start_time(event, policy):
        return Decision(
            drain, event, Pending(error, now + policy.drain.idle_check_every, None, "waiting")
        )
    if not drain.outcome:
        drain = drain.noted_once(
            now, Reason.DRAIN_FAILING, error, "critical", "Run `nodemend doctor`."
        )
        if drain.evictions and now >= drain_rules.result_time(event, drain.evictions, policy):
            drain = outcomes.with_result(drain, now)
    return Decision(
        drain, event, Pending(error, now + drain_rules.pace(event, policy, now), None, "failing")
    )


def _idle(drain: Drain, seen: DrainObservation) -> datetime:
    """Returns the time of the next check for a drain that is only waiting."""
    usual = seen.now + seen.rules.drain.idle_check_every
    return min(usual, drain.until or usual)


def _why_dismissed(drain: Drain, seen: DrainObservation, verdict: Verdict) -> str | None:
    """Returns why the drain ends although its event goes on, or None if it does not end."""
    if seen.node and was_uncordoned(drain, seen.node):
        return "Somebody uncordoned the node" + (
            "." if drain.until else ", so it is left alone for this event."
        )
    if verdict.action == "none":
        return f"The policy no longer drains for a {drain.event_type}."
    if drain.evictions and seen.rules.mode == "observe":
        return "The mode is now observe."
    return None if drain.evictions else drain.stopped


def _waiting(
    drain: Drain,
    seen: DrainObservation,
    message: str,
    phase: DrainPhase,
    until: datetime | None = None,
) -> Decision:
    """Returns the decision to check a due drain again at `until`, or else at its usual pace.

    It warns once if the event is long past its time, and nothing has ended it.
    """
    event, now = seen.event, seen.now
    late = now - max(drain_rules.deadline(event), drain.opened)
    if not (drain.until or drain.action) and late >= seen.rules.drain.overstay_after:
        overdue = (
            f"The {drain.event_type} was due {span(late)} ago, and Azure has not reported its "
            "end, so the drain is still open."
        )
        advice = f"If the event is over, `kubectl uncordon {drain.node}` ends the drain."
        drain = drain.noted_once(now, Reason.EVENT_OVERDUE, overdue, "warning", advice)
    until = until or now + drain_rules.pace(event, seen.rules, now)
    return Decision(drain, event, Pending(message, until, phase))
