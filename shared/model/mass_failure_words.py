"""Puts a mass failure into words, for its card, `status` and `report`."""

from shared.model.mass_failures import DOWN, MassFailure, Trait, TraitKind
from shared.model.text import listing, plain

_NAMES: dict[TraitKind, str] = {
    "upgrade": "the upgrade of pool {}",
    "image": "node image {}",
    "zone": "zone {}",
    "pool": "pool {}",
    "subnet": "subnet {}",
}
_ADVICE: dict[TraitKind, str] = {
    "upgrade": (
        "If the upgrade still runs, stop it: `az aks nodepool operation-abort`. Then move the "
        "workloads to a pool that it has not reached, and read `nodemend evidence` for one node."
    ),
    "image": (
        "Hold back further node image upgrades, and look the image up in AKS's release notes. A "
        "reimage brings the same image back, so move the workloads to a pool with another."
    ),
    "zone": "Look the zone up in Azure Service Health.",
    "pool": "Look for what is special to the pool: its VM size, a DaemonSet, or a workload on it.",
    "subnet": "Check what changed on the subnet: its network security group, its routes, its DNS.",
}
ONE_CAUSE = "Look for a common cause: a firewall rule, a route, DNS, a bad rollout."
_WAY = "Check their way to the API server: firewall rules, routes and DNS."
_ROOM = "If pods stay Pending, scale up a pool that has nodes in the other zones."
_AZURE = "Look the cluster's region up in Azure Service Health, and add nodes if pods stay Pending."
_ROLLOUT = "Look for a common cause, such as a DaemonSet or a workload that has just changed."


def trait_name(trait: Trait) -> str:
    """Returns a trait in a few words, such as "zone westeurope-1"."""
    return _NAMES[trait.kind].format(plain(trait.name, 100))


def symptom(failure: MassFailure) -> str:
    """Returns what is wrong with the nodes, to follow "10 nodes"."""
    named = {DOWN: "are down", "flapping": "keep leaving Ready"}
    return named.get(failure.symptom) or f"have {plain(failure.symptom, 100)}"


def headline(failure: MassFailure) -> str:
    """Returns the mass failure in one line, such as "10 nodes are down: zone westeurope-1"."""
    cause = f": {trait_name(failure.shared[0])}" if failure.shared else ""
    return f"{failure.size} nodes {symptom(failure)}{cause}"


def what_they_share(failure: MassFailure) -> str:
    """Returns the sentences that say what the nodes share, and what Azure says of them."""
    traits = [f"{trait_name(t)} ({t.failed} of its {t.total} nodes)" for t in failure.shared]
    sentences = [
        f"They share {listing(traits)}."
        if traits
        else "No zone, pool, subnet, node image or upgrade sets them apart from the healthy nodes."
    ]
    if failure.down_in_azure:
        count = (
            "each" if failure.down_in_azure >= failure.size else f"at least {failure.down_in_azure}"
        )
        sentences.append(f"Azure says that the host or VM of {count} of them is down.")
    elif failure.cut_off > failure.hung:
        sentences.append("Their VMs seem to run, but do not reach the API server.")
    elif failure.hung:
        sentences.append("Their VMs are powered on, but do not respond.")
    return " ".join(sentences)


def advice(failure: MassFailure) -> str:
    """Returns what a person should do, by the likeliest cause."""
    cause = failure.shared[0].kind if failure.shared else None
    if failure.down_in_azure:  # then neither our network nor our software is to blame
        return f"{_ADVICE['zone']} {_ROOM}" if cause == "zone" else _AZURE
    network = failure.cut_off or (failure.symptom == DOWN and not cause)
    if not cause:
        return ONE_CAUSE if network else _ROLLOUT
    if network and cause != "subnet":
        return f"{_WAY} {_ADVICE[cause]}"
    return _ADVICE[cause]


def about_pods(failure: MassFailure) -> str:
    """Says what failover does with the pods of the mass failure's dead nodes, where it is on."""
    if failure.was_held and not failure.down_in_azure:
        return (
            "No pod is being moved, since Azure does not say that these hosts are down and the "
            "pods may still run. They move once it does. Kubernetes evicts them after 5 min."
        )
    return (
        "Failover moves the pods that may run twice, past their budgets. The others need proof "
        "that they have stopped. `nodemend explain --live NODE` says why a pod has not moved."
    )
