"""Reads what the hooks need to know about a cluster."""

from dataclasses import dataclass

from infra.hooks import arm, environment
from infra.hooks.programs import HookError

VERSION = "2024-09-01"


@dataclass(frozen=True)
class Cluster:
    """Holds the facts about an AKS cluster that decide how the app is given access."""

    id: str
    node_group: str
    entra: bool
    #: Says whether the API server is private, or open only to listed addresses.
    restricted_access: bool
    locked_down: bool
    stopped: bool
    #: Lists the subnets of its nodes and pods, where the network is the customer's.
    subnets: tuple[str, ...]

    @property
    def subscription(self) -> str:
        """Returns the id of the cluster's subscription."""
        return arm.subscription_of(self.id)

    @property
    def group(self) -> str:
        """Returns the name of the cluster's resource group."""
        return self.id.split("/")[4]

    @property
    def name(self) -> str:
        """Returns the cluster's name."""
        return self.id.split("/")[8]

    @property
    def node_group_id(self) -> str:
        """Returns the ARM id of the node resource group."""
        return f"/subscriptions/{self.subscription}/resourceGroups/{self.node_group}"


def is_cluster(resource_id: str) -> bool:
    """Says whether an ARM id is a cluster's. The ledger holds topics too."""
    return "/providers/microsoft.containerservice/" in resource_id.lower()


def find(cluster_id: str) -> Cluster | None:
    """Reads a cluster from ARM, or returns None if it does not exist."""
    resource = arm.get(cluster_id, VERSION)
    if not resource:
        return None
    properties = resource["properties"]
    access = properties.get("apiServerAccessProfile") or {}
    lockdown = properties.get("nodeResourceGroupProfile") or {}
    pools = properties.get("agentPoolProfiles") or ()
    subnets = (pool.get(key) for pool in pools for key in ("vnetSubnetID", "podSubnetID"))
    return Cluster(
        id=cluster_id,
        node_group=properties["nodeResourceGroup"],
        entra=bool(properties.get("aadProfile")),
        restricted_access=bool(
            access.get("enablePrivateCluster") or access.get("authorizedIPRanges")
        ),
        locked_down=lockdown.get("restrictionLevel") == "ReadOnly",
        stopped=(properties.get("powerState") or {}).get("code") == "Stopped",
        subnets=tuple(filter(None, subnets)),
    )


def watched() -> list[Cluster]:
    """Reads the clusters of NODEMEND_CLUSTERS, which must all exist."""
    found = []
    for cluster_id in environment.listed("NODEMEND_CLUSTERS"):
        cluster = find(cluster_id)
        if not cluster:
            raise HookError(f"There is no cluster {cluster_id}. Correct NODEMEND_CLUSTERS.")
        found.append(cluster)
    return found
