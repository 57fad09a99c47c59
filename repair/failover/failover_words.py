"""Puts a failover's plan, and what came of it, into words for its timeline and its cards.

It is pure.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import batched

from repair.failover.failover_plan import FailoverAction, FailoverReason, PodPlan, why_not_at_once
from repair.failover.failover_rules import DeadNode
from shared.model.advice import NothingToDo
from shared.model.copying import replace
from shared.model.incidents import Failover, PodFate
from shared.model.kube_objects import OUT_OF_SERVICE, Taint
from shared.model.reasons import Reason, Severity
from shared.model.text import listing
from shared.workloads.storage import Loss

#: So many names, each with a reason, fit in one entry of a timeline.
_PER_ENTRY = 8
_WHY_LEFT: dict[FailoverReason | Loss, str] = {
    FailoverReason.GOING: "it is terminating",
    FailoverReason.DAEMON: "it belongs to a DaemonSet",
    FailoverReason.CANNOT_MOVE: "it can run on no other node",
    FailoverReason.TOLERATES_NODE: "it has its own toleration of an unreachable node",
    FailoverReason.TOLERATES_TAINT: "it tolerates the out-of-service taint",
    Loss.NO_CONTROLLER: "nothing would start it again",
    Loss.EMPTY_DIR: "it has data in an emptyDir",
}
_WHEN_BACK = "nodemend removes the taint when the node is back."
_IF_REFUSED = (
    "They stay until Kubernetes deletes them, which takes 5 min. Fix the cause given, or "
    "delete them yourself. If a permission is missing, run "
    "`azd env set NODEMEND_ALLOW_DELETE_PODS true`, then `azd provision`."
)


def planned(action: PodPlan, dead: DeadNode, *, restarts: bool) -> str:
    """Says what would be done with a pod, for observe mode."""
    if action.do is FailoverAction.REPLACE:
        return "have it replaced now"
    if action.do is FailoverAction.LEAVE:
        return f"leave it to Kubernetes, since {_WHY_LEFT[action.why]}"
    if action.why is FailoverReason.AWAITED and restarts:
        return "restart the VM, and free the pod once that proves it has stopped"
    why = why_not_at_once(action.pod, dead.known) or "it is terminating"
    return f"free it only with proof that it has stopped, since {why}"


def pods_left(dead: DeadNode) -> str:
    """Says which of the node's pods are not moved at once, and why not."""
    left = [
        f"{each.pod.label} ({_WHY_LEFT[each.why]})"
        for each in dead.plan
        if each.is_kept and each.why is not FailoverReason.DAEMON
    ]
    waiting = [each.pod.label for each in dead.plan if each.do is FailoverAction.FREE]
    return f" Failover leaves to Kubernetes: {listing(left)}." * bool(
        left
    ) + f" Failover frees only with proof that they have stopped: {listing(waiting)}." * bool(
        waiting
    )


def with_pod_changes(before: Failover, after: Failover, now: datetime) -> Failover:
    """Adds timeline entries for the pods whose state differs between `before` and `after`."""
    old = {fate.uid: fate for fate in before.pods}

    def became(*states: str) -> list[PodFate]:
        fates = (fate for fate in after.pods if fate.state in states)
        return [f for f in fates if f.uid not in old or old[f.uid].state != f.state]

    if done := became("evicted", "deleted"):
        first = not any(fate.state in ("evicted", "deleted") for fate in before.pods)
        after = _with_removals(after, done, now, first=first)
    refused = [
        f"{fate.pod} ({fate.refusal})"
        for fate in after.pods
        if fate.refusal and not (fate.uid in old and old[fate.uid].refusal)
    ]
    after = _with_pod_list(
        after, now, Reason.FAILOVER_REFUSED, "Could not remove", refused, _IF_REFUSED, 3
    )
    lost = [f"{fate.pod} ({fate.detail})" for fate in became("lost")]
    heading = "Kubernetes has deleted these pods, which failover had left in place:"
    advice = "Start these pods again, or restore their data."
    return _with_pod_list(after, now, Reason.PODS_LOST, heading, lost, advice)


def _with_removals(
    failover: Failover, done: Sequence[PodFate], now: datetime, *, first: bool
) -> Failover:
    """Notes the pods that were evicted or deleted. The first removal and any deletion alert."""
    evicted = [fate.pod for fate in done if fate.state == "evicted"]
    deleted = [f"{fate.pod} ({fate.detail})" for fate in done if fate.state == "deleted"]
    sentences = [f"Evicted {listing(evicted, 10)}, so that replacements start."] if evicted else []
    if deleted:
        sentences.append(f"Deleted, since its eviction was refused: {listing(deleted, 3)}.")
    check = "Check that their replacements become Ready." if deleted else ""
    advice = f"{check} {_what_is_left(failover)}".strip() or NothingToDo()
    severity: Severity | None = "warning" if first or deleted else None
    failover = failover.noted(now, Reason.PODS_FAILED_OVER, " ".join(sentences), severity, advice)
    return _with_pod_list(failover, now, Reason.PODS_DELETED, "Also deleted:", deleted[3:], "", 3)


def with_taint(failover: Failover, dead: DeadNode | None, taint: Taint, now: datetime) -> Failover:
    """Records that the taint is on the node.

    `dead` is None if the instance that added the taint crashed before it could record that.
    """
    failover = replace(failover, proof=failover.proving, proving=None)
    usual = taint.effect == OUT_OF_SERVICE.effect
    pods = dead.to_remove if dead else []
    freed = [pod.label for pod in pods if usual or pod.terminating]
    message = f"{failover.proof} So its pods cannot be running. Added the out-of-service taint"
    message += "" if usual else f" with the effect {taint.effect}, so that some pods can stay"
    message += f". It frees {listing(freed, 15)}." if freed else "."
    kept = [action for action in dead.plan if action.is_kept] if dead else []
    to_do = _what_is_left(failover) or (
        "" if usual else "If the node will not come back, delete the pods that were left."
    )
    advice = f"{to_do} {_WHEN_BACK}" if to_do else NothingToDo(then=_WHEN_BACK)
    failover = failover.noted(now, Reason.NODE_OUT_OF_SERVICE, message, "warning", advice)
    lines = [f"{action.pod.label} ({_WHY_LEFT[action.why]})" for action in kept]
    return _with_pod_list(failover, now, Reason.PODS_SPARED, "Left to Kubernetes:", lines, "")


def with_refused_taint(failover: Failover, error: str, now: datetime) -> Failover:
    """Records that the API server refused the taint, and alerts the first time."""
    failover = replace(failover, proving=None)
    if failover.taint_refused:
        return failover
    message = f"Its pods have stopped, but the out-of-service taint was refused. {error}"
    advice = (
        "The pods stay on the node, and each scan tries again. Allow nodemend to taint nodes, or "
        "stop the VM: AKS then adds the taint."
    )
    failover = replace(failover, taint_refused=True)
    return failover.noted(now, Reason.FAILOVER_REFUSED, message, "warning", advice)


def with_refused_read(failover: Failover, error: str, now: datetime) -> Failover:
    """Records that a pod's controller may not be read, and alerts the first time."""
    if failover.read_refused:
        return failover
    message = (
        "nodemend cannot read the controller of some pods, so it moves them only "
        f"with proof that they have stopped. {error}"
    )
    advice = "Run `azd provision`, which grants the right to read it."
    failover = replace(failover, read_refused=True)
    return failover.noted(now, Reason.FAILOVER_REFUSED, message, "warning", advice)


def _what_is_left(failover: Failover) -> str:
    """Returns advice on the pods that were refused or lost, or may yet be lost, if any were."""
    headings = {
        "refused": "These pods could not be removed",
        "lost": "These pods were lost, and need restoring",
        "at_risk": "Unless the node comes back, these pods lose their data or do not start again",
    }
    sentences = [
        f"{heading}: {listing(pods)}."
        for state, heading in headings.items()
        if (pods := [fate.pod for fate in failover.pods if fate.state == state])
    ]
    if failover.read_refused or (failover.taint_refused and not failover.proof):
        sentences.append("Something was refused; `nodemend history` says what.")
    return " ".join(sentences)


def _with_pod_list(
    failover: Failover,
    now: datetime,
    reason: Reason,
    heading: str,
    lines: Sequence[str],
    advice: str,
    per_entry: int = _PER_ENTRY,
) -> Failover:
    """Names every one of these pods in the timeline. With `advice`, the first entry is an alert."""
    for number, some in enumerate(batched(lines, per_entry, strict=False)):
        more = len(lines) - per_entry if number == 0 else 0
        rest = f" The timeline names {more} more." if more > 0 else ""
        severity: Severity | None = "warning" if advice and number == 0 else None
        message = f"{heading} {', '.join(some)}.{rest}"
        failover = failover.noted(now, reason, message, severity, advice if severity else "")
    return failover
