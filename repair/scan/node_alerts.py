"""Keeps the set of one node's problems, and finds those that are not holds. It is pure.

A node's problems only add up, so that a hold that comes and goes is alerted on once. They all end
together when the node is healthy again (`node_health.observe`).
"""

from datetime import datetime

from repair.health.node_health import STALE_TAINT
from repair.scan.scan_facts import Facts
from repair.workflow import power_fence
from shared.model.alert_rows import Alert, cluster_alert
from shared.model.copying import replace
from shared.model.ids import ClusterId, digest
from shared.model.incidents import Repair
from shared.model.kube_objects import REMEDIATOR_TAINT
from shared.model.node_history import NodeHistory
from shared.model.problems import CurrentProblems, Problem, ProblemKind, fire
from shared.model.reasons import Finding, Hold
from shared.model.times import moment
from shared.policy.schema import Rules

#: These holds wait for somebody else, with no limit. A marker that was left behind looks the same.
_OPEN_ENDED = (
    Hold.EXEMPT_TAINT,
    Hold.UPGRADING,
    Hold.QUARANTINED,
    Hold.OTHER_ACTOR,
    Hold.NODE_DELETING,
    Hold.CLUSTER_BUSY,
)


def update(history: NodeHistory, current: CurrentProblems) -> tuple[NodeHistory, list[Alert]]:
    """Returns the history with these problems added, and the alerts of those that are new."""
    alerted = tuple(sorted({each.key for each in (*history.problems, *current)}))
    return replace(history, alerted=alerted), fire(history.problems, current)


def problem(kind: ProblemKind, reason: str, history: NodeHistory) -> Problem:
    """Returns a problem of the node. The same reason for another bad condition is a new problem."""
    condition = history.fault.condition if history.fault else None
    return Problem(kind, ":".join(filter(None, (reason, condition))))


def about(history: NodeHistory, alert: Alert) -> Alert:
    """Returns the alert with the node's name, pool and machine."""
    return replace(
        alert,
        id=digest(alert.id + history.name),
        node=history.name,
        pool=history.pool,
        machine=history.provider_id.removeprefix("azure://"),
    )


def reminders(
    history: NodeHistory, cluster: ClusterId, rules: Rules, now: datetime
) -> CurrentProblems:
    """Returns the problem of a hold that has lasted too long, or of a taint that AKS has left."""
    fault, verdict, taint = history.fault, history.verdict, history.symptoms.get(STALE_TAINT)
    # Each drop makes a flapping node due anew, so its time never adds up.
    overdue = fault and (fault.kind == "flapping" or now - fault.due >= rules.guards.max_hold)
    if overdue and verdict and verdict.reason in _OPEN_ENDED:
        title = "Node has long been left broken"
        advice = "Check that the work it waits for is still running. If not, remove the marker."
        alert = cluster_alert(
            cluster, now, "warning", verdict.reason, title, verdict.message, advice
        )
        return {problem(ProblemKind.LONG_HOLD, verdict.reason, history): about(history, alert)}
    if taint and now - taint.since >= rules.drain.stale_taint_after:
        text = (
            f"The node is Ready and has no scheduled event, but has had AKS's taint "
            f"{REMEDIATOR_TAINT} since {moment(taint.since)}. nodemend did not set it, and "
            "will not remove it."
        )
        command = f"kubectl taint node {history.name} {REMEDIATOR_TAINT}-"
        advice = f"If nothing needs the taint, remove it: `{command}`"
        alert = cluster_alert(
            cluster, now, "warning", STALE_TAINT, "AKS's taint is still there", text, advice
        )
        return {problem(ProblemKind.STALE_TAINT, "", history): about(history, alert)}
    return {}


def left_off(
    history: NodeHistory, repair: Repair | None, cluster: ClusterId, facts: Facts
) -> CurrentProblems:
    """Returns the problem of a VM that its repair has powered off, and is late to start.

    A scan finds this, since a run that is suspended or has lost its engine cannot say it.
    """
    limits = facts.rules(history.pool).repair
    off = repair.power_off if repair and history.vm and history.vm.stopped else None
    if not (repair and off) or facts.now - off.at < limits.detach_timeout + limits.recover_within:
        return {}
    text = f"nodemend powered the VM off at {moment(off.at)}, and {repair.id} has not started it."
    advice = f"{power_fence.how_to_start(repair.machine)} Then run `nodemend doctor`."
    alert = cluster_alert(
        cluster, facts.now, "critical", Finding.LEFT_OFF, "VM is still off", text, advice
    )
    return {Problem(ProblemKind.LEFT_OFF): about(history, alert)}
