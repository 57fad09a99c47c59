"""Says which steps a VM or a whole pool can get, and why not the others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from shared.model.models import Cluster, Node, Vm
from shared.model.steps import STEPS, Step, VmKind

_NAMES = {
    VmKind.SCALE_SET: "scale set",
    VmKind.PLAIN: "VirtualMachines pool",
    VmKind.PLAIN_MANAGED_DISK: "VirtualMachines pool, managed OS disks",
    VmKind.AUTO_PROVISIONED: "auto-provisioned",
    VmKind.AUTO_PROVISIONED_MANAGED_DISK: "auto-provisioned, managed OS disks",
    VmKind.HOSTED: "hosted by Microsoft",
    VmKind.VIRTUAL: "virtual nodes",
}
LEFT_ALONE = {
    VmKind.HOSTED: "Microsoft runs and repairs hosted system nodes, so they are left alone.",
    VmKind.VIRTUAL: "Virtual nodes have no VM to repair, so they are left alone.",
}
LOCKED = "The node resource group is locked down (ReadOnly)."
_NOT_ON_WINDOWS = "A Windows node is never redeployed."
_DISK_UNKNOWN = "A VM with a managed OS disk is not reimaged."


def kind_of(node: Node | None, vm: Vm | None) -> VmKind:
    """Returns the kind of VM. ARM knows its type and disk, and the Node shows who manages it."""
    kind = node.vm_kind if node else VmKind.SCALE_SET
    if vm is None or kind.left_alone:
        return kind
    if vm.machine.scale_set or not kind.auto_provisioned:
        kind = VmKind.of(vm.machine)
    return kind.with_disk(managed=vm.managed_disk)


def is_windows(node: Node | None, vm: Vm | None) -> bool:
    """Says whether the Node or its VM is known to run Windows."""
    return bool((node and node.windows) or (vm and vm.windows))


def why_left_out(ladder: Sequence[Step], kind: VmKind, *, windows: bool) -> list[str]:
    """Returns a sentence for each step of the ladder that cannot work on such a VM."""
    if kind.left_alone:
        return [LEFT_ALONE[kind]]
    return [
        _NOT_ON_WINDOWS if kind in spec.vm_kinds else spec.elsewhere
        for spec in (STEPS[step] for step in ladder)
        if not spec.works_on(kind, windows=windows)
    ]


def under_lockdown(steps: Sequence[Step], cluster: Cluster | None) -> tuple[Step, ...]:
    """Returns the steps up to the first that a lockdown of the node resource group refuses.

    A repair ends there. It does not skip ahead to a replace, which would delete the VM.
    """
    locked = cluster is not None and cluster.locked
    return tuple(takewhile(lambda step: STEPS[step].deletes_vm or not locked, steps))


def lockdown_fix(kind: VmKind) -> str:
    """Returns the sentence that says how to allow repairs under a lockdown."""
    if kind in STEPS["replace"].vm_kinds:
        return "Set the cluster's lockdown to Unrestricted, or set repair.ladder to [replace]."
    return "No step can work on an auto-provisioned node there."


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolSteps:
    """Holds the steps that one pool's nodes can get, with notes on those that they cannot."""

    name: str
    kind: VmKind
    windows: bool
    steps: tuple[Step, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        what = _NAMES[self.kind] + ", Windows" * self.windows
        steps = ", ".join(self.steps) or "no step"
        return " ".join((f"{self.name or 'No pool'} ({what}): {steps}.", *self.notes))


def steps_by_pool(
    nodes: Iterable[Node], cluster: Cluster | None, ladder_of: Callable[[str], Sequence[Step]]
) -> list[PoolSteps]:
    """Returns the steps of each pool that ARM lists, or that only its Nodes' labels show."""
    known = cluster.pools if cluster else {}
    found = {(name, pool.vm_kind, pool.windows) for name, pool in known.items()}
    found |= {(node.pool, node.vm_kind, node.windows) for node in nodes if node.pool not in known}
    pools = []
    for name, kind, windows in sorted(found):
        ladder = ladder_of(name)
        suited = tuple(step for step in ladder if STEPS[step].works_on(kind, windows=windows))
        steps = under_lockdown(suited, cluster)
        notes = why_left_out(ladder, kind, windows=windows)
        if steps != suited:
            notes += [LOCKED, lockdown_fix(kind)]
        if "reimage" in steps and name not in known and kind != VmKind.SCALE_SET:
            notes.append(_DISK_UNKNOWN)
        pools.append(
            PoolSteps(name=name, kind=kind, windows=windows, steps=steps, notes=tuple(notes))
        )
    return pools
