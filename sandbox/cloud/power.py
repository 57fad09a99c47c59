"""Powers VMs off and starts them, as ARM does when it is asked to."""

import asyncio
from collections.abc import Awaitable, Callable

from sandbox.cloud.event_grid import SystemTopics
from sandbox.cloud.faults import Faults
from sandbox.cloud.fleet import Fleet
from sandbox.cloud.model import Machine, Operation
from sandbox.layout import PowerAction
from sandbox.tasks import happens, spawn

_LOOK_SECONDS = 0.2


class Power:
    """Neither operation raises a scheduled event here, so Azure never holds one back."""

    def __init__(self, fleet: Fleet, faults: Faults, topics: SystemTopics) -> None:
        self._fleet = fleet
        self._faults = faults
        self._topics = topics

    def operate(
        self, vm: Machine, action: PowerAction, *, hang: float = 0, error: str | None = None
    ) -> Operation:
        """Begins the operation. One that finds the VM as it is asked for only succeeds."""
        operation = vm.begin_operation()
        spawn(self._operate(vm, action, hang, error))
        return operation

    async def _operate(
        self, vm: Machine, action: PowerAction, hang: float, error: str | None
    ) -> None:
        if not await happens(vm.removed, within=hang) and not error:
            if action == "power-off" and vm.power == "running":
                await _change(vm, "stopping", vm.pace.power_off, self._stop)
            elif action == "start" and vm.power != "running":
                await _change(vm, "starting", vm.pace.start, self._start)
        self._fleet.end_operation(vm, action, error)

    async def _stop(self, vm: Machine) -> None:
        boot_id, vm.power = vm.boot_id, "stopped"
        self._fleet.containers.stop_all(vm)
        self._topics.stopped_by_user(vm)

        def is_off() -> bool:
            return vm.boot_id == boot_id and vm.power != "running"

        if vm.shown_ready:
            spawn(self._faults.notice_silence(vm, is_off))
        spawn(self._taint_when_noticed(vm, is_off))

    async def _start(self, vm: Machine) -> None:
        vm.power = "running"
        if vm.fault_kind == "stopped":
            vm.fault = None
        if vm.fault_kind != "host-failure":
            self._topics.availability(vm, available=True)
        await self._faults.boot(vm, "restart")

    async def _taint_when_noticed(self, vm: Machine, is_off: Callable[[], bool]) -> None:
        """Waits as the cloud provider does, for a node that is not Ready and a VM at rest."""
        await asyncio.sleep(vm.pace.shutdown_taint)
        while is_off() and not vm.removed.is_set():
            if not vm.shown_ready and vm.provisioning == "Succeeded":
                await self._faults.set_shutdown_taint(vm, on=True)
                return
            await asyncio.sleep(_LOOK_SECONDS)


async def _change(
    vm: Machine, shown: str, seconds: float, finish: Callable[[Machine], Awaitable[None]]
) -> None:
    """Has ARM show a state in between, while the VM and its pods stay as they were."""
    vm.changing_power = shown
    if not await happens(vm.removed, within=seconds):
        await finish(vm)
    vm.changing_power = None
