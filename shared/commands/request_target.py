"""Reads the node and the VM that a person's request names."""

from dataclasses import dataclass

from shared.model.arm_objects import Cluster, Vm
from shared.model.cluster_rows import NO_SCAN, SNAPSHOT, Snapshot
from shared.model.copying import replace
from shared.model.ids import ClusterId
from shared.model.kube_objects import Node
from shared.model.requests import Preview
from shared.nodes import identity
from shared.policy.schema import Rules
from shared.services import Services
from shared.table.transaction import Transaction

_OBSERVE = "Its pool is in observe mode, in which nodemend changes nothing."


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Holds the node of a request, with its VM and all else that a plan is made from."""

    node: Node
    vm: Vm
    cluster: Cluster
    snapshot: Snapshot
    rules: Rules
    #: Holds what is known so far. The caller adds the plan.
    preview: Preview


def read_target(
    services: Services, tx: Transaction, cluster_id: ClusterId, node: Node | None
) -> Target | Preview:
    """Returns the request's target, or a Preview that says why the request is refused."""
    if node is None:
        return Preview(at=services.now(), found=False)
    preview = Preview(at=services.now(), pool=node.pool, boot_id=node.boot_id, ready=node.ready)
    cluster, snapshot = services.cluster(cluster_id), tx.get(SNAPSHOT) or NO_SCAN
    if doubt := identity.doubt(node, cluster, snapshot):
        return replace(preview, refusal=doubt.message)
    assert node.machine
    if (rules := services.policy.rules(cluster_id, node.pool)).mode == "observe":
        return replace(preview, refusal=_OBSERVE)
    vm = services.compute.vm(node.machine)
    if vm is None or vm.provisioning == "deleting":
        return replace(preview, refusal="Its VM is gone or being deleted.")
    if wrong := identity.mismatch(node, vm):
        return replace(preview, refusal=wrong)
    preview = replace(preview, vm=node.machine.label, vm_id=vm.vm_id)
    return Target(
        node=node, vm=vm, cluster=cluster, snapshot=snapshot, rules=rules, preview=preview
    )
