"""Does a scan's part of failover, for every dead node and every node that has our taint."""

from repair.failover import failover_pass, failover_rules, taint
from repair.failover.failover_rules import OURS, DeadNode
from repair.guards import checks
from repair.scan.assess import Assessment, Facts
from shared.alerts.error_alerts import isolated
from shared.model.ids import ClusterId
from shared.model.kube_objects import Node
from shared.services import Services


def fail_over(services: Services, cluster: ClusterId, facts: Facts, found: Assessment) -> None:
    """Frees dead nodes' pods, removes our taint where it is over, and updates each failover."""
    for name, dead in facts.dead.items():
        if not _is_cancelled(dead.node, facts):
            with isolated(services, cluster, "failover", name):
                _free(services, cluster, dead, facts, found)
    untainted = {}
    for node in (node for node in facts.nodes if OURS in node.annotations):
        with isolated(services, cluster, "failover", node.name):
            untainted[node.name] = _untaint(services, cluster, node, facts)
    nodes = {node.name: node for node in facts.nodes if node.registered} if facts.failovers else {}
    for key, failover in facts.failovers.items():
        with isolated(services, cluster, "failover", failover.node):
            own, handover = nodes.get(failover.node), facts.handovers.get(key)
            cancelled = handover if own and _is_cancelled(own, facts) else None
            failover_pass.follow(
                services,
                cluster,
                key,
                own,
                cancelled,
                untainted=untainted.get(failover.node, False),
                back=own is not None and failover_rules.is_back(own, facts.history(own.name)),
                idle=own is not None and _is_idle(own, facts),
            )


def _untaint(services: Services, cluster: ClusterId, node: Node, facts: Facts) -> bool:
    """Removes our taint if it is no longer called for, and says whether it did."""
    history, failover = facts.history(node.name), facts.failovers.get(node.machine_key)
    if _is_cancelled(node, facts) or failover_rules.has_outlived_its_proof(node, history):
        return taint.untaint(services, cluster, node, None)
    # With no failover, it ended when the pods had gone.
    back_for = facts.now - (failover.back_since or facts.now) if failover else None
    return failover_rules.is_back(node, history) and taint.untaint(
        services, cluster, node, back_for
    )


def _is_idle(node: Node, facts: Facts) -> bool:
    """Says whether the node's VM is off, and failover has nothing more to do for its pods."""
    history = facts.histories.get(node.name)
    if not (history and checks.is_stopped_or_gone(node, facts.cluster, history.vm_status)):
        return False
    if not facts.rules(node.pool).workloads.failover:
        return True
    if dead := facts.dead.get(node.name):
        return not dead.to_remove
    return history.silence is not None and history.silence.emptied


def _is_cancelled(node: Node, facts: Facts) -> bool:
    """Says whether a person has cancelled the node's failover or its repair."""
    if (failover := facts.failovers.get(node.machine_key)) and failover.cancelled:
        return True
    handover, vm = facts.handovers.get(node.machine_key), facts.history(node.name).vm
    return handover is not None and handover.cancelled and checks.is_about(handover, vm)


def _free(
    services: Services, cluster: ClusterId, dead: DeadNode, facts: Facts, found: Assessment
) -> None:
    """Evicts the pods that may run twice if no guard objects, then frees the others on proof."""
    node, history = dead.node, found.histories.get(dead.node.name)
    owned = node.machine and facts.cluster and facts.cluster.owns(node.machine)
    if not (
        history and history.fault and owned and taint.may_be_fenced(node, found.snapshot.duplicates)
    ):
        return
    if facts.rules(node.pool).mode == "observe":
        if node.name in found.may_fail_over:
            failover_pass.observe(services, cluster, dead, history.fault)
        return
    if node.name in found.may_fail_over:
        with isolated(services, cluster, "failover", node.name):
            failover_pass.replace_pods(services, cluster, dead, history.fault)
    taint.fence(services, cluster, dead, history, facts.gaps)
