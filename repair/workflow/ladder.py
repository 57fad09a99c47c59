"""Decides what a running repair does next: wait, try a step, or end. It is pure.

Start at `next_move`. The guards are asked afterwards, in clearance.py.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from repair.guards import checks
from repair.health import monitoring_gaps, node_health
from repair.repair_moves import (
    FRESH,
    CheckAgain,
    End,
    RepairMove,
    Try,
    hand_over,
    steps_for,
)
from repair.workflow import event_approval, power_fence
from shared.model import irreversible, pools
from shared.model.arm_objects import Cluster, Pool, pool_of
from shared.model.cluster_rows import MonitoringGap
from shared.model.incidents import Repair
from shared.model.kube_objects import Node
from shared.model.node_history import VmStatus
from shared.model.pools import VmTraits
from shared.model.reasons import Hold, Outcome
from shared.model.steps import STEPS, Step
from shared.model.stored_attempts import Attempt
from shared.model.text import listing, plain
from shared.model.times import moment, span
from shared.nodes import bad_conditions
from shared.nodes.eviction_rules import was_uncordoned
from shared.policy.schema import Rules


@dataclass(frozen=True, slots=True, kw_only=True)
class RepairObservation:
    """Holds one fresh read of the node and the VM that are being repaired."""

    now: datetime
    vm_status: VmStatus
    #: None if the VM has no Node, or if the read failed.
    node: Node | None
    #: When the read began; a slow answer is as old as that.
    asked: datetime | None = None
    node_error: str | None = None
    #: These are read only if the next move needs them.
    cluster: Cluster | None = None
    #: The pool's Ready nodes that are younger than our replace.
    new_nodes: tuple[str, ...] = ()
    gaps: tuple[MonitoringGap, ...] = ()
    #: When ARM allows the next poll of the operation, if it said.
    poll_at: datetime | None = None

    def is_fresh(self, now: datetime) -> bool:
        """Says whether the read is still recent enough to act on."""
        return now - (self.asked or self.now) <= FRESH


def deadline(repair: Repair, rules: Rules, now: datetime) -> datetime:
    """Returns the time after which no attempt starts. Time on hold postpones it."""
    return repair.opened + rules.repair.time_limit + time_held(repair, now)


def time_held(repair: Repair, now: datetime) -> timedelta:
    """Returns how long the repair has been on hold in all, the present hold included."""
    return repair.held_for + (now - repair.held_since if repair.held_since else timedelta())


def next_deadline(repair: Repair, rules: Rules, now: datetime) -> datetime | None:
    """Returns when the repair's present wait runs out, if nothing changes before then."""
    last, limits, ends = repair.last, rules.repair, []
    if repair.hold:
        ends.append(now + rules.guards.max_hold - time_held(repair, now))
        if repair.hold == Hold.AWAITING_APPROVAL and repair.approval:
            ends.append(repair.approval.asked + rules.guards.approval.timeout)
    elif last and last.in_progress:
        ends.append(last.at + limits.operation_timeout)
        if event_approval.is_expected(repair, rules, now):  # routine checks begin up to 10 s late
            ends += [last.at + timedelta(seconds=after) for after in (2, 6)]
    elif repair.well_since:
        ends.append(repair.well_since + _must_stay_well_for(repair, rules))
        ends += filter(None, [power_fence.cordoned_until(repair, rules)])
    elif last and last.retry_at:
        ends.append(last.retry_at)
    elif last and last.finished:
        within = limits.replace_within if last.deleted_vm else limits.recover_within
        ends.append(last.finished + within)
    return min((end for end in ends if end > now), default=None)


def _must_stay_well_for(repair: Repair, rules: Rules) -> timedelta:
    flapping = repair.fault.kind == "flapping"
    return rules.health.flapping.ready_for if flapping else rules.repair.ready_for


def must_drain(repair: Repair, node: Node, rules: Rules, now: datetime) -> bool:
    """Says whether the node may still serve pods, so that it is drained before a step.

    A node that has left Ready counts as serving until it has been down for health.repair_after.
    """
    down_for = now - (node_health.changed_at(node, "Ready") or now)
    serving = node.ready or down_for < rules.health.repair_after
    return repair.fault.kind in ("condition", "flapping", "requested") and serving


def last_reboot(repair: Repair, node: Node) -> Attempt | None:
    """Returns our last attempt before the node's present boot. Only a new boot shows an effect."""
    made = (each for each in reversed(repair.tried) if each.state != "denied")
    return next((each for each in made if each.boot_id != node.boot_id), None)


def azure_rebooted_after(attempt: Attempt, event_ended: datetime | None) -> bool:
    """Says whether Azure rebooted the VM after our attempt, which then gets no credit."""
    return bool(attempt.finished and event_ended and event_ended > attempt.finished + checks.SKEW)


def next_move(repair: Repair, seen: RepairObservation, rules: Rules) -> RepairMove:
    """Returns the repair's next move. The first rule that has an answer decides."""
    move = _first_answer(repair, seen, rules)
    if isinstance(move, End):
        return power_fence.with_warning(move, repair, seen.vm_status, seen.node)
    return move


def _first_answer(repair: Repair, seen: RepairObservation, rules: Rules) -> RepairMove:
    move = _after_operation(repair, seen, rules)
    if not move and (
        start := power_fence.next_move(repair, seen.vm_status, seen.node, rules, seen.now)
    ):
        return start
    if repair.cancelled:
        return _cancellation(repair, move, seen, rules)
    return (
        move
        or _ending(repair, seen, rules)
        or _recovery(repair, seen, rules)
        or _interruption(repair, seen, rules)
        or _wait_after_attempt(repair, seen, rules)
        or _next_attempt(repair, seen, rules)
    )


def _after_operation(
    repair: Repair, seen: RepairObservation, rules: Rules
) -> CheckAgain | End | None:
    """Waits for an operation that is in progress, or for the node that replaces a deleted VM."""
    last = repair.last
    if last and last.in_progress:
        if seen.now - last.at >= rules.repair.operation_timeout:
            limit = span(rules.repair.operation_timeout)
            return hand_over(
                f"Azure has not finished the {last.action} in {limit} (repair.operation_timeout)."
            )
        every = poll_pace(repair, rules, seen.now)
        return CheckAgain(f"Waiting for the {last.action} to end.", every=every)
    if last and last.deleted_vm:
        return _await_capacity(last, pool_of(seen.cluster, repair.pool), seen, rules)
    return None


def poll_pace(repair: Repair, rules: Rules, now: datetime) -> timedelta:
    """Returns the time between two polls, which is short while anything waits for us.

    For one operation ARM allows a burst of 45 polls, and then one every 4 s. A plain VM is read
    with each poll, which ARM allows every 5 s.
    """
    attempt = repair.attempts[-1]
    is_first = not any(each.state == "succeeded" for each in repair.attempts)
    is_proof = repair.fault.is_awaited and attempt.half != "start" and is_first
    if not (is_proof or event_approval.is_expected(repair, rules, now)):
        return rules.repair.check_every
    is_burst = attempt.half == "power-off" and now - attempt.at < timedelta(minutes=2)
    seconds = (2 if is_burst else 4) if repair.machine.scale_set else 5
    return min(rules.repair.check_every, timedelta(seconds=seconds))


def _cancellation(
    repair: Repair, sent_already: CheckAgain | End | None, seen: RepairObservation, rules: Rules
) -> CheckAgain | End:
    """Ends a cancelled repair, once nothing that it began is left unfinished.

    An operation that ARM has accepted cannot be cancelled, and a pool that has lost a VM must still
    get another.
    """
    assert repair.cancelled
    last, saved = repair.last, repair.operator_marks
    if isinstance(sent_already, CheckAgain):
        return sent_already
    if sent_already and last and last.deleted_vm and sent_already.outcome == Outcome.HANDED_OVER:
        return sent_already
    in_time = seen.now < repair.cancelled.at + rules.repair.operation_timeout
    if seen.node_error and repair.evictions and in_time:
        return CheckAgain(f"Waiting to uncordon the node. {seen.node_error}")
    marked = saved and (saved.cordon or saved.keep_disk)
    wiped = last and last.state == "succeeded" and last.spec.wipes_disk and not last.deleted_vm
    if (
        marked
        and wiped
        and not (seen.node and seen.node.ready)
        and _wait_after_attempt(repair, seen, rules)
    ):
        return CheckAgain("Waiting for the new Node, to restore its cordon or keep-disk mark.")
    return End(Outcome.CANCELLED, irreversible.cancellation(repair))


def _ending(repair: Repair, seen: RepairObservation, rules: Rules) -> End | None:
    """Ends the repair if the VM is gone, or if ARM refused the last attempt with a 403."""
    vm, gone = seen.vm_status.vm, seen.vm_status.is_gone(repair.vm_id)
    if seen.vm_status.preempted and (gone or (vm and vm.stopped)):
        return End(Outcome.EVICTED, "Azure has evicted the spot VM.")
    if gone:
        return End(Outcome.GONE, "The VM is gone.")
    if repair.last and repair.last.state == "denied" and not repair.last.half:
        return hand_over(repair.last.error)
    return None


def _recovery(repair: Repair, seen: RepairObservation, rules: Rules) -> End | CheckAgain | None:
    """Ends the repair once the node has stayed healthy long enough, and names what cured it."""
    if not (repair.well_since and seen.node):
        return None
    needed = _must_stay_well_for(repair, rules)
    if seen.now < repair.well_since + needed:
        # A node that fails only between checks gets no attempt, so its time limit is applied here.
        ends = (deadline(repair, rules, seen.now), repair.last.finished if repair.last else None)
        if repair.well_since > max(filter(None, ends)) + rules.repair.recover_within:
            return hand_over(
                f"The node keeps failing again, and has never stayed healthy for {span(needed)}."
            )
        return CheckAgain(f"The node is healthy. It must stay so for {span(needed)}.")
    if (until := power_fence.cordoned_until(repair, rules)) and seen.now < until:
        return CheckAgain(f"The node is healthy. It stays cordoned until {moment(until)}.")
    if repair.fault.kind == "requested" and (bad := bad_conditions.shown(seen.node, rules.health)):
        message = f"The node has rebooted and is Ready, but still has {listing(sorted(bad))}."
        advice = "Ask for a harsher step with `--step`, or have AKS delete the machine."
        return End(Outcome.RECOVERED, message, advice=advice)
    if ours := last_reboot(repair, seen.node):
        if azure_rebooted_after(ours, seen.vm_status.event_ended):
            return End(
                Outcome.RECOVERED,
                f"The node recovered after Azure rebooted it, not after our {ours.step}.",
            )
        return End(Outcome.RECOVERED, f"The node recovered after a {ours.step}.", ours.step)
    if repair.fault.kind == "requested":
        return End(Outcome.RECOVERED, "The node has rebooted, though nodemend did not reboot it.")
    return End(Outcome.RECOVERED, "The node recovered by itself, with no reboot.")


def _interruption(repair: Repair, seen: RepairObservation, rules: Rules) -> End | None:
    """Ends the repair if a person, the policy or too long a hold has stopped it."""
    if repair.stopped:
        return hand_over(repair.stopped)
    if rules.mode == "observe":
        return End(Outcome.STOPPED, "The mode is now observe, so the repair has stopped.")
    if seen.node and (
        exempt := checks.exemption(seen.node, rules, powered_off=repair.has_powered_off)
    ):
        return End(Outcome.EXEMPT, f"The node is now exempt. {exempt.message}")
    if (request := repair.approval) and request.answer == "denied":
        return hand_over(f"The {request.step} was denied by {plain(request.by, 100)}.")
    if seen.vm_status.forbidden:
        return hand_over(str(seen.vm_status.error))
    if time_held(repair, seen.now) >= rules.guards.max_hold:
        held = f"has been on hold for {span(rules.guards.max_hold)} (guards.max_hold)"
        last = f" Its last hold: {repair.hold}." if repair.hold else ""
        return hand_over(f"The repair {held}.{last}")
    return None


def _wait_after_attempt(repair: Repair, seen: RepairObservation, rules: Rules) -> CheckAgain | None:
    """Gives the node time to recover from a step, or waits to repeat a failed attempt."""
    last = repair.last
    if last and last.state == "succeeded" and last.finished:
        until = last.finished + rules.repair.recover_within
        if seen.now < until:
            return CheckAgain(f"Waiting for the node to recover from the {last.step}.")
    if last and last.retry_at and seen.now < last.retry_at:
        # A timer for all of ARM's Retry-After: a check in between would call ARM again.
        until_then = last.retry_at if last.state == "put_off" else None
        return CheckAgain(f"Waiting to attempt the {last.action} again.", until_then)
    return None


def _next_attempt(repair: Repair, seen: RepairObservation, rules: Rules) -> RepairMove:
    """Returns the step to try now, or the reason why none can be tried."""
    if problem := seen.node_error or seen.vm_status.error:
        message = f"A guard cannot be checked. {problem}"
        return checks.hold(Hold.UNREADABLE, message, seen.vm_status.retry_at)
    if (until := _gap_hold_until(repair, seen, rules)) and seen.now < until:
        return checks.awaiting_reports(until)
    if seen.node is None:
        if not repair.tried:
            return End(Outcome.GONE, "The Node was deleted.")
        return hand_over("Its Node was deleted, and the VM has not registered a new one.")
    if was_uncordoned(repair, seen.node):
        return hand_over("Somebody uncordoned the node, which was drained for this repair.")
    assert seen.vm_status.vm
    move = _next_step(repair, steps_for(rules, repair.fault, seen.node, seen.vm_status.vm), rules)
    traits = VmTraits.of(seen.node, seen.vm_status.vm)
    if isinstance(move, End):
        return hand_over(" ".join((move.message, *traits.why_left_out(rules.repair.ladder))))
    if STEPS[move.step].wipes_disk and repair.fault.wipe_due and seen.now < repair.fault.wipe_due:
        return CheckAgain(
            f"The restart came early, for failover. The {move.step} waits for health.repair_after."
        )
    if restraint := _not_harsher_than_asked(repair, move.step, seen.node, rules, seen.now):
        return restraint
    unseen = monitoring_gaps.seen_for(repair.opened, rules.repair.time_limit, seen.gaps)
    if seen.now >= max(deadline(repair, rules, seen.now), unseen):
        return hand_over(
            f"The repair has run out of time after {span(rules.repair.time_limit)} "
            "(repair.time_limit)."
        )
    if not pools.under_lockdown([move.step], seen.cluster):
        return hand_over(traits.why_locked())
    is_fence = move.step == "restart" and power_fence.instead_of_restart(
        repair, seen.node, seen.vm_status.vm, rules
    )
    return power_fence.POWER_OFF if is_fence else move


def _not_harsher_than_asked(
    repair: Repair, step: Step, node: Node, rules: Rules, now: datetime
) -> CheckAgain | End | None:
    """Keeps a requested repair from going beyond the step that was asked for.

    Later steps are tried only if the node stays down as long as any other that is repaired.
    """
    asked = repair.fault.first_step
    if not (repair.requested and asked) or step == asked:
        return None
    if node.ready and repair.fault.kind == "requested":
        return hand_over(
            f"The {asked} did not reboot the node. It is Ready, so nothing harsher is tried."
        )
    down_since = node_health.changed_at(node, "Ready")
    lately = not node.ready and down_since and now - down_since < rules.health.repair_after
    if lately and now < deadline(repair, rules, now):  # a new Node restarts that wait
        return CheckAgain(
            f"Only the {asked} was asked for; the {step} waits for health.repair_after."
        )
    return None


def _gap_hold_until(repair: Repair, seen: RepairObservation, rules: Rules) -> datetime | None:
    """Returns the time until which a monitoring gap holds the next attempt, if there was one.

    A gap does not count towards the node's time to recover, and its kubelet needs time to report.
    """
    until = monitoring_gaps.reports_due(seen.gaps, rules.health)
    last = repair.tried[-1] if repair.tried else None
    if until and last and last.finished and (last.state == "succeeded" or last.spec.wipes_disk):
        return max(
            until, monitoring_gaps.seen_for(last.finished, rules.repair.recover_within, seen.gaps)
        )
    return until


def _next_step(repair: Repair, ladder: tuple[Step, ...], rules: Rules) -> Try | End:
    """Returns the first step that has attempts left, or hands the node to a person."""
    for step in ladder:
        attempts = [attempt for attempt in repair.tried if attempt.step == step]
        if any(attempt.state == "succeeded" for attempt in attempts):
            continue
        attempts = [attempt for attempt in attempts if not attempt.half]  # a restart comes next
        lost = [attempt for attempt in attempts if attempt.state == "lost"]
        if STEPS[step].wipes_disk and any(attempt.vm_operation_seen for attempt in lost):
            return hand_over(f"The {step} may have been carried out, so it is not sent again.")
        if len(attempts) < rules.repair.attempts:
            return Try(step)
        if lost:
            return hand_over(
                f"It is not known whether ARM got the {step}, so nothing harsher is tried."
            )
    tried = list(dict.fromkeys(attempt.step for attempt in repair.tried))
    last = repair.last
    cause = f" {last}." if last and last.spec.deletes_vm and last.error else ""
    return hand_over(
        f"No step cured the node. Tried: {listing(tried) or 'no step applies'}.{cause}"
    )


def _await_capacity(
    attempt: Attempt, pool: Pool | None, seen: RepairObservation, rules: Rules
) -> CheckAgain | End:
    """Waits for the pool to get a new node after a replace, for up to repair.replace_within."""
    # A neighbour that registers again after a reimage is a new Node too, but no new capacity.
    if seen.new_nodes and attempt.refilled:
        return End(
            Outcome.REPLACED, f"The machine was replaced by {seen.new_nodes[0]}.", attempt.step
        )
    assert attempt.finished
    if seen.now < attempt.finished + rules.repair.replace_within:
        return CheckAgain("Waiting for the pool to get a new node.")
    limit = f"{span(rules.repair.replace_within)} (repair.replace_within)"
    cause = (
        attempt.error
        or (pool.error if pool and pool.failed else "")
        or "Check the pool's size, its autoscaler and the subscription's quota."
    )
    return hand_over(f"The machine is deleted, but its pool got no new node in {limit}. {cause}")
