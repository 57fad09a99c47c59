"""Decides whether to approve the event that our own restart or redeploy has raised. It is pure.

Azure holds such a step until its scheduled event is approved, or its notice has run out. An
approval starts the event on every VM that it names, so any doubt about the event rules one out.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from repair.guards import checks
from shared.model.copying import replace
from shared.model.errors import Throttled, Unavailable
from shared.model.incidents import Repair
from shared.model.kube_objects import Node
from shared.model.notices import condition_notices
from shared.model.reasons import Reason
from shared.model.scheduled_events import VmEvent, VmEvents
from shared.model.steps import STEPS, Step
from shared.model.stored_attempts import Attempt
from shared.model.times import moment, span
from shared.nodes.eviction_rules import was_uncordoned
from shared.policy.schema import Rules

#: A step that has run for this long is taken to be held, unless its event is known to have begun.
_LOOKS_HELD = timedelta(minutes=2)
#: Azure raises a call's event within this time.
_RAISED_WITHIN = timedelta(minutes=1)
_OFF = "nodemend does not approve it, since repair.approve_own_events is off."
_GRANT = "Run `azd env set NODEMEND_ALLOW_APPROVE_EVENTS true`, then `azd provision`."


def held_attempt(repair: Repair) -> Attempt | None:
    """Returns the attempt that ARM has accepted and Azure may be holding, if there is one."""
    last = repair.last
    is_open = last and last.state == "running" and not last.approved
    return last if last and is_open and last.spec.may_be_approved else None


def is_expected(repair: Repair, rules: Rules, now: datetime) -> bool:
    """Says whether the notice of an event that we are to approve should be about to come."""
    attempt = held_attempt(repair)
    return bool(rules.repair.approve_own_events and attempt and now - attempt.at < _LOOKS_HELD)


def own_event(attempt: Attempt, known: VmEvents) -> VmEvent | None:
    """Returns the scheduled event that this attempt has raised, if it has been announced."""
    due = attempt.at + attempt.spec.held_for

    def fits(event: VmEvent) -> bool:
        # An event that falls due at another time was raised by another call.
        is_on_time = (
            event.not_before and -2 * checks.SKEW <= event.not_before - due <= _RAISED_WITHIN
        )
        is_current = event.ours and not event.ended and event.type == attempt.spec.raises
        return is_current and bool(event.status != "scheduled" or is_on_time)

    fitting = list(filter(fits, known.events))
    return fitting[0] if len(fitting) == 1 else None


def why_not(
    repair: Repair,
    event: VmEvent | None,
    node: Node | None,
    pool: Sequence[Node],
    rules: Rules,
    *,
    is_paused: bool,
) -> str | None:
    """Says why the event is not approved now, or returns None if it is to be approved."""
    assert repair.last
    if not rules.repair.approve_own_events:
        return _OFF
    if repair.last.approval_error:
        return f"Its approval was refused. {repair.last.approval_error}"
    if not (event and event.event_id):
        return "Its id is not known. For a node that is down, only Event Grid can tell it."
    if event.user_event_id != event.event_id or _is_on_another_node(event, repair, pool):
        return "It is not certain that a user raised the event, and for this VM alone."
    if repair.cancelled or repair.stopped or is_paused or rules.mode == "observe":
        return "The repair was paused or stopped meanwhile, so nodemend does not hurry it."
    if node is None or checks.exemption(node, rules, powered_off=repair.has_powered_off):
        return "The node cannot be read, or is now exempt."
    if not (_is_down(repair, repair.last, node) or _is_drained(repair, repair.last, node)):
        return "The node is up, and is not drained yet."
    return None


def _is_on_another_node(event: VmEvent, repair: Repair, pool: Sequence[Node]) -> bool:
    """Says whether another node shows the event too. A condition does not list an event's VMs."""
    others = (node for node in pool if node.name != repair.node)
    shown = (notice for node in others for notice in condition_notices(node, event.announced))
    return any(notice.event_id == event.event_id for notice in shown)


def _is_down(repair: Repair, attempt: Attempt, node: Node) -> bool:
    is_silent = repair.fault.kind == "silent" and node.lease_renewed == attempt.heartbeat
    return is_silent or not node.ready


def _is_drained(repair: Repair, attempt: Attempt, node: Node) -> bool:
    """Says whether a drain has moved all the pods that it is going to move."""
    progress = repair.evictions
    if not (progress and progress.pods_listed and node.unschedulable) or was_uncordoned(
        repair, node
    ):
        return False
    return progress.began <= attempt.at or all(pod.reason == "spared" for pod in progress.left)


def approved(repair: Repair, event: VmEvent, now: datetime) -> Repair:
    """Records that the event has been approved."""
    assert repair.last
    message = f"Approved the event {event.event_id}, so that the {repair.last.step} starts now."
    repair = repair.with_last(replace(repair.last, approved=now))
    return repair.noted(now, Reason.EVENT_APPROVED, message)


def refused(repair: Repair, error: str, now: datetime) -> Repair:
    """Records that ARM has refused the approval, and alerts. It is not sent again."""
    assert repair.last
    attempt = replace(repair.last, approval_error=error, hold_told=True)
    message = f"{_held_until(attempt)} Its approval was refused. {error}"
    return repair.with_last(attempt).noted(now, Reason.STEP_HELD, message, "warning", _GRANT)


def put_off(repair: Repair, error: Unavailable, now: datetime) -> Repair:
    """Records an approval that may work later. The waits double, and are at least what ARM asks."""
    assert repair.last
    asked = error.retry_after if isinstance(error, Throttled) else None
    again = now + max(asked or timedelta(), now - repair.last.at)
    repair = repair.with_last(replace(repair.last, approval_retry_at=again))
    return explained(repair, str(error), now)


def explained(repair: Repair, why: str, now: datetime) -> Repair:
    """Says once why a step that looks held waits.

    That is an alert if a workload is down, unless the repair's first card has foretold the hold.
    """
    attempt = repair.last
    if not attempt or attempt.hold_told or now - attempt.at < _LOOKS_HELD:
        return repair
    is_news = why != _OFF and any(each.is_down for each in repair.downtimes)
    advice = "Run `nodemend doctor`. The step goes on by itself at that time."
    return repair.with_last(replace(attempt, hold_told=True)).noted(
        now,
        Reason.STEP_HELD,
        f"{_held_until(attempt)} {why}",
        "warning" if is_news else None,
        advice if is_news else "",
    )


def _held_until(attempt: Attempt) -> str:
    until = moment(attempt.at + attempt.spec.held_for)
    return f"Azure holds the {attempt.step} until {until}, unless its scheduled event is approved."


def forecast(step: Step, rules: Rules) -> str:
    """Returns the sentence that warns of Azure's hold when a repair starts, if one is to come."""
    spec = STEPS[step]
    if rules.repair.approve_own_events or not spec.may_be_approved:
        return ""
    held = f"Azure may hold the {step} for {span(spec.held_for)}"
    return f" {held}, since repair.approve_own_events is off."
