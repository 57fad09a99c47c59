"""Does to one node what an AKS upgrade does, and writes the Events that AKS writes."""

import asyncio

from sandbox.cloud.fleet import Fleet
from sandbox.cloud.maintenance import Maintenance
from sandbox.cloud.model import Machine
from sandbox.drainers.drainability import SCALE_DOWN_DISABLED
from sandbox.drainers.eviction import Evictor
from sandbox.errors import SandboxError
from sandbox.folder import Journal, Json
from sandbox.kube import manifests
from sandbox.kube.api import Refusal
from sandbox.kube.conditions import shows_ready
from sandbox.kube.informer import key_of
from sandbox.tasks import until

_MARKS = {
    SCALE_DOWN_DISABLED: "true",
    "kubernetes.azure.com/azure-cluster-autoscaler-scale-down-disabled-reason": "upgrade",
}
_NOT_READY = "node.kubernetes.io/not-ready"
_RETRY_SECONDS = 5
# A new Node is NotReady for this long, until its network plugin has started.
_NETWORK_SECONDS = 0.5
# How long AKS waits for a node to be Ready is not documented.
_READY_SECONDS = 600


class UpgradeFailed(SandboxError):
    """An UpgradeFailed ends an upgrade, and says why."""


class UpgradeSteps:
    """Each step acts on one node, and raises UpgradeFailed if the upgrade cannot go on."""

    def __init__(self, fleet: Fleet, maintenance: Maintenance, journal: Journal) -> None:
        self._fleet = fleet
        self._maintenance = maintenance
        self._journal = journal

    async def surge(self, vm: Machine) -> None:
        """Creates and boots a VM that has been ordered, and waits until it can take pods."""
        vm.has_network, pace = False, vm.pace
        await self._fleet.provision([vm], pace.surge)
        await self._until_ready(vm)
        pool = vm.pool.layout.name
        await self._tell(vm, "Surge", f"Created a surge node {vm.name} for agentpool {pool}")
        self._log(vm, "surged")

    async def cordon(self, vm: Machine) -> None:
        """Cordons the node, and marks it as being upgraded."""
        await self._tell(vm, "Cordon", f"Cordoning node: {vm.name}")
        await self._set_cordon(vm, on=True)
        self._log(vm, "cordoned")

    async def uncordon(self, vm: Machine) -> None:
        """Gives back a node that could not be drained."""
        await self._set_cordon(vm, on=False)
        self._log(vm, "uncordoned")

    async def drain(self, vm: Machine) -> None:
        """Evicts the node's pods and waits for them to go. Only a 429 is tried again."""
        evictor = Evictor(vm)

        async def on_refusal(pod: Json, refusal: Refusal) -> None:
            if refusal.status != 429:
                raise UpgradeFailed(
                    f"Drain node {vm.name} failed when evicting pod {key_of(pod)}, "
                    f"with status {refusal.status}: {refusal.message}"
                )
            blocked = "Eviction blocked by Too Many Requests (usually a pdb)"
            await self._tell(vm, "Drain", f"{blocked}: {pod['metadata']['name']}", warning=True)

        await self._tell(vm, "Drain", f"Draining node: {vm.name}")
        try:
            async with asyncio.timeout(vm.pool.upgrade_settings.drain_timeout):
                pods = await evictor.pods()
                await evictor.evict(pods, _RETRY_SECONDS, on_refusal)
                await evictor.until_gone(pods)
        except (TimeoutError, UpgradeFailed) as error:
            why = str(error) or f"Drain node {vm.name} timed out. {evictor.obstacle()}"
            await self._tell(vm, "Drain", f"Error draining node: {why}", warning=True)
            raise UpgradeFailed(why) from None
        self._log(vm, "drained", pods=[key_of(pod) for pod in pods])

    async def reimage(self, vm: Machine) -> None:
        """Deletes the Node, reimages its VM, and waits until the new Node can take pods."""
        await self._tell(vm, "Upgrade", f"Deleting node {vm.name} from API server")
        vm.booted = vm.has_network = False
        self._fleet.containers.stop_all(vm)
        await self._fleet.remove_node(vm)
        await self._tell(vm, "Upgrade", f"Reimaging node: {vm.name}")
        while vm.operation:
            await vm.operation.done.wait()
        await self._maintenance.operate(vm, "reimage").done.wait()
        await self._until_ready(vm)
        await self._tell(vm, "Upgrade", f"Successfully upgraded node: {vm.name}")
        self._log(vm, "reimaged")

    async def delete(self, vm: Machine) -> None:
        """Deletes a surge node that has been drained."""
        await self._tell(vm, "Surge", f"Removing surge node: {vm.name}")
        await self._fleet.delete([vm])
        self._log(vm, "deleted")

    async def _until_ready(self, vm: Machine) -> None:
        async def takes_pods_or_is_gone() -> bool:
            node = await vm.pool.cluster.plane.api.get(f"/api/v1/nodes/{vm.name}")
            if vm.removed.is_set() or not node:
                return vm.removed.is_set()
            taints = {taint["key"] for taint in node["spec"].get("taints", ())}
            return shows_ready(node) and _NOT_READY not in taints

        await asyncio.sleep(_NETWORK_SECONDS)
        vm.has_network = True
        await self._fleet.kubelets[vm].report()
        try:
            await asyncio.wait_for(until(takes_pods_or_is_gone), _READY_SECONDS)
        except TimeoutError:
            raise UpgradeFailed(f"The node {vm.name} did not become Ready.") from None

    async def _set_cordon(self, vm: Machine, *, on: bool) -> None:
        marks = _MARKS if on else dict.fromkeys(_MARKS)
        change = {"metadata": {"annotations": marks}, "spec": {"unschedulable": on}}
        await vm.pool.cluster.plane.serving.wait()
        await vm.pool.cluster.plane.api.patch(f"/api/v1/nodes/{vm.name}", change)

    async def _tell(self, vm: Machine, reason: str, message: str, *, warning: bool = False) -> None:
        event = manifests.event(vm.name, "upgrader", reason, message)
        await vm.pool.cluster.plane.serving.wait()
        await vm.pool.cluster.plane.api.create(event | {"type": "Warning" if warning else "Normal"})

    def _log(self, vm: Machine, state: str, **details: object) -> None:
        pool = vm.pool.layout.name
        self._journal.add(kind="upgrade-node", pool=pool, node=vm.name, state=state, **details)
