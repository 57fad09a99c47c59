"""Breaks VMs, reboots them and cures them."""

import asyncio
from collections.abc import Callable

from sandbox.cloud.event_grid import SystemTopics
from sandbox.cloud.fleet import Fleet
from sandbox.cloud.model import Fault, Machine, new_id
from sandbox.cloud.symptoms import Symptoms
from sandbox.folder import Json
from sandbox.kube.manifests import SHUTDOWN_TAINT
from sandbox.layout import Step
from sandbox.tasks import spawn

_STRENGTH = ("restart", "reimage", "redeploy", "nothing")
# Not `hung`: a guest that is stuck may go on, and its pods with it.
_ENDS_PODS = ("host-failure", "never-joined", "stopped")
# Longer than the sandbox's scan interval, and shorter than the time after which a node is due.
_FLAP_SECONDS = 2.5


class Faults:
    def __init__(self, fleet: Fleet, topics: SystemTopics) -> None:
        self._fleet = fleet
        self._topics = topics
        self._symptoms = Symptoms()

    async def inflict(self, vm: Machine, fault: Fault) -> None:
        if vm.fault_kind in ("stopped", "never-joined", "host-failure"):
            await self.heal(vm)  # these leave marks that the new fault would not lift
        vm.fault = fault
        await self._symptoms.begin(vm, fault)
        if fault.kind in _ENDS_PODS:
            self._fleet.containers.stop_all(vm)
        match fault.kind:
            case "never-joined":
                vm.set_provisioning("Succeeded")
                await self._fleet.remove_node(vm)
            case "stopped":
                vm.power = "deallocated"
                await self.set_shutdown_taint(vm, on=True)
                await self._fleet.kubelets[vm].mark_unknown()
            case "flapping":
                fault.dipped = True
                spawn(self._flap(vm, fault))
            case "host-failure":
                self._topics.host_failure(vm)
        if fault.kind in ("hung", "network", "host-failure"):
            spawn(self.notice_silence(vm, lambda: vm.fault is fault))
        await self._fleet.kubelets[vm].report()
        await self._symptoms.update(vm)

    async def heal(self, vm: Machine) -> None:
        was_stopped = vm.power != "running"
        if was_stopped or vm.fault_kind == "host-failure":
            vm.power, vm.boot_id = "running", new_id()
        self._cure(vm)
        if vm.operation is None and vm.provisioning != "Succeeded":
            vm.set_provisioning("Succeeded")
        await self._symptoms.update(vm)
        if vm.kubelet_is_up:
            await self._fleet.kubelets[vm].register()
        if was_stopped:
            await self.set_shutdown_taint(vm, on=False)

    async def reboot(self, vm: Machine, step: Step) -> None:
        async with vm.rebooting:
            was_ready, vm.booted = vm.ready, False
            self._fleet.containers.stop_all(vm)
            if was_ready:
                await self._fleet.kubelets[vm].report_shutdown()
            await asyncio.sleep(vm.pace.boot)
            await self.boot(vm, step)

    async def boot(self, vm: Machine, step: Step) -> None:
        """Brings the VM up after that step, which may have cured its fault."""
        vm.booted, vm.boot_id = True, new_id()
        cures = vm.fault and _STRENGTH.index(step) >= _STRENGTH.index(vm.fault.fixed_by)
        if cures and vm.power == "running":
            self._cure(vm)
        if not vm.fault:  # first, or a Ready node would show the condition for a moment
            await self._symptoms.update(vm)
        if vm.kubelet_is_up:
            await self._fleet.kubelets[vm].register(afresh=step == "reimage")
        await self._symptoms.update(vm)

    def _cure(self, vm: Machine) -> None:
        if vm.fault_kind == "host-failure":
            self._topics.availability(vm, available=True)
        vm.fault = None

    async def _flap(self, vm: Machine, fault: Fault) -> None:
        while vm.fault is fault and not vm.removed.is_set():
            await asyncio.sleep(_FLAP_SECONDS)
            fault.dipped = not fault.dipped
            await self._fleet.kubelets[vm].report()

    async def notice_silence(self, vm: Machine, is_silent: Callable[[], bool]) -> None:
        """Does what Kubernetes does about a silent node, where the pace is quicker than its own."""
        pace = vm.pace

        async def lasts_for(seconds: float | None) -> bool:
            if seconds is None:
                return False
            await asyncio.sleep(seconds)
            return is_silent() and not vm.removed.is_set()

        if await lasts_for(pace.unknown_after):
            await self._fleet.kubelets[vm].mark_unknown()
            if await lasts_for(pace.toleration):
                await self._fleet.pods[vm.pool.cluster].end_default_toleration(vm.name)

    async def set_shutdown_taint(self, vm: Machine, *, on: bool) -> None:
        """Adds or removes the taint by which the cloud provider marks a stopped VM's node."""
        vm.was_stopped |= on

        def change(spec: Json) -> Json:
            others = [taint for taint in spec.get("taints", []) if taint["key"] != SHUTDOWN_TAINT]
            ours = [{"key": SHUTDOWN_TAINT, "effect": "NoSchedule"}] if on else []
            return {"taints": others + ours}

        plane = vm.pool.cluster.plane
        await plane.when_serving(lambda: plane.api.edit_spec(vm.name, change))
