"""Decides whether a dead node is restarted early, to prove sooner that its pods are off.

It is pure.
"""

from repair.failover.failover_plan import FailoverAction, FailoverReason, PodPlan
from repair.failover.failover_rules import DeadNode
from repair.repair_moves import (
    steps_for,
)
from shared.model.copying import replace
from shared.model.node_history import Fault, VmStatus
from shared.model.steps import STEPS
from shared.policy.schema import Rules
from shared.workloads import copies
from shared.workloads.storage import Loss


def brought_forward(fault: Fault, dead: DeadNode, status: VmStatus | None, rules: Rules) -> Fault:
    """Makes the node's repair due with its failover, if its first step wipes nothing."""
    first = next(iter(steps_for(rules, fault, dead.node, None)), None)
    if first is None or STEPS[first].wipes_disk or dead.due >= fault.due:
        return fault
    if not would_help(dead) or objection(dead, status):
        return fault
    return replace(fault, due=dead.due, wipe_due=fault.due)


def would_help(dead: DeadNode) -> bool:
    """Says whether a workload waits for a pod of the node, so that a restart would unblock it."""
    return any(
        action.why is FailoverReason.AWAITED
        or (action.why is Loss.EMPTY_DIR and copies.waits_for_old_pod(action.pod, dead.known))
        for action in dead.plan
    )


def objection(dead: DeadNode, status: VmStatus | None) -> str | None:
    """Says what the restart would harm, if the node is only cut off and its pods still run."""
    if status and status.vm and status.vm.agent_ready is False:
        return None  # the VM itself does not respond, so no pod of it is at work
    if not any(action.why is FailoverReason.AWAITED for action in dead.plan):
        return "its VM responds, and no pod could leave it yet"
    return next(filter(None, (_harm(action, dead) for action in dead.plan)), None)


def _harm(action: PodPlan, dead: DeadNode) -> str | None:
    """Says what a restart would cost this pod if it still runs, or returns None if nothing."""
    pod = action.pod
    if action.do is FailoverAction.REPLACE or pod.terminating:
        return None
    if pod.workload is None and pod.runs_to_end:
        return f"{pod.label} may still be running, and nothing would start it again"
    if pod.is_protected(dead.due):
        return f"{pod.label} may still be running, and it has {pod.protected_by}"
    for budget in dead.known.budgets.get(pod.uid, ()):
        if budget.healthy - budget.ready_among([dead.node.name]) < budget.desired:
            return f"{pod.label} may still be running, and the budget {budget.name} cannot spare it"
    return None
