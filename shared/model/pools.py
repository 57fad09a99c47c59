"""Says which steps a VM or a whole pool can get, and why not the others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple, Self

from shared.model.arm_objects import Cluster, Vm
from shared.model.kube_objects import Node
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
_LOCKED = "The node resource group is locked down (ReadOnly)."
_NOT_ON_WINDOWS = "A Windows node is never redeployed."
_DISK_UNKNOWN = "A VM with a managed OS disk is not reimaged."


class VmTraits(NamedTuple):
    """Holds a VM's kind and operating system, which decide the steps that can work on it."""

    kind: VmKind
    windows: bool

    @classmethod
    def of(cls, node: Node | None, vm: Vm | None) -> Self:
        """Reads the traits: ARM knows the kind and the disk, and the Node who manages the VM."""
        kind = node.vm_kind if node else VmKind.SCALE_SET
        if vm and not kind.left_alone:
            if vm.machine.scale_set or not kind.auto_provisioned:
                kind = VmKind.of(vm.machine)
            # A plain VM is reimaged only if its disk is known to be ephemeral.
            kind = kind.with_disk(managed=vm.managed_disk or not vm.disk_known)
        return cls(kind, any(each and each.windows for each in (node, vm)))

    def steps(self, ladder: Sequence[Step]) -> tuple[Step, ...]:
        """Returns the steps of the ladder that work on such a VM."""
        return tuple(
            each for each in ladder if STEPS[each].works_on(self.kind, windows=self.windows)
        )

    def why_left_out(self, ladder: Sequence[Step]) -> list[str]:
        """Returns a sentence for each of the ladder's other steps."""
        if self.kind.left_alone:
            return [LEFT_ALONE[self.kind]]
        suited = self.steps(ladder)
        left_out = (STEPS[step] for step in ladder if step not in suited)
        return [_NOT_ON_WINDOWS if self.kind in s.vm_kinds else s.elsewhere for s in left_out]

    def why_locked(self) -> str:
        """Says that a lockdown refuses the step, and how to allow repairs."""
        if self.kind in STEPS["replace"].vm_kinds:
            fix = "Set the cluster's lockdown to Unrestricted, or set repair.ladder to [replace]."
            return f"{_LOCKED} {fix}"
        return f"{_LOCKED} No step can work on an auto-provisioned node there."


def under_lockdown(steps: Sequence[Step], cluster: Cluster | None) -> tuple[Step, ...]:
    """Returns the steps up to the first that a lockdown of the node resource group refuses.

    A repair ends there. It does not skip ahead to a replace, which would delete the VM.
    """
    locked = cluster is not None and cluster.locked
    return tuple(takewhile(lambda step: STEPS[step].deletes_vm or not locked, steps))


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
        ladder, vms = ladder_of(name), VmTraits(kind, windows)
        steps, notes = under_lockdown(vms.steps(ladder), cluster), vms.why_left_out(ladder)
        if steps != vms.steps(ladder):
            notes.append(vms.why_locked())
        if "reimage" in steps and name not in known and kind != VmKind.SCALE_SET:
            notes.append(_DISK_UNKNOWN)
        pools.append(
            PoolSteps(name=name, kind=kind, windows=windows, steps=steps, notes=tuple(notes))
        )
    return pools
