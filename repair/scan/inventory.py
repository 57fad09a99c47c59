"""Finds running VMs that have no Node. The scan then judges them like any other node."""

import zlib
from collections import Counter

from shared import telemetry
from shared.alerts.error_alerts import isolated
from shared.model.arm_objects import Cluster, Vm
from shared.model.cluster_rows import INVENTORY, Inventory, Unjoined
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.ids import ClusterId
from shared.model.kube_objects import Node
from shared.services import Services

#: One round reads this many VMs. The rest get their turn when these have joined or are gone.
MOST_READS = 100
#: One round in so many lists every scale set.
_ALL_EVERY = 12


def is_settled(vm: Vm, cluster: Cluster) -> bool:
    """Says whether the VM, its pool and its cluster are running, and none is being changed."""
    pool = cluster.pools[vm.pool]
    states = (cluster.state, pool.state)
    changing = any(s.startswith(("upgrading", "creating", "deleting", "st")) for s in states)
    return not (changing or cluster.stopped or pool.stopped or vm.busy)


def take_inventory(services: Services, cluster_id: ClusterId) -> None:
    """Stores the cluster's VMs that have no Node. If a read fails, the last list is kept."""
    tx = services.begin(cluster_id)
    before = tx.get_or_new(INVENTORY)
    try:
        found = Inventory(at=services.now(), unjoined=_unjoined(services, cluster_id, before))
    except Unavailable as error:
        telemetry.log("inventory_failed", cluster_id, warning=True, error=error)
        found = replace(before, error=str(error))
    tx.write(INVENTORY, "", found)


def _joined(
    services: Services, cluster: ClusterId, nodes: list[Node], before: Inventory
) -> Counter[str]:
    """Counts the Nodes of each scale set, so that a set with as many VMs need not be listed.

    Listing costs a call to ARM for each page. But a Node that outlives its VM could hide a VM that
    never joined, so now and then the result is empty and every set is listed.
    """
    period = _ALL_EVERY * services.policy.app.inventory_every.total_seconds()
    # From a moment of the cluster's own, so that a fleet's listings do not all come at once.
    start = zlib.crc32(cluster.key.encode()) % period
    rounds = {(at.timestamp() - start) // period for at in (before.at, services.now()) if at}
    if before.unjoined or len(rounds) > 1:
        return Counter()
    return Counter(filter(None, (node.machine.scale_set for node in nodes if node.machine)))


def _without_a_node(vms: list[Vm], nodes: list[Node]) -> list[Vm]:
    machines, names = {node.machine for node in nodes}, {node.name for node in nodes}
    return [
        vm for vm in vms if vm.machine not in machines and vm.computer_name.lower() not in names
    ]


def _unjoined(services: Services, cluster_id: ClusterId, before: Inventory) -> tuple[Unjoined, ...]:
    """Returns the running VMs that have no Node, each with the time when it was first found."""
    cluster = services.cluster(cluster_id)
    if cluster.stopped:
        return ()
    nodes = services.kube(cluster_id).nodes()
    listed_vms = services.compute.pool_vms(cluster, _joined(services, cluster_id, nodes, before))
    vms = [vm for vm in listed_vms if is_settled(vm, cluster)]
    # Karpenter removes its own VMs that do not join.
    vms = [vm for vm in vms if not cluster.pools[vm.pool].vm_kind.auto_provisioned]
    if strays := _without_a_node(vms, nodes):  # one may have joined in between
        strays = _without_a_node(strays, services.kube(cluster_id).nodes())
    since = {item.vm.vm_id: item.since for item in before.unjoined}
    known = {item.vm.vm_id: item for item in before.unjoined}
    unjoined = []
    for listed in sorted(strays, key=lambda vm: vm.vm_id not in since)[:MOST_READS]:
        vm = None
        with isolated(services, cluster_id, "inventory", listed.machine.label):
            vm = services.compute.vm(listed.machine)
            known.pop(listed.vm_id, None)
        if unread := known.get(listed.vm_id):
            unjoined.append(unread)
        elif vm and vm.power == "running" and not vm.busy:
            first_seen = since.get(vm.vm_id) or services.now()
            unjoined.append(Unjoined(vm=replace(vm, pool=listed.pool), since=first_seen))
    return tuple(unjoined)
