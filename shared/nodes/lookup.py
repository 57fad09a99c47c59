"""Finds a VM's cluster and its Node. The API server cannot select Nodes by providerID."""

from itertools import compress

from shared.adapters.protocols import Kube
from shared.model.errors import Forbidden, Gone, NotForUs, Unavailable
from shared.model.ids import ClusterId, MachineId
from shared.model.kube_objects import Node
from shared.services import Services, from_arm_or
from shared.threads import in_parallel


def find_node(
    kube: Kube,
    machine: MachineId,
    name: str | None = None,
    *,
    lease: bool = False,
    sure: bool = False,
) -> Node | None:
    """Returns the machine's Node, or None if it has none.

    The providerID decides. `name` is only a guess that saves listing the cluster. Unless `sure`, a
    Node that has only just registered under an unusual name may be missed.
    """

    def is_it(node: Node) -> bool:
        # A Node that has just registered waits a moment for its providerID.
        return node.machine == machine or (node.name == name and not node.provider_id)

    guessed = kube.node(name or machine.usual_name, lease=lease)
    if guessed and is_it(guessed):
        return guessed
    if sure:
        listed = next((node.name for node in kube.nodes() if is_it(node)), None)
    else:
        listed = kube.name_of(machine)
    found = kube.node(listed, lease=lease) if listed else None
    return found if found and is_it(found) else None


def _owns(services: Services, cluster: ClusterId, machine: MachineId, *, likely: bool) -> bool:
    """Says whether the VM is in the cluster's node resource group, even if ARM is down."""

    def by_arm() -> bool:
        return services.cluster(cluster, cached=True).owns(machine)

    def without_arm() -> bool | None:
        if likely:  # a Node is drained only if its providerID names the VM
            return True
        address = services.stored_address(cluster)
        return address.node_group.lower() == machine.group if address else None

    return by_arm() if cluster in services.caches.clusters else from_arm_or(by_arm, without_arm)


def owner(services: Services, machine: MachineId) -> ClusterId:
    """Returns the configured cluster whose node resource group holds the VM."""
    clusters = [
        c for c in services.settings.clusters if c.subscription.lower() == machine.subscription
    ]
    # AKS's default name for the group is only a guess, which saves asking about every cluster.
    likely = [c for c in clusters if machine.group.startswith(f"mc_{c.group}_{c.name}_".lower())]
    errors: list[Unavailable] = []

    def owns(cluster: ClusterId) -> bool:
        try:
            return _owns(services, cluster, machine, likely=cluster in likely)
        except (Gone, Forbidden):
            return False  # no retry cures these, and the scan alerts on them
        except Unavailable as error:
            errors.append(error)
            return False

    for group in (likely, [cluster for cluster in clusters if cluster not in likely]):
        if found := next(compress(group, in_parallel(owns, group)), None):
            return found
    if errors:
        raise errors[0]
    raise NotForUs(f"VM {machine.label} is in no configured cluster's node resource group")
