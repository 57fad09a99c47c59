"""Folds one pass of a drain into its incident: its progress, and its timeline. Pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import batched

from shared.model.incidents import MAX_PODS, DrainProgress, Incident, PodLeft
from shared.model.models import Node, Pod
from shared.model.reasons import Reason, Severity
from shared.model.text import counted, listing
from shared.nodes import downtime
from shared.nodes.eviction_rules import Terms, loss, name_left, workloads
from shared.nodes.plan import Plan

_NEWS = {
    Reason.PODS_SPARED: ("Left on the node", ("spared",)),
    Reason.PODS_DEFERRED: ("Given time", ("deferred",)),
    Reason.PODS_BLOCKED: (
        "Not evicted yet",
        ("budget", "several_budgets", "throttled", "denied", "error", "protected"),
    ),
}
#: `plan.in_words` for a pod that a budget refuses, or that asks not to be disrupted.
_BLOCKED = re.compile(r" refuses$|^leave it: it has ")
_PODS_PER_ENTRY = 8
_EASE = "Add a replica to each workload named, or ease its budget."


def planned[I: Incident](
    incident: I, node: Node, pods: Sequence[Pod], plan: Plan, terms: Terms, risk: str, now: datetime
) -> I:
    progress = incident.emptying
    if progress is None:
        waiting = tuple(
            PodLeft(pod=pod.label, uid=pod.uid, reason="waiting") for pod in pods[:MAX_PODS]
        )
        progress = DrainProgress(
            began=now, node_uid=node.uid, boot_id=node.boot_id, pods=len(pods), left=waiting
        )
        incident = _started(
            replace(incident, workloads=workloads(pods)), node, len(pods), terms, risk, now
        )
    elif progress.node_uid != node.uid:
        message = "The Node has registered again, without our cordon. Cordoned it again."
        incident = incident.noted(now, Reason.NODE_CORDONED_AGAIN, message)
    lossy = (
        f"{pod.label} ({lost})" for pod in plan.evict if (lost := loss(pod) or _protection(pod))
    )
    progress = replace(
        progress,
        node_uid=node.uid,
        pods=progress.pods or len(pods),  # a drain that is known only by its mark has no count
        lossy=tuple(dict.fromkeys((*progress.lossy, *lossy)))[:MAX_PODS],
        committed=progress.committed or bool(plan.evict or plan.release),
        released=progress.released or bool(plan.release),
    )
    serving = downtime.with_pods(incident.downtimes, (pod for pod in pods if pod.serving))
    return replace(incident, emptying=progress, downtimes=serving)


def passed[I: Incident](
    incident: I,
    node: Node,
    pods: Sequence[Pod],
    left: Mapping[str, PodLeft],
    known: Mapping[str, PodLeft],
    now: datetime,
    *,
    warn: bool,
) -> I:
    """`warn`: the budgets could not be read at the start, so a refusal is the first sign."""
    assert incident.emptying
    still = tuple(_explained(left[pod.uid], node) for pod in pods)[:MAX_PODS]
    empty = all(each.reason == "spared" for each in still)
    emptied = (incident.emptying.emptied or now) if empty else None
    serving = (
        pod.workload for pod in pods if pod.serving and left[pod.uid].reason != "terminating"
    )
    incident = replace(
        incident,
        emptying=replace(incident.emptying, left=still, emptied=emptied),
        downtimes=downtime.stopped(incident.downtimes, now, but=serving),
    )
    new = [each for each in still if each.uid not in known or known[each.uid].reason != each.reason]
    for reason, (heading, reasons) in _NEWS.items():
        if named := [each for each in new if each.reason in reasons]:
            loud = warn and any("budget" in each.reason for each in named)
            told: tuple[Severity | None, str] = ("warning", _EASE) if loud else (None, "")
            incident = incident.noted(now, reason, f"{heading}: {name_left(named)}.", *told)
    return incident


def surged[I: Incident](
    incident: I, released: Sequence[Pod], refusal: str | None, now: datetime
) -> I:
    if released:
        message = f"Starting replacements first for {listing([pod.label for pod in released], 15)}."
        incident = incident.noted(now, Reason.REPLACEMENTS_STARTED, message)
    if refusal and not incident.has_noted(Reason.REPLACEMENT_REFUSED):
        message = f"Pods are evicted without waiting for a replacement. {refusal}"
        advice = "Run `azd env set NODEMEND_ALLOW_SURGE true`, then `azd provision`."
        incident = incident.noted(now, Reason.REPLACEMENT_REFUSED, message, "warning", advice)
    return incident


def deleting[I: Incident](incident: I, doomed: Sequence[Pod], now: datetime) -> I:
    assert incident.emptying
    names = [pod.label for pod in doomed if pod.label not in incident.emptying.deleted]
    if not names:
        return incident
    progress = replace(incident.emptying, deleted=(*incident.emptying.deleted, *names)[-MAX_PODS:])
    message = (
        f"Deleting {listing(names, 20)} past a PodDisruptionBudget, because the VM is about to "
        "go and drain.delete_blocked_pods is on."
    )
    return replace(incident, emptying=progress).noted(now, Reason.PODS_DELETED, message, "warning")


def observed[I: Incident](incident: I, actions: Mapping[str, str], now: datetime) -> tuple[I, str]:
    """Names every pod in the timeline. Also gives the first of them, for the card."""
    lines = [f"{pod}: {action}" for pod, action in actions.items()]
    for some in batched(lines[:MAX_PODS], _PODS_PER_ENTRY, strict=False):
        incident = incident.noted(now, Reason.PODS_PLANNED, f"It would, for {'; '.join(some)}.")
    blocked = [pod for pod, action in actions.items() if _BLOCKED.search(action)]
    incident = replace(incident, blocked_by=tuple(blocked[:MAX_PODS]))
    more = f"; and {len(lines) - 5} more" if len(lines) > 5 else ""
    return incident, f" For {'; '.join(lines[:5])}{more}." if lines else ""


def _started[I: Incident](
    incident: I, node: Node, pods: int, terms: Terms, risk: str, now: datetime
) -> I:
    mark = node.mark
    closed = "Cordoned the node" if mark and mark.cordon else "The node was already cordoned"
    closed += ", and tainted it" if mark and mark.taint else ""
    closed += ". Took it out of its load balancers" if mark and mark.label else ""
    message = f"{closed}. Draining {counted(pods, 'pod')} {terms.why}.{risk}"
    stop = f"To stop it: `nodemend cancel {incident.id}`."
    advice = f"{_EASE} {stop}" if risk else f"Nothing. {stop}"
    routine: Severity | None = "info" if incident.kind == "drain" else None
    return incident.noted(
        now, Reason.DRAIN_STARTED, message, "warning" if risk else routine, advice
    )


def _protection(pod: Pod) -> str | None:
    if pod.protected_by:
        return f"it has {pod.protected_by}"
    return "its Job had not finished" if pod.kind == "Job" and pod.phase == "Running" else None


def _explained(left: PodLeft, node: Node) -> PodLeft:
    stuck = left.reason == "terminating" and not node.ready
    return replace(left, detail="terminating, on a node that is not Ready") if stuck else left
