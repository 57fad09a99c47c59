"""Guards the replace step: a VM is deleted only if its pool can be asked for another.

It is pure.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from repair.guards.checks import hold
from repair.guards.situation import ClusterFacts
from repair.repair_moves import End, hand_over
from shared.model.arm_objects import Pool, Vm, pool_of
from shared.model.incidents import Repair
from shared.model.reasons import Hold
from shared.model.text import listing
from shared.model.verdicts import Verdict


@dataclass(frozen=True, slots=True)
class Replacement:
    """Holds what AKS calls the VM, and which permissions we lack to scale its pool back."""

    #: None if the pool does not list the VM.
    name: str | None
    #: The ARM actions that scaling the pool back needs, and that our role lacks.
    lacking: Sequence[str]


def check(
    repair: Repair, vm: Vm, facts: ClusterFacts, replacement: Replacement | None
) -> Verdict | End | None:
    """Returns a hold, or a hand-over to a person, or None if the VM may be deleted."""
    cluster = facts.cluster
    pool = pool_of(cluster, repair.pool)
    if cluster is None or pool is None or pool.vm_kind.auto_provisioned:
        return hold(Hold.NOT_IN_POOL, "Only a node of an AKS pool can be replaced (repair.ladder).")
    for what, state in (("pool", pool.state), ("cluster", cluster.state)):
        if state in ("failed", "canceled"):
            message = f"Its {what} is {state}. A replace now could resume a stopped upgrade."
            return hold(Hold.POOL_FAILED, f"{message} {pool.error}".rstrip())
    if cluster.stale:
        return hold(Hold.POOL_BUSY, "The replace waits, since AKS throttles reads of its pool.")
    if (
        replacement is None
        or pool.busy
        or cluster.state != "succeeded"
        or _other_replace_running(repair, facts)
    ):
        return hold(Hold.POOL_BUSY, "Its pool is being changed. The replace waits for that to end.")
    if replacement.name is None:
        return hold(Hold.NOT_IN_POOL, f"AKS does not list its VM in the pool {repair.pool}.")
    why = _why_irreplaceable(vm, pool, replacement)
    return hand_over(f"The machine is not deleted: {why}") if why else None


def _other_replace_running(repair: Repair, facts: ClusterFacts) -> bool:
    """Says whether another repair is replacing a VM of the same pool.

    AKS runs one operation on a pool at a time, and two replacements would miscount it.
    """
    return any(
        last.spec.deletes_vm and (last.in_progress or last.deleted_vm)
        for other in facts.repairs.values()
        if other.pool == repair.pool and (last := other.last)
    )


def _why_irreplaceable(vm: Vm, pool: Pool, replacement: Replacement) -> str | None:
    """Says why the pool would not get another VM, or returns None if it would."""
    scale = pool.scale(vm.size)
    if scale is None or (not scale.autoscaled and scale.wanted < max(scale.present, 1)):
        return "its pool's scale settings would not bring another like it."
    if pool.system and pool.count <= 1:
        return "it is the last node of a system pool. Add a node to the pool."
    if replacement.lacking and not scale.autoscaled:
        return (
            "to scale its pool back, nodemend lacks "
            f"{listing(replacement.lacking)}. Set NODEMEND_ALLOW_REPLACE to true, and run "
            "`azd provision`."
        )
    return None
