"""Reads the workloads of a dead node's pods."""

from collections.abc import Sequence
from datetime import datetime

from repair.failover.failover_plan import FailoverAction, action_for, concerns_failover
from repair.failover.failover_rules import DeadNode
from shared.adapters.protocols import Kube
from shared.model.copying import replace
from shared.model.kube_objects import Node, Pod
from shared.nodes import workload_reads
from shared.workloads.known import Workloads


def dead_node(
    kube: Kube, node: Node, pods: Sequence[Pod], since: datetime, due: datetime
) -> DeadNode:
    """Returns the dead node with its pods, and reads their controllers, volumes and quotas."""
    pods = list(filter(concerns_failover, pods))
    known = workload_reads.with_controllers(kube, Workloads(), pods)
    known = workload_reads.with_volumes(kube, known, pods)
    replaceable = [pod for pod in pods if action_for(pod, known).do is FailoverAction.REPLACE]
    known = workload_reads.with_quotas(kube, known, replaceable)
    return DeadNode(node=node, since=since, due=due, pods=pods, known=known)


def with_budgets(kube: Kube, dead: DeadNode) -> DeadNode:
    """Adds the pods' budgets, by which an early restart is judged."""
    known = replace(workload_reads.read(kube, dead.pods), beyond_quota=dead.known.beyond_quota)
    return replace(dead, known=known)
