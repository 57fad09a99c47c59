"""Finds the most likely cause of a fault in what Kubernetes and Azure show of the node. It is pure.

Each clue has a weight, which is halved if it is not near the fault in time. The heaviest is the
likely cause, and if none is heavy enough there is none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from repair.health import kernel_log
from repair.health.kernel_log import Weight
from shared.model.arm_objects import Vm
from shared.model.kube_objects import Condition, Node, NodeEvent
from shared.model.node_history import Fault, HostHealth

_NEAR = timedelta(minutes=5)
_FAR = timedelta(minutes=15)
#: How old a condition that is still True may be. A node can run for hours on a read-only disk.
_STANDING = timedelta(hours=6)
#: The problem detector posts even an unchanged condition every 5 min.
_RENEWED_WITHIN = timedelta(minutes=6)

_CONDITIONS = {
    "ReadonlyFilesystem": Weight.DISK,
    "FilesystemCorruptionProblem": Weight.DISK,
    "KernelDeadlock": Weight.STUCK,
    "DiskPressure": Weight.PRESSURE,
    "MemoryPressure": Weight.PRESSURE,
    "PIDPressure": Weight.PRESSURE,
    "ContainerRuntimeProblem": Weight.RUNTIME,
    "KubeletProblem": Weight.KUBELET,
    "FrequentContainerdRestart": Weight.RESTARTS,
    "FrequentKubeletRestart": Weight.RESTARTS,
}
#: The Event that a condition raises, with the condition and the Event that takes it back. A quiet
#: node's pressure conditions are Unknown, so only these Events still show them.
_RAISED = {
    "NodeHasDiskPressure": ("DiskPressure", "NodeHasNoDiskPressure"),
    "NodeHasInsufficientMemory": ("MemoryPressure", "NodeHasSufficientMemory"),
    "NodeHasInsufficientPID": ("PIDPressure", "NodeHasSufficientPID"),
    "ContainerRuntimeIsDown": ("ContainerRuntimeProblem", "ContainerRuntimeIsUp"),
    "KubeletIsDown": ("KubeletProblem", "KubeletIsUp"),
    "FilesystemIsReadOnly": ("ReadonlyFilesystem", "FilesystemIsNotReadOnly"),
    "FilesystemCorruptionDetected": ("FilesystemCorruptionProblem", "FilesystemIsOK"),
}
#: Resource Health's other annotations are routine, or report what somebody asked for.
_ANNOTATIONS = {
    "AccelnetUnhealthy",
    "LiveMigrationFailure",
    "VirtualMachineCrashed",
    "VirtualMachineHostCrashed",
    "VirtualMachineHostRebootedForRepair",
    "VirtualMachineMigrationInitiatedForRepair",
    "VirtualMachinePlannedFreezeFailed",
    "VirtualMachineProvisioningTimedOut",
    "VirtualMachineStorageOffline",
}


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Holds whatever could be read about the node, to search for clues."""

    node: Node | None = None
    #: The node's Events, oldest first.
    events: Sequence[NodeEvent] = ()
    vm: Vm | None = None
    host: HostHealth | None = None
    serial_log: Sequence[str] = ()


@dataclass(frozen=True)
class _Clue:
    """A clue is one line that may explain the fault, with its weight and its time."""

    text: str
    weight: Weight
    at: datetime
    #: How long before the fault it may have been.
    reach: timedelta = _FAR


def likely_cause(
    fault: Fault, sources: Sources, now: datetime, first_step: datetime | None = None
) -> str:
    """Returns the line that best explains the fault, or "" if none does.

    Events after the time of the repair's `first_step` are ignored, since we may have caused them.
    """
    node = sources.node
    if node and (own := node.conditions.get(fault.condition or "")) and own.message:
        # Once the condition has cleared, its message only says that all is well.
        stands = own.last_transition_time is None or own.last_transition_time <= fault.due
        if stands:
            return condition_line(own)
    began = _onset(node, fault)
    happened = [*_in_azure(sources, began, fault), *_in_events(sources, fault)]
    clues = [
        *(clue for clue in happened if first_step is None or clue.at < first_step),
        *_in_log(sources, began, now),
        *_in_conditions(node, began),
    ]
    # Of equal clues the last wins: the later line, or the condition rather than its Event.
    best = max(reversed(clues), key=lambda clue: _worth(clue, began, fault), default=None)
    return best.text if best and _worth(best, began, fault) >= Weight.NOT_READY else ""


def kubelet_is_down(node: Node, fault: Fault) -> bool:
    """Says whether the problem detector reported a dead kubelet as the node went quiet.

    That report also shows that the VM could still reach the API server.
    """
    found = node.conditions.get("KubeletProblem")
    return found is not None and _is_raised(found, _onset(node, fault))


def condition_line(condition: Condition) -> str:
    """Returns a node condition as one line of evidence."""
    return f"{condition.type}={condition.status} {condition.reason}: {condition.message}"


def annotation_line(host: HostHealth) -> str:
    """Returns Resource Health's last annotation as one line of evidence."""
    return f"{host.annotation}: {host.reason}" if host.reason else host.annotation


def _onset(node: Node | None, fault: Fault) -> datetime:
    """Returns when the fault really began. For a silent node that is its last heartbeat."""
    if fault.kind == "silent" and node and node.lease_renewed:
        return min(fault.since, node.lease_renewed)
    return fault.since


def _worth(clue: _Clue, began: datetime, fault: Fault) -> float:
    """Returns the clue's weight, halved if it is not near the fault, and 0 if it is too old."""
    if clue.at < began - clue.reach:
        return 0
    recurs = fault.kind in ("flapping", "never_joined")
    near = clue.at >= began - _NEAR and (recurs or clue.at <= began + _NEAR)
    return clue.weight if near else clue.weight / 2


def _is_raised(condition: Condition, began: datetime) -> bool:
    """Says whether the condition is True, and was still being posted when the fault began.

    A condition stays as it was after whatever posts it has stopped.
    """
    times = filter(None, (condition.last_heartbeat_time, condition.last_transition_time))
    return condition.status == "True" and any(time >= began - _RENEWED_WITHIN for time in times)


def _in_conditions(node: Node | None, began: datetime) -> Iterator[_Clue]:
    """Yields the clues in the node's conditions."""
    for name, found in node.conditions.items() if node else ():
        if name in _CONDITIONS and _is_raised(found, began):
            since = min(found.last_transition_time or began, began)
            yield _Clue(condition_line(found), _CONDITIONS[name], since, _STANDING)
        elif (name, found.status) == ("Ready", "False") and _explains(found.message):
            weight = max(Weight.NOT_READY, kernel_log.weigh(found.message[:1000]))
            yield _Clue(condition_line(found), weight, began)


def _explains(not_ready: str) -> bool:
    """Says whether the kubelet's message for Ready=False gives a cause. A shutdown is none."""
    return bool(not_ready) and "node is shutting down" not in not_ready


def _in_events(sources: Sources, fault: Fault) -> Iterator[_Clue]:
    """Yields a clue for each of the node's Events. One that has been taken back weighs nothing."""
    last = {event.reason: event.time for event in sources.events}
    # Events have whole seconds and come in no order, yet the same facts must give the same cause.
    for event in sorted(sources.events, key=lambda event: (event.time, event.reason)):
        if event.reason in _RAISED:
            condition, all_clear = _RAISED[event.reason]
            over = sources.node is not None and sources.node.status(condition) == "False"
            over |= all_clear in last and last[all_clear] >= event.time
            # What makes a node flap comes and goes with it.
            weight = Weight.NONE if over and fault.kind != "flapping" else _CONDITIONS[condition]
        elif event.reason == "SystemOOM":
            weight = Weight.EXHAUSTED
        else:
            weight = kernel_log.weigh(event.message[:1000])
        yield _Clue(f"{event.reason}: {event.message}", weight, event.time)


def _in_azure(sources: Sources, began: datetime, fault: Fault) -> Iterator[_Clue]:
    """Yields the clues in the VM's instance view and in Resource Health."""
    vm, host = sources.vm, sources.host
    if vm and vm.provisioning == "failed":
        # A VM stays Failed long after, say, an extension's update. A new one fails as it is made.
        at = began if fault.kind == "never_joined" else vm.changed
        for status in vm.statuses:
            if at and status.lower().startswith("provisioningstate/failed/"):
                yield _Clue(status, Weight.PRESSURE, at)
    if host and host.annotation_at and host.annotation in _ANNOTATIONS:
        # If the VM was available before this fault began, the annotation is an older one's.
        is_over = host.available_at and host.annotation_at < host.available_at <= began
        text = f"Resource Health: {annotation_line(host)}"
        yield _Clue(text, Weight.NONE if is_over else Weight.PLATFORM, host.annotation_at)


def _in_log(sources: Sources, began: datetime, now: datetime) -> Iterator[_Clue]:
    """Yields a clue for each line of the serial log's last boot.

    The log has only uptimes, so each line gets the latest time at which it can have come.
    """
    lines = kernel_log.last_boot(sources.serial_log)
    if not lines:
        return
    booted = now - (lines[-1][0] or timedelta())
    # The problem detector sets this as it starts, which is after the boot.
    watch = sources.node.conditions.get("KernelDeadlock") if sources.node else None
    if watch and watch.last_transition_time:
        booted = min(booted, watch.last_transition_time)
    for uptime, text in lines:
        at = began if uptime is None else min(began, booted + uptime)
        yield _Clue(text, kernel_log.weigh(text), at)
