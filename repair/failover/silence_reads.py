"""Reads a quiet node's signs of life, and what is needed to prove that its pods are off."""

from collections.abc import Sequence

from repair.failover import dead_node_reads, early_restart, silence
from repair.failover.failover_rules import DeadNode
from repair.failover.proof import Operations, Proof, expected_back_by, our_reboot, proof
from repair.guards import checks
from repair.health import monitoring_gaps
from shared.model.cluster_rows import MonitoringGap
from shared.model.copying import replace
from shared.model.ids import ClusterId
from shared.model.incidents import REPAIRS
from shared.model.kube_objects import Node
from shared.model.node_history import NodeHistory, VmStatus
from shared.model.scheduled_events import VM_EVENTS
from shared.model.signs_of_life import Silence
from shared.nodes import identity
from shared.services import Services


def read_silence(
    services: Services,
    cluster: ClusterId,
    node: Node,
    history: NodeHistory,
    gaps: Sequence[MonitoringGap],
) -> tuple[Silence | None, DeadNode | None]:
    """Returns the node's silence as it is now, and the node with its pods if it counts as dead."""
    if not (quiet_since := silence.last_heartbeat(node, history.fault)):
        return None, None
    kube, policy = services.kube(cluster), services.policy.rules(cluster, node.pool)
    pods = kube.pods(node.name, cached=True)
    now = services.now()
    quiet = silence.watched(history.silence, node, pods, quiet_since, now)
    if not (quiet.confirmed and history.fault and history.fault.confirmed):
        return quiet, None
    done = _operations(services, cluster, node)
    due = monitoring_gaps.seen_for(quiet.heard, policy.workloads.failover_after, gaps)
    expected = expected_back_by(quiet, done, policy.repair.recover_within, now)
    dead = dead_node_reads.dead_node(kube, node, pods, quiet.heard, max(due, expected or due))
    if dead.due <= now < history.fault.due and early_restart.would_help(dead):
        dead = dead_node_reads.with_budgets(kube, dead)
    rebooted = our_reboot(quiet, done.attempts)
    return replace(quiet, rebooted=rebooted, emptied=dead.is_emptied), dead


def find_proof(
    services: Services,
    cluster: ClusterId,
    node: Node,
    quiet: Silence,
    vm_status: VmStatus | None,
) -> Proof | None:
    """Returns the proof that the node's pods are off. It holds only if the silence is unbroken."""
    if (
        vm_status is None
        or vm_status.error
        or (vm_status.vm and identity.mismatch(node, vm_status.vm))
    ):
        return None
    done = _operations(services, cluster, node)
    if vm_status.vm and vm_status.vm.changed and vm_status.vm.changed > quiet.seen:
        aks_events = services.kube(cluster).events(node=node.name, source=checks.AKS_REPAIR)
        done = replace(done, aks_events=aks_events)
    return proof(quiet, vm_status, done)


def would_be_heard(
    services: Services, cluster: ClusterId, node: Node, gaps: Sequence[MonitoringGap]
) -> bool:
    """Says whether a kubelet that had booted on the node could have reported by now."""
    health = services.policy.rules(cluster, node.pool).health
    if (until := monitoring_gaps.reports_due(gaps, health)) and services.now() < until:
        return False
    nodes = services.kube(cluster).nodes(leases=True)
    return silence.others_are_heard(nodes, node, services.now())


def _operations(services: Services, cluster: ClusterId, node: Node) -> Operations:
    """Reads our attempts on the node's VM, and the VM's scheduled events."""
    if node.machine is None:
        return Operations()
    tx, key = services.begin(cluster), node.machine.key
    repair, known = tx.get(REPAIRS, key), tx.get_or_new(VM_EVENTS, key)
    return Operations(attempts=repair.attempts if repair else (), events=known.events)
