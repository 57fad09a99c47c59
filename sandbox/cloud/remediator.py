"""AKS's own remediator: the other actor on every node."""

import asyncio
from dataclasses import dataclass

from sandbox.cloud.fleet import Fleet
from sandbox.cloud.maintenance import Maintenance
from sandbox.cloud.model import Fault, Machine, ScheduledEvent, now
from sandbox.drainers.autoscaler import TO_BE_DELETED
from sandbox.folder import Json
from sandbox.kube import manifests
from sandbox.layout import Step
from sandbox.tasks import spawn

_TAINT = "remediator.kubernetes.azure.com/unschedulable"
_EXEMPT = (manifests.SHUTDOWN_TAINT, TO_BE_DELETED)
# Its documented blind spots are network faults and nodes that never registered.
_SEEN = ("not-ready", "hung", "host-failure")
_STEPS: dict[Step, str] = {"restart": "Reboot", "reimage": "Reimage", "redeploy": "Redeploy"}
_RECOVERY_SECONDS = 2


@dataclass(frozen=True)
class Habits:
    #: None is every node.
    nodes: frozenset[str] | None = None
    #: A little under the 5 s of the sandbox's policy, so that AKS gets there first.
    after: float = 3
    rounds: int = 3
    #: Seconds between two looks at the nodes.
    every: float = 0.25


#: AKS repairs a node that has not been Ready for 5 min, which is 350 s after a hang.
REAL_HABITS = Habits(after=350, every=5)


class Remediator:
    def __init__(self, fleet: Fleet, maintenance: Maintenance) -> None:
        self._fleet = fleet
        self._maintenance = maintenance
        self._handled: set[Fault] = set()
        self._cordons: dict[ScheduledEvent, asyncio.Task[None]] = {}
        #: None while it is switched off.
        self.habits: Habits | None = None
        maintenance.listeners.append(self._on_event)

    async def run(self) -> None:
        while True:
            await asyncio.sleep((self.habits or Habits()).every)
            if not (habits := self.habits):
                continue
            for vm in self._fleet.machines.values():
                fault = vm.fault
                if not fault or fault.kind not in _SEEN or fault in self._handled:
                    continue
                if self._covers(vm) and (now() - fault.since).total_seconds() >= habits.after:
                    self._handled.add(fault)
                    spawn(self._repair(vm, fault, habits.rounds))

    def _covers(self, vm: Machine) -> bool:
        habits = self.habits
        return habits is not None and (habits.nodes is None or vm.name in habits.nodes)

    async def _repair(self, vm: Machine, fault: Fault, rounds: int) -> None:
        for step in [step for step in _STEPS if vm.linux or step != "redeploy"] * rounds:
            if vm.fault is not fault or not self._covers(vm) or await self._is_exempt(vm):
                return
            reason = f"Node{_STEPS[step]}"
            action = f"{_STEPS[step].lower()} action"
            await self._tell(vm, f"{reason}Start", f"Node auto-repair is initiating a {action}.")
            if vm.operation:
                await self._tell(vm, f"{reason}Error", f"The {action} failed: Conflict.")
            else:
                await self._maintenance.operate(vm, step).done.wait()
                await self._tell(vm, f"{reason}End", f"The {action} is completed.")
            await asyncio.sleep(_RECOVERY_SECONDS)

    async def _is_exempt(self, vm: Machine) -> bool:
        await vm.pool.cluster.plane.serving.wait()
        node = await vm.pool.cluster.plane.api.get(f"/api/v1/nodes/{vm.name}")
        return not node or any(taint["key"] in _EXEMPT for taint in node["spec"].get("taints", []))

    def _on_event(self, vm: Machine, event: ScheduledEvent) -> None:
        if event.status == "Scheduled":
            drains = event.source == "Platform" and event.type in ("Redeploy", "Preempt")
            if drains and self._covers(vm):
                self._cordons[event] = spawn(self._set_cordon(vm, on=True))
        elif event.status != "Started" and event in self._cordons:
            spawn(self._uncordon(vm, self._cordons.pop(event)))

    async def _uncordon(self, vm: Machine, cordon: asyncio.Task[None]) -> None:
        await cordon
        if not vm.removed.is_set():
            await self._set_cordon(vm, on=False)

    async def _set_cordon(self, vm: Machine, *, on: bool) -> None:
        def change(spec: Json) -> Json:
            others = [taint for taint in spec.get("taints", []) if taint["key"] != _TAINT]
            own = [{"key": _TAINT, "effect": "NoSchedule"}] if on else []
            return {"unschedulable": on, "taints": others + own}

        verb = "Cordon" if on else "Uncordon"
        await self._tell(vm, f"Node{verb}Start", f"{verb} started.", source="remediator")
        await vm.pool.cluster.plane.api.edit_spec(vm.name, change)
        await self._tell(vm, f"Node{verb}End", f"{verb} completed.", source="remediator")

    async def _tell(
        self, vm: Machine, reason: str, message: str, source: str = "aks-auto-repair"
    ) -> None:
        await vm.pool.cluster.plane.serving.wait()
        await vm.pool.cluster.plane.api.create(manifests.event(vm.name, source, reason, message))
