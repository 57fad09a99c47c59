"""Records a pass of an external drain, alerts if it is stuck, and says when it has ended. Pure."""

from collections.abc import Sequence
from datetime import timedelta

from drain import drain_rules, event_matching, outcomes
from drain.external import drainers
from drain.external.assist_plan import ASSIST_IS_OFF, OBSERVING, RETRIES_WITHIN
from drain.moves import Close, Decision, DrainObservation, Pending
from shared.model.advice import Advice, NothingToDo
from shared.model.copying import replace
from shared.model.eviction_progress import BUDGET_REFUSALS, EvictionProgress, PodLeft
from shared.model.incidents import MAX_PODS, Drain
from shared.model.phases import DrainPhase, phase
from shared.model.reasons import Outcome, Reason
from shared.model.text import listing
from shared.model.times import span
from shared.nodes import pass_notes
from shared.nodes.actions import Do, Plan, pods_to
from shared.policy.schema import SECOND, Rules
from shared.workloads.budgets import OUR_PREFIX, Budget

#: Kubernetes dates a cordon within this time, by its own clock.
_TO_DATE = timedelta(seconds=5)
_MOST_WORKLOADS = 50


def is_over(drain: Drain, seen: DrainObservation) -> bool:
    """Says whether the mark that the drain began with is no longer on its node."""
    node = seen.node
    if not (node and drainers.is_leaving(node)):
        return True
    is_another_node = drain.evictions is not None and drain.evictions.node_uid != node.uid
    cordoned = None if drainers.is_tainted(node) else node.cordoned_at
    return is_another_node or bool(cordoned and cordoned > seen.event.announced + _TO_DATE)


def ended(drain: Drain, seen: DrainObservation, *, is_empty: bool, how: str = "") -> Decision:
    """Closes the drain. One that we assisted gets a card, unless its upgrade has one."""
    who = drain.drainer[0].upper() + drain.drainer[1:] if drain.drainer != "kubectl" else "kubectl"
    message = f"{who} has drained the node."
    if not is_empty:
        message = f"{who} has stopped before the node was empty: {how}."
    surged = listing(drain.surged, 10)
    message += f" Replacements were started first for {surged}." if surged else ""
    has_card = bool(surged) and drain.drainer != drainers.AKS.name
    closed = replace(
        drain, outcome=Outcome.DRAINED if is_empty else Outcome.ABANDONED, stuck_since=None
    )
    advice: Advice = NothingToDo(then="nodemend has not touched its cordon.")
    if not is_empty and seen.node and seen.node.unschedulable:
        advice = f"The node is still cordoned. Drain it again, or `kubectl uncordon {drain.node}`."
    closed = closed.noted(
        seen.now, Reason.EXTERNAL_DRAIN_ENDED, message, "info" if has_card else None, advice
    )
    return Decision(closed, event_matching.end(seen.event, "dismissed", seen.now), Close())


def called_off(drain: Drain, seen: DrainObservation) -> Decision | None:
    """Closes the drain if a person has cancelled it, or has terminated its run."""
    if drain.cancelled:
        return outcomes.cancel(drain, seen)
    if not drain.stopped:
        return None
    event = replace(seen.event, cancelled_by_person=True)
    return outcomes.dismiss(drain, replace(seen, event=event), drain.stopped)


def planned(drain: Drain, seen: DrainObservation, plan: Plan) -> Drain:
    """Returns the drain with a record of the plan. It is stored before any pod is released."""
    assert seen.node
    now, progress, releasing = seen.now, drain.evictions, pods_to(Do.RELEASE, plan)
    if progress is None:
        progress = EvictionProgress(
            began=now,
            node_uid=seen.node.uid,
            boot_id=seen.node.boot_id,
            pods=len(plan),
            advanced=drain_rules.deadline(seen.event),
        )
        drain = drain.noted(now, Reason.EXTERNAL_DRAIN_SEEN, drain.cause)
    if releasing:
        about_to = [plan[pod.uid].left() for pod in releasing]
        left = (
            *about_to,
            *(each for each in progress.left if each.uid not in {e.uid for e in about_to}),
        )
        progress = replace(progress, released=True, left=left[:MAX_PODS])
    return replace(drain, evictions=progress)


def passed(drain: Drain, seen: DrainObservation, plan: Plan, removed: Sequence[Budget]) -> Drain:
    """Records what the pass has done, and which pods are still on the node."""
    now, progress = seen.now, drain.progress
    released = pods_to(Do.RELEASE, plan)
    drain = pass_notes.replacements_started(drain, released, now)
    surged = {*drain.surged, *(pod.workload or "" for pod in released)}
    said = {each.uid: each.not_surged for each in progress.left}
    left = [action.left() for action in plan.values()]
    if new := [e for e in left if e.not_surged and e.not_surged != said.get(e.uid)]:
        words = listing([f"{each.pod} ({each.not_surged})" for each in new])
        drain = drain.noted(now, Reason.PODS_NOT_SURGED, f"Not surged: {words}.")
    if removed:
        words = listing([f"{each.namespace}/{each.name}" for each in removed])
        drain = drain.noted(now, Reason.BUDGETS_REMOVED, f"Removed our own budgets: {words}.")
    advanced = now if _is_moving(progress, plan, seen) else progress.advanced
    # The held pods come first, in case there are more pods than the row takes.
    left.sort(key=lambda each: not each.budgets)
    progress = replace(progress, left=tuple(left[:MAX_PODS]), advanced=advanced)
    held = [each.workload for each in left if each.budgets]
    named = tuple(dict.fromkeys((*held, *drain.workloads)))[:_MOST_WORKLOADS]
    drain = replace(drain, workloads=named, surged=tuple(sorted(surged))[:_MOST_WORKLOADS])
    return _alerting(replace(drain, evictions=progress), seen)


def next_move(drain: Drain, seen: DrainObservation, plan: Plan, *, in_haste: bool) -> Decision:
    """Closes the drain if the node is empty or the drainer has stopped, and otherwise waits.

    `in_haste` says that a budget of ours must go before the drainer's next retry.
    """
    now, every = seen.now, SECOND if in_haste else seen.rules.drain.check_every
    staying = [action for action in plan.values() if not action.pod.terminating]
    if not staying:
        return ended(drain, seen, is_empty=True)
    passed_over = [
        action.pod
        for action in staying
        if (left := action.left()).reason == "waiting" and left.retry_at and now >= left.retry_at
    ]
    if len(passed_over) == len(staying) or any(pod.orphaned for pod in passed_over):
        names = listing([pod.label for pod in passed_over])
        how = f"for {span(RETRIES_WITHIN)} it has not evicted {names}, which no budget holds"
        return ended(drain, seen, is_empty=False, how=how)
    waits_in = DrainPhase(phase(drain))
    if waits_in is DrainPhase.SURGING:
        return Decision(drain, seen.event, Pending("Pods are surging.", now + every, waits_in))
    until = now + (3 * every if drain.is_stuck else every)
    return Decision(drain, seen.event, Pending(f"Waiting for {drain.drainer}.", until, waits_in))


def _is_moving(progress: EvictionProgress, plan: Plan, seen: DrainObservation) -> bool:
    """Says whether a pod has left since the last pass, or a replacement may soon let one go."""
    staying = {uid for uid, action in plan.items() if not action.pod.terminating}
    if any(each.reason != "terminating" and each.uid not in staying for each in progress.left):
        return True
    starts = (
        action.pod.released.at if action.pod.released else seen.now
        for action in plan.values()
        if action.left().reason == "replacing"
    )
    return any(seen.now - start < 2 * seen.rules.drain.stuck_after for start in starts)


def _alerting(drain: Drain, seen: DrainObservation) -> Drain:
    """Sends the drain's one alert once the users' budgets have held it for drain.stuck_after."""
    progress = drain.progress
    held = [e for e in progress.left if any(not b.startswith(OUR_PREFIX) for b in e.budgets)]
    waited = seen.now - (progress.advanced or progress.began)
    is_stuck = bool(held) and (drain.is_stuck or waited >= seen.rules.drain.stuck_after)
    if not is_stuck:
        return replace(drain, stuck_since=None)
    lines = list(dict.fromkeys(map(_in_words, held)))
    message = f"No pod has left it for {span(waited)}. {' '.join(lines[:4])}"
    message += f" And {len(lines) - 4} more." if len(lines) > 4 else ""
    advice = " ".join(dict.fromkeys(_fix(each, seen.rules) for each in held))
    return replace(drain, stuck_since=drain.stuck_since or seen.now).noted_once(
        seen.now, Reason.EXTERNAL_DRAIN_STUCK, message, "warning", advice
    )


def _in_words(held: PodLeft) -> str:
    why = f" It is not surged: {held.not_surged.rstrip('.')}." if held.not_surged else ""
    return f"{held.workload} cannot leave, since {held.detail}.{why}"


def _fix(held: PodLeft, rules: Rules) -> str:
    """Returns what a person can do to let this pod go."""
    if held.reason == "several_budgets":
        return "Leave each pod with one budget."
    if held.not_surged in (ASSIST_IS_OFF, OBSERVING):
        settings = ["workloads.assist_drains: true"] * (not rules.workloads.assist_drains)
        settings += ["mode: enforce"] * (rules.mode == "observe")
        return (
            "Add a replica or ease the budget; or have nodemend start a replacement first, with "
            f"{' and '.join(settings)}."
        )
    if held.reason in BUDGET_REFUSALS and held.not_surged:
        return "Add a replica, ease the budget, or remove what keeps the pod from being surged."
    return "Find out why the budget's other pods are not Ready, or ease the budget."
