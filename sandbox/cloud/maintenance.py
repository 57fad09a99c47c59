"""Scheduled events, from the notice to the end, and the VM operations that raise their own."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from sandbox.cloud.event_grid import SystemTopics
from sandbox.cloud.faults import Faults
from sandbox.cloud.fleet import Fleet
from sandbox.cloud.model import Machine, Operation, ScheduledEvent, new_id, now
from sandbox.errors import SandboxError
from sandbox.layout import EventType, Route, Step
from sandbox.tasks import any_happens, happens, spawn

_DESCRIPTIONS = {
    "Freeze": "The host is being patched.",
    "Reboot": "The host is being restarted.",
    "Redeploy": "The VM will be moved to a different host.",
}
_REQUESTED = {"restart": "restarted", "reimage": "reimaged", "redeploy": "redeployed"}
# Where the pace has no hold, the node problem detector approves a user's event in this time.
_APPROVAL_SECONDS = 0.3
_SHORT_NOTICE = {"restart": 15, "reimage": 15, "redeploy": 10}


class Maintenance:
    def __init__(self, fleet: Fleet, faults: Faults, topics: SystemTopics) -> None:
        self._fleet = fleet
        self._faults = faults
        self._topics = topics
        #: Told of each change in an event's status.
        self.listeners: list[Callable[[Machine, ScheduledEvent], None]] = []
        #: The VMs that each event names, by its id. An event that is over can still be approved.
        self._named: dict[str, list[Machine]] = {}

    async def schedule(
        self, machines: Sequence[Machine], kind: EventType, seconds: float, via: Route
    ) -> ScheduledEvent:
        """Announces one event for all the VMs. Each has a copy, and Event Grid sends the first."""
        if len({vm.event_owner for vm in machines}) > 1:
            raise SandboxError("One event can name several VMs only if they share a scale set.")
        event_id, not_before = new_id(), _whole_second_after(seconds)
        self._named[event_id] = list(machines)
        events = [
            ScheduledEvent(
                kind,
                not_before,
                _DESCRIPTIONS.get(kind, ""),
                by_event_grid=via != "condition" and vm is machines[0],
                by_condition=via == "condition" or (via == "both" and vm.linux),
                id=event_id,
            )
            for vm in machines
        ]
        for vm, event in zip(machines, events, strict=True):
            await self._announce(vm, event, "Scheduled")
            spawn(self._carry_out(vm, event))
        return events[0]

    async def cancel(self, vm: Machine, kind: EventType | None) -> None:
        for pending in _pending(vm, kind):
            for named, event in self._copies(pending.id):
                event.withdrawn.set()
                await self._announce(named, event, "Canceled")

    async def approve_all(self, vm: Machine) -> None:
        """Lets the platform's events start before their time, as whoever runs on the VM may."""
        for pending in _pending(vm, None):
            for named, event in self._copies(pending.id):
                await self._announce(named, event, "Started")
                spawn(self._happen(named, event))

    def approve(self, event_id: str) -> None:
        """Lets the event start on every VM that it names."""
        for _, event in self._copies(event_id):
            event.approved.set()

    def named_by(self, event_id: str) -> list[Machine]:
        """Returns the VMs that the event names, or none if there has been no such event."""
        return self._named.get(event_id, [])

    def _copies(self, event_id: str) -> list[tuple[Machine, ScheduledEvent]]:
        """Returns each VM on which the event is still to start, with its copy."""
        copies = ((vm, event) for vm in self.named_by(event_id) for event in vm.events)
        return [(vm, e) for vm, e in copies if (e.id, e.status) == (event_id, "Scheduled")]

    def operate(
        self, vm: Machine, step: Step, *, hang: float = 0, error: str | None = None
    ) -> Operation:
        operation = vm.begin_operation()
        spawn(self._operate(vm, step, hang, error))
        return operation

    async def _operate(self, vm: Machine, step: Step, hang: float, error: str | None) -> None:
        hold = {"restart": vm.pace.restart_hold, "redeploy": vm.pace.redeploy_hold}.get(step, 0)
        event = ScheduledEvent(
            "Redeploy" if step == "redeploy" else "Reboot",
            now().replace(microsecond=0) + timedelta(seconds=hold or _SHORT_NOTICE[step]),
            f"Virtual machine is going to be {_REQUESTED[step]} as requested by authorized user.",
            # Azure announces a reimage only on a scale set that has opted in.
            by_event_grid=step != "reimage",
            by_condition=vm.linux and step != "reimage",
            source="User",
        )
        self._named[event.id] = [vm]
        await self._announce(vm, event, "Scheduled")
        await any_happens(event.approved, vm.removed, within=hold)
        if await happens(vm.removed, within=_APPROVAL_SECONDS + hang) or error:
            await self._announce(vm, event, "Canceled")
        else:
            await self._announce(vm, event, "Started")
            await self._faults.reboot(vm, step)
            await self._announce(vm, event, "Completed")
        self._fleet.end_operation(vm, step, error)

    async def _carry_out(self, vm: Machine, event: ScheduledEvent) -> None:
        notice = (event.not_before - now()).total_seconds()
        await any_happens(event.approved, event.withdrawn, within=notice)
        if event.withdrawn.is_set():
            if event.status == "Scheduled":
                await self._announce(vm, event, "Canceled")
        elif event.status == "Scheduled":
            await self._announce(vm, event, "Started")
            await self._happen(vm, event)

    async def _happen(self, vm: Machine, event: ScheduledEvent) -> None:
        await asyncio.sleep(1 if event.type == "Freeze" else 0.2)
        if event.type in ("Preempt", "Terminate"):
            await self._fleet.remove(vm)
        elif event.type != "Freeze":
            await self._faults.reboot(vm, "restart" if event.type == "Reboot" else "redeploy")
        await self._announce(vm, event, "Completed")

    async def _announce(self, vm: Machine, event: ScheduledEvent, status: str) -> None:
        event.status = status
        if status == "Scheduled":
            vm.events.append(event)
        elif status != "Started":
            vm.events.remove(event)
        if event.by_event_grid:
            self._topics.scheduled_event(vm, event, self._named[event.id])
        for listener in self.listeners:
            listener(vm, event)
        await self._fleet.kubelets[vm].report()


def _whole_second_after(seconds: float) -> datetime:
    """Rounds up, since NotBefore has no fraction and a notice must not be shorter than asked."""
    return (now() + timedelta(seconds=seconds, microseconds=999_999)).replace(microsecond=0)


def _pending(vm: Machine, kind: EventType | None) -> list[ScheduledEvent]:
    pending = [
        event
        for event in vm.events
        if (event.source, event.status) == ("Platform", "Scheduled") and kind in (None, event.type)
    ]
    if not pending:
        raise SandboxError(f"{vm.name} has no {kind or 'event'} that is still to start.")
    return pending
