"""Reads and scales managed clusters and their pools, through azure-mgmt-containerservice."""

import base64
import math
import threading
import time
from collections.abc import Callable
from functools import cache

import yaml
from azure.core import MatchConditions
from azure.core.credentials import TokenCredential
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.containerservice.models import AgentPoolDeleteMachinesParameter
from cachetools import TLRUCache

from shared.adapters import agent_pools
from shared.adapters.azure_common import arm_options, calling_arm, field_at, send_once
from shared.adapters.kube.access import Access, with_entra
from shared.adapters.permissions import Arm
from shared.model.arm_objects import Cluster, Pool
from shared.model.copying import replace
from shared.model.errors import Conflict, Forbidden, Refused, Throttled, Unavailable
from shared.model.ids import ClusterId, MachineId
from shared.settings import Settings

_POOLS = "Microsoft.ContainerService/managedClusters/agentPools"
_TO_SCALE = (f"{_POOLS}/read", f"{_POOLS}/write")
_TO_JOIN = ("Microsoft.Network/virtualNetworks/subnets/join/action",)
#: An answer stands in for a throttled read until it is this many seconds old.
_STANDS_IN_FOR = 10


class AksAdapter:
    """An AksAdapter makes the calls of the `Aks` protocol against ARM."""

    def __init__(
        self,
        settings: Settings,
        credential: TokenCredential,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        #: Holds each cluster's last answer, after the last time at which that may stand in.
        self._answers: TLRUCache[ClusterId, tuple[float, Cluster]] = TLRUCache(
            math.inf, lambda _, answer, __: math.nextafter(answer[0], math.inf), clock
        )
        self._lock = threading.Lock()
        self._settings = settings
        self._credential = credential
        self._client = cache(
            lambda subscription: ContainerServiceClient(
                credential, subscription, **arm_options(settings)
            )
        )

    def cluster(self, cluster: ClusterId) -> Cluster:
        """Returns the cluster with its pools, or a recent answer marked stale if AKS throttles.

        AKS allows one read of a cluster a second, which all of the cluster's repairs must share.
        """
        until = self._clock() + _STANDS_IN_FOR
        try:
            found = self._read(cluster)
        except Throttled:
            with self._lock:
                last = self._answers.get(cluster)
            if last:
                return replace(last[1], stale=True)
            raise
        with self._lock:
            self._answers[cluster] = until, found
        return found

    def _read(self, cluster: ClusterId) -> Cluster:
        with calling_arm(f"read cluster {cluster.name}"):
            client = self._client(cluster.subscription)
            properties = client.managed_clusters.get(cluster.group, cluster.name)["properties"]
        profiles = properties.get("agentPoolProfiles") or ()
        return Cluster(
            subscription=cluster.subscription,
            node_group=properties["nodeResourceGroup"],
            state=properties.get("provisioningState", "").lower(),
            stopped=agent_pools.is_stopped(properties),
            locked=field_at(properties, "nodeResourceGroupProfile", "restrictionLevel")
            == "ReadOnly",
            entra=bool(properties.get("aadProfile")),
            pools={pool["name"]: agent_pools.read(pool) for pool in profiles},
            auto_provisioning=field_at(properties, "nodeProvisioningProfile", "mode") == "Auto",
        )

    def access(self, cluster: ClusterId) -> Access:
        """Returns the address of the cluster's API server, its CA, and a source of tokens."""
        entra = self.cluster(cluster).entra
        if not entra and not self._settings.allow_admin_credential:
            raise Forbidden(
                f"Cluster {cluster.name} has no Entra ID integration, so Azure would hand out an "
                "admin credential. Enable Entra ID on it (az aks update --enable-aad), or set "
                "NODEMEND_ALLOW_ADMIN_CREDENTIAL to true."
            )
        with calling_arm(f"get the address of cluster {cluster.name}"):
            clusters = self._client(cluster.subscription).managed_clusters
            answer = clusters.list_cluster_user_credentials(cluster.group, cluster.name)
        try:
            kubeconfig = yaml.safe_load((answer.kubeconfigs or [])[0].value or b"")
            server = kubeconfig["clusters"][0]["cluster"]
            authority = base64.b64decode(server["certificate-authority-data"]).decode()
            if entra:
                return with_entra(server["server"], authority, self._credential)
            token = str(kubeconfig["users"][0]["user"]["token"])
            return Access(server["server"], authority, lambda: token)
        except (yaml.YAMLError, LookupError, TypeError, ValueError):  # their text may quote a key
            raise Unavailable(f"ARM gave no usable kubeconfig for {cluster.name}.") from None

    def machine_name(self, cluster: ClusterId, pool: str, machine: MachineId) -> str | None:
        """Returns the name that deleteMachines takes for the VM, or None if the pool lacks it."""
        with calling_arm(f"list the machines of pool {pool}"):
            machines = self._client(cluster.subscription).machines
            for found in machines.list(cluster.group, cluster.name, pool):
                vm = field_at(found, "properties", "resourceId") or ""
                if MachineId.parse(vm) == machine:
                    return str(found["name"])
        return None

    def lacks_to_grow(self, cluster: ClusterId, pool: Pool) -> list[str]:
        """Returns the ARM actions that `grow` needs for this pool, and nodemend lacks."""
        arm, lacking = Arm(self._settings, self._credential), []
        subnets = {subnet: _TO_JOIN for subnet in (pool.subnet, pool.pod_subnet) if subnet}
        for scope, actions in {str(cluster): _TO_SCALE, **subnets}.items():
            missing = arm.lacking(scope, actions)
            lacking += [f"{action} on {scope.rpartition('/')[2]}" for action in missing]
        return lacking

    def delete_machine(
        self, cluster: ClusterId, pool: str, name: str, request_id: str
    ) -> str | None:
        """Asks AKS, once, to delete the machine. Returns the URL to poll, if ARM names one."""
        begin = self._client(cluster.subscription).agent_pools.begin_delete_machines
        machines = AgentPoolDeleteMachinesParameter(machine_names=[name])
        with calling_arm(f"delete machine {name}"):
            return send_once(
                begin, cluster.group, cluster.name, pool, machines, request_id=request_id
            )

    def grow(self, cluster: ClusterId, name: str, size: int, vm_size: str = "") -> None:
        """Raises a pool to `size`, or in a VirtualMachines pool its VMs of `vm_size`.

        It never lowers a count, which would delete healthy nodes.
        """
        pools = self._client(cluster.subscription).agent_pools
        with calling_arm(f"scale pool {name}"):
            document = pools.get(cluster.group, cluster.name, name)
            properties = document["properties"]
            pool = agent_pools.read(properties)
            if (scale := pool.scale(vm_size)) is None:
                raise Refused(f"Pool {name} has no scale profile for {vm_size or 'the VM'}.")
            if scale.autoscaled or not scale.is_below(size):
                return
            if pool.state != "succeeded":
                raise Conflict(f"Pool {name} is {pool.state}, so nodemend does not scale it now.")
            agent_pools.resize(properties, vm_size, max(size, scale.wanted, scale.present))
            etag = properties.get("eTag")
            pools.begin_create_or_update(
                cluster.group,
                cluster.name,
                name,
                document,
                etag=etag,
                match_condition=MatchConditions.IfNotModified if etag else None,
                polling=False,
            )
