"""Reads the workloads of dead nodes' pods, once for however many nodes have died."""

from collections.abc import Container, Sequence
from itertools import chain, zip_longest

from repair.failover.failover_plan import FailoverAction, action_for
from repair.failover.failover_rules import DeadNode
from shared.adapters.protocols import Kube
from shared.model.copying import replace
from shared.model.grouping import grouped
from shared.model.kube_objects import Pod
from shared.nodes import workload_reads
from shared.workloads.known import Workloads


def with_workloads(kube: Kube, nodes: Sequence[DeadNode]) -> list[DeadNode]:
    """Adds the controllers, volumes and quotas of the nodes' pods."""
    pods = [pod for dead in nodes for pod in dead.pods]
    known = workload_reads.with_controllers(kube, Workloads(), pods)
    known = workload_reads.with_volumes(kube, known, pods)
    replaceable = [pod for pod in pods if action_for(pod, known).do is FailoverAction.REPLACE]
    # Each workload gets room in a quota for one pod before any gets it for a second.
    in_turns = chain(*zip_longest(*grouped(replaceable, lambda pod: pod.workload).values()))
    known = workload_reads.with_quotas(kube, known, list(filter(None, in_turns)), all_at_once=True)
    return [replace(dead, known=known) for dead in nodes]


def with_budgets(kube: Kube, nodes: Sequence[DeadNode]) -> list[DeadNode]:
    """Adds the pods' budgets, by which an early restart is judged."""
    if not nodes:
        return []
    known = workload_reads.read(kube, [pod for dead in nodes for pod in dead.pods])
    known = replace(known, beyond_quota=nodes[0].known.beyond_quota)
    return [replace(dead, known=known) for dead in nodes]


def most_urgent(
    kube: Kube, known: Workloads, pods: Sequence[Pod], down: Container[str]
) -> set[str]:
    """Returns the UID of one of these pods for each workload that has no Ready pod elsewhere."""
    peers = workload_reads.peers(kube, known, pods)
    served = {pod.workload for pod in peers if pod.serving and pod.node not in down}
    return set({pod.workload: pod.uid for pod in pods if pod.workload not in served}.values())
