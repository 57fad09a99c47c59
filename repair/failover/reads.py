"""Reads the pods of dead nodes, for a scan."""

from collections.abc import Sequence
from datetime import datetime

from repair.failover.rules import DeadNode
from shared.adapters.protocols import Kube
from shared.model.models import Node, Pod
from shared.nodes import workload_reads
from shared.workloads.known import Workloads


def dead_node(
    kube: Kube, node: Node, pods: Sequence[Pod], since: datetime, due: datetime
) -> DeadNode:
    pods = [pod for pod in pods if not pod.stays]
    around = workload_reads.with_volumes(kube, Workloads(), pods)
    around = workload_reads.with_controllers(kube, around, (p for p in pods if not p.terminating))
    return DeadNode(node=node, since=since, due=due, pods=pods, around=around)
