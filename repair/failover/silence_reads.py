"""Reads a quiet node's signs of life, and what is needed to prove that its pods are off."""

from collections.abc import Sequence

from repair.failover import silence
from repair.failover.failover_plan import concerns_failover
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
from shared.workloads.known import Workloads


def read_silence(
    services: Services,
    cluster: ClusterId,
    node: Node,
    history: NodeHistory,
    gaps: Sequence[MonitoringGap],
) -> tuple[Silence | None, DeadNode | None]:
    """Returns the node's silence as it is now, and the node with its pods if it counts as dead.

    `dead_node_reads.with_workloads` adds the pods' workloads.
    """
    if not (quiet_since := silence.last_heartbeat(node, history.fault)):
        return None, None
    policy = services.policy.rules(cluster, node.pool)
    pods = services.kube(cluster).pods(node.name, cached=True)
    now = services.now()
    quiet = silence.watched(history.silence, node, pods, quiet_since, now)
    if not (quiet.confirmed and history.fault and history.fault.confirmed):
        return quiet, None
    done = _operations(services, cluster, node)
    due = monitoring_gaps.seen_for(quiet.heard, policy.workloads.failover_after, gaps)
    expected = expected_back_by(quiet, done, policy.repair.recover_within, now)
    dead = DeadNode(
        node=node,
        since=quiet.heard,
        due=max(due, expected or due),
        pods=list(filter(concerns_failover, pods)),
        known=Workloads(),
    )
    return replace(quiet, rebooted=our_reboot(quiet, done.attempts)), dead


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
