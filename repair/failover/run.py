"""Carries a failover on: read, decide, store, act. Any scan may, and a repair's check too."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from repair.detect import vm_status
from repair.failover import rules, silence, watch
from repair.failover.rules import OURS, OUT_OF_SERVICE, DeadNode
from repair.guards import checks
from repair.workflow.ladder import FRESH
from shared.alerts.troubles import isolated
from shared.model import sent
from shared.model.errors import Forbidden
from shared.model.ids import ClusterId, digest
from shared.model.incidents import FAILOVERS, Failover, Repair, incident_id
from shared.model.models import Node, Pod
from shared.model.reasons import Outcome, Reason
from shared.model.records import HISTORIES, SNAPSHOT, Fault, Handover, NodeHistory, Spell
from shared.model.text import listing
from shared.nodes import aftercare, downtime, pass_notes
from shared.nodes.eviction_rules import workloads
from shared.policy.units import moment
from shared.services import Services
from shared.storage import journal
from shared.storage.store import Transaction

_WITHIN = 10.0


def replace_pods(services: Services, cluster: ClusterId, dead: DeadNode, fault: Fault) -> None:
    """Those that may run twice. Only for a node that the guards do not hold."""
    kube, now = services.kube(cluster), services.now()
    pods = dead.replaceable(now)
    if not (pods or dead.around.refusal):
        return
    tx, stored, failover = _open(services, cluster, dead)
    if failover.cancelled:
        return
    if dead.around.refusal:
        journal.record(services, tx, stored, _refused(failover, dead.around.refusal, now))
        return
    node = kube.node(dead.node.name, lease=True)
    if not _is_unchanged(node, dead, fault):
        return
    names = listing([pod.label for pod in pods], 15)
    message = f"Asked for replacements of {names}, which may run twice."
    told = failover.has_noted(Reason.PODS_FAILED_OVER)
    if not any(entry.message == message for entry in failover.timeline):
        failover = failover.noted(
            now, Reason.PODS_FAILED_OVER, message, None if told else "warning", "Nothing."
        )
    journal.record(services, tx, stored, failover)
    answers = kube.evict([(pod, max(1, pod.grace)) for pod in pods], _WITHIN)
    try:
        for pod, answer in zip(pods, answers, strict=True):
            # A budget guards Ready pods, and this is none. Kubernetes would delete it too, later.
            if answer.outcome in ("budget", "several_budgets"):
                kube.delete_pod(pod, max(1, pod.grace))
    except Forbidden as error:
        journal.record(services, tx, failover, _refused(failover, str(error), now))


def fence(
    services: Services,
    cluster: ClusterId,
    dead: DeadNode,
    history: NodeHistory,
    spells: Sequence[Spell],
) -> None:
    """Adds the out-of-service taint, if the pods are proved off. No hold on repairs stops this."""
    pods, fault, quiet = dead.needs_taint(services.now()), history.fault, history.silence
    if not (pods and fault and quiet):
        return
    if not watch.find_proof(services, cluster, dead.node, quiet, history.reading):
        return
    assert dead.node.machine
    kube, policy = services.kube(cluster), services.policy.rules(cluster, dead.node.pool)
    tx, stored, failover = _open(services, cluster, dead)
    if failover.cancelled:
        return
    audible = watch.would_be_heard(services, cluster, dead.node, spells)
    # What a scan knows may be minutes old, so the proof is made again, with the node read last.
    asked = services.now()
    reading = vm_status.read(services, cluster, dead.node.machine, policy, fault)
    found = watch.find_proof(services, cluster, dead.node, quiet, reading)
    if not found or (found.rests_on_silence and not audible):
        return
    why, there = found.why, kube.pods(dead.node.name)
    node = kube.node(dead.node.name, lease=True)
    if not (node and _is_unchanged(node, dead, fault) and silence.is_unbroken(quiet, node, there)):
        return
    if node.has_taint(OUT_OF_SERVICE.key):
        return
    failover = journal.record(services, tx, stored, replace(failover, proof=why))
    if services.now() - asked > FRESH:
        return
    kube.patch_node(node, {OURS: failover.id}, {"taints": [*node.taints, OUT_OF_SERVICE]})
    journal.record(services, tx, failover, _noting_taint(failover, pods, services.now()))


def after_operation(services: Services, repair: Repair, node: Node | None) -> None:
    """Saves the wait for the next scan."""
    cluster = repair.cluster_id
    policy = services.policy.rules(cluster, repair.pool)
    if not (node and repair.last and repair.last.confirmed and policy.workloads.failover):
        return
    with isolated(services, cluster, "failover", node.name):
        snapshot = services.begin(cluster).get(SNAPSHOT)
        if policy.mode == "observe" or not snapshot or not may_be_fenced(node, snapshot.duplicates):
            return
        if not (history := services.begin(cluster).get(HISTORIES, digest(node.name))):
            return
        quiet, dead = watch.look_at(services, cluster, node, history, snapshot.blind)
        if dead:
            reading = vm_status.read(services, cluster, repair.machine, policy, repair.fault)
            history = replace(history, silence=quiet, reading=reading)
            fence(services, cluster, dead, history, snapshot.blind)


def may_be_fenced(node: Node, duplicates: Sequence[str]) -> bool:
    """A proof is about a VM, so it must be certain which VM the node is."""
    return bool(
        node.machine and node.machine.key not in duplicates and not node.is_flagged(checks.SKIP)
    )


def observe(services: Services, cluster: ClusterId, dead: DeadNode) -> None:
    """Says once what would be done. The incident stays open, so that it is not said again."""
    now = services.now()
    if now < dead.due or not dead.pods:
        return
    tx, stored, failover = _open(services, cluster, dead)
    if not failover.has_noted(Reason.FAILOVER_OBSERVED):
        failover, pods = pass_notes.observed(
            failover, {p.label: dead.in_words(p, now) for p in dead.pods}, now
        )
        advice = "Nothing was changed. Set the mode to enforce to let nodemend act."
        message = f"Its pods would be failed over now.{pods}"
        journal.record(
            services,
            tx,
            stored,
            failover.noted(now, Reason.FAILOVER_OBSERVED, message, "warning", advice),
        )


def lift_taint(
    services: Services, cluster: ClusterId, node: Node, back_for: timedelta | None
) -> bool:
    """Takes our taint off a node that is back and clean, or with `back_for` of None at once.

    Azure's cloud provider may have done it already, and then only our annotation is left.
    """
    kube, tainted = services.kube(cluster), node.has_taint(OUT_OF_SERVICE.key)
    if (
        tainted
        and back_for is not None
        and not rules.is_clean(node, kube.pods(node.name), back_for)
    ):
        return False
    taints = [taint for taint in node.taints if taint.key != OUT_OF_SERVICE.key]
    kube.patch_node(node, {OURS: None}, {"taints": taints} if tainted else {})
    return True


def follow(
    services: Services,
    cluster: ClusterId,
    key: str,
    node: Node | None,
    handover: Handover | None,
    *,
    lifted: bool,
    back: bool,
    idle: bool,
) -> None:
    """Counts the downtime, and ends the incident when its node is back or gone, or on request.

    It also ends a while after it has become `idle`: its VM is off, and no pod is left to free.

    `handover` is that of a cancellation, which a scan under way may have opened this one after.
    """
    tx, now = services.begin(cluster), services.now()
    if not (stored := tx.get(FAILOVERS, key)):
        return
    failover = aftercare.count_downtime(services, stored)
    failover = replace(
        failover,
        back_since=(failover.back_since or now) if back else None,
        idle_since=(failover.idle_since or now) if idle else None,
    )
    ours = node is not None and OURS in node.annotations and not lifted
    if ours and failover.proof and not failover.has_noted(Reason.NODE_OUT_OF_SERVICE):
        failover = _noting_taint(failover, (), now)  # whoever added it died before saying so
    if (failover.cancelled or handover) and not ours:
        journal.record(services, tx, stored, _cancelled(failover, handover, now, lifted=lifted))
        return
    if lifted:
        failover = failover.noted(
            now,
            Reason.NODE_BACK_IN_SERVICE,
            "The node is back. Our out-of-service taint is off it.",
        )
    if ending := rules.ending(failover, node, now, tainted=ours):
        acted = failover.proof or failover.has_noted(Reason.PODS_FAILED_OVER)
        watched = failover.has_noted(Reason.FAILOVER_OBSERVED)
        outcome = Outcome.FAILED_OVER if acted else Outcome.OBSERVED if watched else Outcome.STOPPED
        failover = failover.noted(now, Reason.FAILOVER_ENDED, ending)
        failover = replace(failover, outcome=outcome, closed=now)
    journal.record(services, tx, stored, failover)


def _cancelled(
    failover: Failover, handover: Handover | None, now: datetime, *, lifted: bool
) -> Failover:
    if handover and not failover.cancelled:
        message = f"{handover.message} {sent.in_words(failover)}"
    else:
        message = sent.cancellation(failover)
    message += " Our out-of-service taint is off the node." * lifted
    advice = f"Its pods are left to Kubernetes, until `nodemend resume --node {failover.node}`."
    failover = failover.noted(now, Reason.FAILOVER_CANCELLED, message, "info", advice)
    return replace(failover, outcome=Outcome.CANCELLED, closed=now)


def _open(
    services: Services, cluster: ClusterId, dead: DeadNode
) -> tuple[Transaction, Failover | None, Failover]:
    node, tx, now = dead.node, services.begin(cluster), services.now()
    assert node.machine
    if stored := tx.get(FAILOVERS, node.machine.key):
        return tx, stored, stored
    failover = Failover(
        id=incident_id("failover", cluster, node.name, now),
        cluster=str(cluster),
        node=node.name,
        pool=node.pool,
        machine=node.machine,
        opened=now,
        cause=f"The node has sent no heartbeat since {moment(dead.since)}.",
        workloads=workloads(dead.pods),
        downtimes=downtime.stopped(downtime.with_pods((), dead.pods), dead.since),
    )
    return tx, None, aftercare.count_downtime(services, failover)


def _is_unchanged(node: Node | None, dead: DeadNode, fault: Fault) -> bool:
    same = node and (node.uid, node.lease_renewed) == (dead.node.uid, dead.node.lease_renewed)
    return bool(
        node and same and rules.dead_since(node, fault) and not node.is_flagged(checks.SKIP)
    )


def _noting_taint(failover: Failover, pods: Sequence[Pod], now: datetime) -> Failover:
    freed = f", which frees {listing([pod.label for pod in pods], 15)}" if pods else ""
    message = (
        f"{failover.proof} So its pods cannot be running. Added the out-of-service taint{freed}."
    )
    advice = "Nothing. The taint is lifted when the node is back."
    return failover.noted(now, Reason.NODE_OUT_OF_SERVICE, message, "warning", advice)


def _refused(failover: Failover, error: str, now: datetime) -> Failover:
    if failover.has_noted(Reason.FAILOVER_REFUSED):
        return failover
    message = f"Some pods are left to Kubernetes, which takes 5 min. {error}"
    advice = "Run `azd env set NODEMEND_ALLOW_DELETE_PODS true`, then `azd provision`."
    return failover.noted(now, Reason.FAILOVER_REFUSED, message, "warning", advice)
