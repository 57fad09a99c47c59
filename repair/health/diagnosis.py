"""Works out why a node has gone quiet, from the cluster's view of it and Azure's. It is pure."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable
from datetime import datetime

from repair.health.likely_cause import kubelet_is_down
from shared.model.arm_objects import Cluster, Vm, pool_of
from shared.model.cluster_rows import Snapshot
from shared.model.kube_objects import Node
from shared.model.node_history import Diagnosis, Fault, NodeHistory, VmStatus
from shared.model.text import plain
from shared.policy.schema import Guards

#: This many cut-off nodes fit in the snapshot's row. Once it is full, every node is held.
MOST_SHARED = 1000

SENTENCES: dict[Diagnosis, str] = {
    "vm_down": "Its VM is not running, or does not respond.",
    "host_failed": "Its host has failed, and Azure is healing it.",
    "cut_off": "Its VM runs but does not reach the API server.",
    "kubelet_down": "Its kubelet is down, as its problem detector reports.",
}


def diagnose(
    node: Node, fault: Fault, status: VmStatus | None, before: Diagnosis | None
) -> Diagnosis | None:
    """Returns why the node is quiet, or None if it reports.

    The diagnosis from `before` stands while the VM cannot be read, or is in an operation.
    """
    # A kubelet that can say Ready=False reaches the API server.
    quiet = fault.kind in ("silent", "never_joined") or node.status("Ready") == "Unknown"
    if not quiet:
        return None
    if not (status and status.vm):
        return "kubelet_down" if not before and kubelet_is_down(node, fault) else before
    if status.vm.busy:
        return before  # mid-operation, the instance view says nothing about the cause
    if status.host_failed:
        return "host_failed"
    if status.vm.power != "running" or status.vm.agent_ready is False:
        return "vm_down"
    return "kubelet_down" if kubelet_is_down(node, fault) else "cut_off"


def describe(fault: Fault, diagnosis: Diagnosis | None, vm: Vm | None = None) -> str:
    """Returns the fault and its diagnosis as sentences for a verdict or a card."""
    finding = SENTENCES[diagnosis] if diagnosis else ""
    if diagnosis == "vm_down" and vm and vm.stopped:
        finding = f"Its VM is {vm.power}."
    elif diagnosis == "vm_down" and vm and (vm.power, vm.agent_ready) == ("running", False):
        finding = "Its VM is powered on, but Azure's agent in it does not respond."
    if (fault.kind, diagnosis) == ("never_joined", "cut_off"):
        finding = "Its VM is running."  # its kubelet may never have tried the API server
    return f"The node {fault.detail}. {finding}".rstrip()


def shared_faults(
    unhealthy: Iterable[tuple[Node, NodeHistory]],
    before: Snapshot,
    cluster: Cluster | None,
    rules: Guards,
) -> dict[str, tuple[str, ...]]:
    """Returns the nodes that were cut off together, each with the pool, subnet or zone shared."""
    groups: dict[str, list[tuple[datetime, str]]] = defaultdict(list)
    for node, history in unhealthy:
        if history.fault and history.diagnosis == "cut_off":
            for place in _places(node, history, cluster):
                groups[place].append((history.fault.since, node.name))
    shared: dict[str, list[str]] = defaultdict(list)
    for place, members in sorted(groups.items()):
        times = sorted(since for since, _ in members)
        # A fault that is partly fixed is still one, while any two of its nodes are cut off.
        still = {name for _, name in members if place in before.shared_faults.get(name, ())}
        for since, name in members:
            first, last = since - rules.shared_fault_within, since + rules.shared_fault_within
            together = bisect_right(times, last) - bisect_left(times, first)
            if together >= rules.shared_fault_nodes or (name in still and len(still) > 1):
                shared[name].append(place)
    return {name: tuple(shared[name]) for name in sorted(shared)[:MOST_SHARED]}


def left_behind(
    unhealthy: Iterable[str], before: Snapshot, shared: Container[str], now: datetime
) -> dict[str, datetime]:
    """Returns the nodes that are still unhealthy after their network fault, with when it ended."""
    ended = before.left_behind | dict.fromkeys(before.shared_faults, now)
    names = sorted(name for name in unhealthy if name in ended and name not in shared)
    return {name: ended[name] for name in names[:MOST_SHARED]}


def _places(node: Node, history: NodeHistory, cluster: Cluster | None) -> Iterable[str]:
    """Yields the node's pool, subnet and zone, in words."""
    if node.pool:
        yield f"pool {plain(node.pool, 63)}"
    if pool := pool_of(cluster, node.pool):
        yield f"subnet {pool.subnet_name}" if pool.subnet_name else "the subnet that AKS manages"
    if history.vm and history.vm.zone:
        yield f"zone {history.vm.zone}"
