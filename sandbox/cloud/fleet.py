"""Finds, adds and removes the simulated clusters, pools and VMs."""

import asyncio
import difflib
import itertools
import re
from collections.abc import Mapping, Sequence

from sandbox.addons.install import install
from sandbox.cloud.disks import Disks
from sandbox.cloud.model import AgentPool, Machine, ManagedCluster, new_id, now
from sandbox.errors import SandboxError
from sandbox.folder import Folder, Json
from sandbox.kube import manifests
from sandbox.kube.containers import Containers
from sandbox.kube.kubelet import Kubelet
from sandbox.kube.pods import Pods
from sandbox.kube.volumes import Volumes, claims_of
from sandbox.layout import Pool
from sandbox.tasks import spawn


class Fleet:
    def __init__(self, folder: Folder) -> None:
        self.containers = Containers(folder.pod_runs)
        self.disks = Disks(folder.calls)
        self._operations = folder.vm_operations
        self.clusters: dict[str, ManagedCluster] = {}
        #: By node name, which is unique across the clusters.
        self.machines: dict[str, Machine] = {}
        self.kubelets: dict[Machine, Kubelet] = {}
        self.pods: dict[ManagedCluster, Pods] = {}
        #: The node name of every VM there has been, by its ARM id in lower case.
        self.names: dict[str, str] = {}
        self._numbers = itertools.count()

    def cluster(self, name: str | None = None) -> ManagedCluster:
        return _find("cluster", name or next(iter(self.clusters)), self.clusters)

    def pool(self, name: str, cluster: str | None = None) -> AgentPool:
        return _find("pool", name, self.cluster(cluster).pools)

    def machine(self, name: str) -> Machine:
        return _find("node", name, self.machines)

    async def populate(self, cluster: ManagedCluster) -> None:
        volumes = Volumes(cluster.plane.api, self.disks) if cluster.layout.controllers else None
        self.pods[cluster] = Pods(cluster.plane, self.machines, self.containers, volumes)
        if volumes:
            volumes.nodes.on_change.append(self._show_to_kubelet)
            await install(cluster, volumes, self.disks, self.machines)
        spawn(self.pods[cluster].run())
        for name in ("default", "kube-node-lease"):  # the API server makes them a moment later
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            await cluster.plane.api.create(namespace)
        await asyncio.gather(*(self.add_pool(cluster, pool) for pool in cluster.layout.pools))

    def _show_to_kubelet(self, node: Json) -> None:
        if vm := self.machines.get(node["metadata"]["name"]):
            self.kubelets[vm].note(node)

    def end_operation(self, vm: Machine, action: str, error: str | None) -> None:
        """Ends the VM's operation in ARM, and records it."""
        operation, vm.operation = vm.operation, None
        assert operation
        vm.set_provisioning("Failed" if error else "Succeeded", error)
        operation.end("OperationPreempted" if vm.removed.is_set() else error)
        self._operations.add(node=vm.name, operation=action, status=operation.status)

    async def add_pool(self, cluster: ManagedCluster, layout: Pool) -> list[Machine]:
        if cluster not in self.pods:
            raise SandboxError(f"{cluster.layout.name} has no API server of its own.")
        if layout.name in cluster.pools or not re.fullmatch(
            r"[a-z0-9][a-z0-9._-]{0,62}", layout.name
        ):
            raise SandboxError(f"A pool needs a new name in lower case, not {layout.name!r}.")
        pool = cluster.pools[layout.name] = AgentPool(cluster, layout, layout.autoscaling)
        machines = self.create(pool, layout.instances)
        await asyncio.gather(*map(self.join, machines))
        await asyncio.gather(*(self.add_pods(vm, layout.pods, {}, {}) for vm in machines))
        return machines

    def create(self, pool: AgentPool, instances: Sequence[int | str]) -> list[Machine]:
        """VMs that ARM knows, and Kubernetes does not yet."""
        created = []
        for instance in instances:
            if isinstance(instance, str) and not pool.layout.plain_vms:
                raise SandboxError(f"A scale set's instance ids are numbers, not {instance!r}.")
            vm = Machine(pool, instance, next(self._numbers))
            if vm.name in self.machines:
                raise SandboxError(f"There is a node {vm.name} already.")
            self.machines[vm.name] = pool.machines[vm.name] = vm
            self.names[vm.id.lower()] = vm.name
            self.kubelets[vm] = Kubelet(vm, self.pods[pool.cluster])
            if isinstance(instance, int):
                pool.next_instance = max(pool.next_instance, instance + 1)
            created.append(vm)
        pool.etag = new_id()
        return created

    async def grow(
        self,
        pool: AgentPool,
        instances: int | Sequence[int | str],
        size: str | None = None,
        zone: str | None = None,
    ) -> list[Machine]:
        if zone is not None and zone not in pool.layout.zones:
            raise SandboxError(f"The pool {pool.layout.name} is not in the zone {zone!r}.")
        machines = self.order(pool, instances, size)
        for vm in machines:
            vm.zone = zone or vm.zone
        await self.provision(machines, pool.pace.create)
        return machines

    def order(
        self, pool: AgentPool, instances: int | Sequence[int | str], size: str | None = None
    ) -> list[Machine]:
        """Adds VMs that ARM shows as Creating, until they are provisioned."""
        if isinstance(instances, int):
            instances = range(pool.next_instance, pool.next_instance + instances)
        machines = self.create(pool, instances)
        for vm in machines:
            vm.created, vm.booted, vm.size = now(), False, size or vm.size
            vm.set_provisioning("Creating")
        return machines

    async def provision(self, machines: list[Machine], seconds: float) -> None:
        """Takes so many seconds to bring up VMs that were ordered, and registers their Nodes."""
        await asyncio.sleep(seconds)
        machines = [vm for vm in machines if not vm.removed.is_set()]
        for vm in machines:
            vm.booted = True
            vm.set_provisioning("Succeeded")
        await asyncio.gather(*(self.join(vm, afresh=True) for vm in machines))

    async def delete(self, machines: list[Machine]) -> None:
        """Removes VMs as ARM does, which shows them as Deleting first."""
        for vm in machines:
            vm.set_provisioning("Deleting")
        if machines:
            await asyncio.sleep(0.7)
            await asyncio.gather(*map(self.remove, machines))

    async def join(self, vm: Machine, *, afresh: bool = False) -> None:
        await self.kubelets[vm].register(afresh=afresh)
        if interval := vm.pool.layout.lease_seconds:
            spawn(self.kubelets[vm].send_heartbeats(max(interval, vm.pace.heartbeat)))

    async def remove(self, vm: Machine, *, keep_node: bool = False) -> None:
        if vm.removed.is_set():
            return
        vm.removed.set()
        self.containers.stop_all(vm)
        self.disks.detach_all(vm)
        del self.machines[vm.name], vm.pool.machines[vm.name]
        vm.pool.etag = new_id()
        for event in vm.events:
            event.withdrawn.set()
        if keep_node:
            await self.kubelets[vm].mark_unknown()
        else:
            await asyncio.sleep(0.5)  # the cloud controller takes a while to notice
            await self.remove_node(vm)

    async def remove_node(self, vm: Machine) -> None:
        async def remove() -> None:
            if self.machines.get(vm.name, vm) is vm and not vm.kubelet_is_up:  # else it is back
                await self.kubelets[vm].deregister()
                await self.pods[vm.pool.cluster].collect(vm.name)

        await vm.pool.cluster.plane.when_serving(remove)

    async def add_pods(self, vm: Machine, count: int, metadata: Json, spec: Json) -> list[str]:
        """Returns their names once they run, or at once if the node or a claim may stop that."""
        cluster = vm.pool.cluster
        names = [f"pod-{new_id()[-12:]}" for _ in range(count)]
        wanted = (manifests.pod(vm.name, {"name": name, **metadata}, spec) for name in names)
        for pod in await asyncio.gather(*map(cluster.plane.api.create, wanted)):
            if pod is None:
                raise SandboxError("Cannot create the pod. Does its namespace exist?")
            if claims_of(pod):
                continue
            while vm.ready and not self.pods[cluster].started(vm.name, pod["metadata"]["uid"]):
                await asyncio.sleep(0.05)
        return names


def _find[T](kind: str, name: str, known: Mapping[str, T]) -> T:
    if name in known:
        return known[name]
    similar = ", ".join(difflib.get_close_matches(name, known, cutoff=0))
    raise SandboxError(f"The sandbox has no {kind} {name!r}. The nearest names: {similar}.")
