"""What a drain does next. Pure."""

from collections.abc import Collection, Iterable
from datetime import datetime

from drain import outcomes, rules
from drain.intake import merge
from drain.moves import Decision, Evict, Observation, Wait
from shared.model.cluster_rows import Pause
from shared.model.copying import replace
from shared.model.ids import MachineId
from shared.model.incidents import Drain
from shared.model.models import Verdict
from shared.model.phases import DrainPhase
from shared.model.reasons import Hold, Outcome, Reason
from shared.model.scheduled_events import Ending
from shared.model.text import plain
from shared.model.times import moment, span
from shared.nodes import downtime
from shared.nodes.eviction_rules import was_uncordoned


def ending(drain: Drain, seen: Observation) -> Ending | None:
    return rules.ending(drain, seen.event, seen.node, vm_gone=seen.vm_gone, now=seen.now)


def noting_new_boot(drain: Drain, seen: Observation) -> Drain:
    """A boot that is not the event must not pass for its end."""
    node = seen.node
    if not (node and node.ready and rules.has_rebooted(drain, node)):
        return drain
    if not rules.is_still_to_come(drain, seen.event, seen.known, node, seen.now):
        return drain
    assert drain.evictions
    # A Node that has registered again has lost its cordon, and may have taken pods.
    outcome = drain.outcome if node.uid == drain.evictions.node_uid else None
    drain = replace(
        drain, evictions=replace(drain.evictions, boot_id=node.boot_id), outcome=outcome
    )
    message = f"The node has rebooted, but the {drain.event_type} is still to come."
    if drain.until:
        message = f"The node has rebooted. {rules.awaited(drain)}"
    return drain.noted(seen.now, Reason.EVENT_STILL_DUE, message)


def noting_stops(drain: Drain, seen: Observation) -> Drain:
    """Pods that were still on the node stopped with its VM."""
    node, event = seen.node, seen.event
    went = seen.vm_gone or not (node and node.ready) or rules.has_rebooted(drain, node)
    if not (went and drain.evictions and event.type != "Freeze" and event.ending != "canceled"):
        return drain
    at = max(min(drain.until or rules.deadline(event), seen.now), drain.evictions.began)
    return replace(drain, downtimes=downtime.stopped(drain.downtimes, at))


def is_kept_empty(drain: Drain, seen: Observation) -> bool:
    """It has been drained, and its event is still to come."""
    node = seen.node
    if not node or drain.outcome != Outcome.DRAINED or drain.stopped or ending(drain, seen):
        return False
    return not (rules.has_rebooted(drain, node) or was_uncordoned(drain, node))


def next_move(drain: Drain, seen: Observation) -> Decision:
    event, node, policy, now = seen.event, seen.node, seen.rules, seen.now
    if drain.cancelled:
        return outcomes.call_off(drain, seen)
    if how := ending(drain, seen):
        return outcomes.wind_down(drain, replace(seen, event=merge.end(event, how, now)))
    verdict = rules.judge(event, policy, now)
    if why := _dismissal(drain, seen, verdict):
        return outcomes.dismiss(drain, seen, why)
    idle = _idle(drain, seen)
    if verdict.action == "wait" and verdict.look_again:
        wait = Wait(verdict.message, min(verdict.look_again, idle), DrainPhase.WAITING, "waiting")
        return Decision(drain, event, wait)
    if policy.mode == "observe":
        return outcomes.observed(drain, seen)
    if node is None and not drain.evictions and now >= rules.deadline(event):
        gone = replace(seen, event=merge.end(event, "gone", now), vm_gone=True)
        return outcomes.wind_down(drain, gone)
    if node and drain.outcome != Outcome.DRAINED and not drain.stopped:
        return Decision(drain, event, Evict(node))
    wait = Wait(rules.awaited(drain), idle, DrainPhase.AWAITING_EVENT_END)
    return Decision(_noting_overstay(drain, seen), event, wait)


def paused(drain: Drain, pauses: Iterable[Pause], seen: Observation) -> Verdict | None:
    for pause in pauses:
        if pause.drains and pause.covers(drain.cluster_id, drain.pool, drain.node, seen.now):
            text = f"Drains are paused until {moment(pause.until)} ({plain(pause.reason)})."
            return Verdict("hold", Hold.PAUSED, f"{text} `nodemend status` shows the pause.")
    return None


def needs_a_place(drain: Drain) -> bool:
    """Under drain.max_optional."""
    return drain.event_type not in rules.FORCED_EVENTS and not drain.admitted


def capped(
    drain: Drain,
    others: Collection[Drain],
    pool_size: int,
    seen: Observation,
    unread: Collection[MachineId] = (),
) -> Verdict | None:
    if not rules.is_full(drain, others, pool_size, seen.rules, unread):
        return None
    text = "As many nodes of its pool as drain.max_optional allows are drained already."
    soon = rules.is_next_in_line(drain, others, pool_size, seen.rules)
    return Verdict("hold", Hold.MAX_OPTIONAL, text, look_again=None if soon else _idle(drain, seen))


def held_or_admitted(
    drain: Drain, move: Evict, hold: Verdict | None, seen: Observation
) -> Decision:
    after = replace(drain, hold=Hold(hold.reason) if hold else None)
    soon = seen.now + rules.pace(seen.event, seen.rules, seen.now)
    if hold:
        if hold.reason != drain.hold:
            after = replace(after, hold_message=hold.message)
            advice = f"To drain it yourself: `kubectl drain {drain.node} --ignore-daemonsets`."
            after = after.noted(seen.now, Reason.DRAIN_HELD, hold.message, "warning", advice)
        wait = Wait(hold.message, hold.look_again or soon, DrainPhase.ON_HOLD)
        return Decision(_noting_overstay(after, seen), seen.event, wait)
    if needs_a_place(drain):
        after = replace(after, admitted=seen.now)
    if rules.has_rebooted(drain, move.node):  # what a reboot took away, we did not drain
        wait = Wait("The node has rebooted.", soon, DrainPhase.AWAITING_EVENT_END)
        return Decision(_noting_overstay(after, seen), seen.event, wait)
    return Decision(after, seen.event, move)


def after_evicting(before: Drain, drain: Drain, seen: Observation) -> Decision:
    assert drain.evictions
    event, policy, now = seen.event, seen.rules, seen.now
    summary = rules.summary(drain.evictions)
    # No result before ARM has been asked whether the VM is still there.
    unsure = not (before.evictions or drain.vm_id) and rules.is_late(event, drain.evictions.began)
    leaving = drain.evictions.left and now < rules.result_time(event, drain.evictions, policy)
    if not (unsure or leaving):
        drain = outcomes.with_result(drain, now)
    if drain.outcome == Outcome.DRAINED:
        wait = Wait(summary, _idle(drain, seen), DrainPhase.AWAITING_EVENT_END)
    elif drain.until and drain.evictions and drain.outcome and drain.evictions.emptied:
        wait = Wait(summary, _idle(drain, seen), DrainPhase.EVICTING)  # only spared pods are left
    else:
        wait = Wait("Pods are leaving.", now + rules.pace(event, policy, now), DrainPhase.EVICTING)
    return Decision(_noting_overstay(drain, seen), event, wait)


def after_failure(drain: Drain, seen: Observation, error: str) -> Decision:
    """For a check that could not read the node, or change it."""
    event, policy, now = seen.event, seen.rules, seen.now
    if drain.cancelled and (
        not drain.evictions or now - drain.cancelled.at >= policy.drain.overstay_after
    ):
        return outcomes.call_off(drain, seen)
    if (ended := event.ended or drain.until) and now - ended >= policy.drain.overstay_after:
        return outcomes.give_up(drain, seen)
    if now < rules.start_time(event, policy):
        return Decision(
            drain, event, Wait(error, now + policy.drain.idle_check_every, None, "waiting")
        )
    if not drain.outcome and not drain.has_noted(Reason.DRAIN_FAILING):
        drain = drain.noted(now, Reason.DRAIN_FAILING, error, "critical", "Run `nodemend doctor`.")
    late = drain.evictions and now >= rules.result_time(event, drain.evictions, policy)
    if late and not drain.outcome:
        drain = outcomes.with_result(drain, now)
    return Decision(
        drain, event, Wait(error, now + rules.pace(event, policy, now), None, "failing")
    )


def _idle(drain: Drain, seen: Observation) -> datetime:
    usual = seen.now + seen.rules.drain.idle_check_every
    return min(usual, drain.until or usual)


def _dismissal(drain: Drain, seen: Observation, verdict: Verdict) -> str | None:
    if seen.node and was_uncordoned(drain, seen.node):
        return "Somebody uncordoned the node" + (
            "." if drain.until else ", so it is left alone for this event."
        )
    if verdict.action == "none":
        return f"The policy no longer drains for a {drain.event_type}."
    if drain.evictions and seen.rules.mode == "observe":
        return "The mode is now observe."
    return None if drain.evictions else drain.stopped


def _noting_overstay(drain: Drain, seen: Observation) -> Drain:
    late = seen.now - max(rules.deadline(seen.event), drain.opened)
    if (
        drain.until
        or late < seen.rules.drain.overstay_after
        or drain.has_noted(Reason.EVENT_OVERDUE)
    ):
        return drain
    message = f"It is {span(late)} past its time, and nothing says that it is over."
    advice = f"If it is, `kubectl uncordon {drain.node}` ends the drain."
    return drain.noted(seen.now, Reason.EVENT_OVERDUE, message, "warning", advice)
