"""Counts a cluster's healthy and unhealthy nodes, and those that Azure has down. It is pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from repair.failover.silence import last_heartbeat
from repair.guards import checks
from repair.health import node_health
from repair.scan.scan_facts import Facts
from shared.model.cluster_rows import Snapshot
from shared.model.kube_objects import Node
from shared.model.node_history import NodeHistory
from shared.policy.units import share_of

#: A report that is older than the node's last heartbeat by this much is of an earlier fault.
_REPORTED_EARLY = timedelta(minutes=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Census:
    """Holds the nodes that the breakers count."""

    #: A node that is exempt, stopped or gone counts as neither healthy nor unhealthy.
    counted: Sequence[Node]
    unhealthy: Sequence[tuple[Node, NodeHistory]]
    #: The quiet nodes, counted or not, whose host or VM is down by Azure's own word.
    down_in_azure: Mapping[str, Node]

    def explained_by_azure(self, snapshot: Snapshot, facts: Facts) -> frozenset[str]:
        """Returns the nodes that Azure has down, provided that the rest of the cluster is well.

        The reports on a zone's hosts come one by one, so its other nodes are no part of the rest.
        """
        if not (down := self.down_in_azure):
            return frozenset()
        rest = [node for node in self.counted if node.name not in down]
        zone, _ = Counter(node.zone for node in down.values()).most_common(1)[0]
        names = {node.name for node in [each for each in rest if each.zone != zone] or rest}
        unwell = sum(node.name in names for node, _ in self.unhealthy)
        limit = min(share_of(facts.rules().guards.max_unhealthy, len(names)), len(names) - 1)
        is_well = unwell <= limit and names.isdisjoint(snapshot.shared_faults)
        return frozenset(down if is_well else ())


def take_census(facts: Facts, histories: Mapping[str, NodeHistory]) -> Census:
    """Sorts the cluster's nodes for the breakers."""
    counted, unhealthy, down = [], [], {}
    for node in facts.nodes:
        history = histories.get(node.name)
        if history and _is_down_in_azure(node, history):
            down[node.name] = node
        if (
            node.problem
            or (node.machine is None and node.vm_kind.left_alone)
            or facts.is_exempt(node)
            or checks.is_stopped_or_gone(
                node, facts.cluster, history.vm_status if history else None
            )
        ):
            continue
        counted.append(node)
        if history and is_unhealthy(node, history, facts):
            unhealthy.append((node, history))
    return Census(counted=counted, unhealthy=unhealthy, down_in_azure=down)


def is_unhealthy(node: Node, history: NodeHistory, facts: Facts) -> bool:
    """Says whether the node has a fault that counts towards the breaker."""
    fault = history.fault
    if not (fault and fault.repairable):
        return False
    waited = facts.now - facts.rules(node.pool).health.repair_after
    # Its checks start again when its row is mended or deleted, and its peers' do not.
    if not (fault.confirmed or node_health.is_down_since(node, waited)):
        return False
    # Every new node is NotReady at first, and a scale-up is no mass failure.
    young = node.created and node.created > waited
    return not young or facts.now >= fault.due or facts.repair_of(node) is not None


def _is_down_in_azure(node: Node, history: NodeHistory) -> bool:
    """Says whether Resource Health has the quiet node's host unavailable, or its VM is stopped.

    An agent that does not respond is not enough: a workload can cause that, and would take its
    fault along. A VM that is deallocated was parked on purpose.
    """
    status, heard = history.vm_status, last_heartbeat(node, history.fault)
    if not (status and status.vm and heard) or status.vm.deallocated:
        return False
    reported = status.host_failed_at
    return status.vm.stopped or bool(reported and reported >= heard - _REPORTED_EARLY)
