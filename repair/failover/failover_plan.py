"""Decides what failover does with each pod of a dead node. It is pure.

Kubernetes keeps such a pod for as long as it tolerates the unreachable node, in case the node comes
back. Failover cuts that short only for a pod that loses nothing by it, and can start elsewhere.
"""

from dataclasses import dataclass
from enum import Enum, auto

from shared.model.kube_objects import Pod
from shared.workloads import copies
from shared.workloads.known import Workloads
from shared.workloads.storage import Loss


class FailoverAction(Enum):
    """Says what failover does with one pod."""

    #: Evict it now. If the node is only cut off, two copies run for a while.
    REPLACE = auto()
    #: Remove it, but only with proof that it is not running.
    FREE = auto()
    #: Leave it to Kubernetes.
    LEAVE = auto()


class FailoverReason(Enum):
    """Says why a pod gets its action, unless the reason is a `Loss` that eviction would cause."""

    MAY_RUN_TWICE = auto()
    #: No new pod can run until it has gone, which without help is never.
    AWAITED = auto()
    #: Two copies of it must not run, and nothing waits for it to go.
    NOT_TWICE = auto()
    #: It is terminating, and nothing waits for it.
    GOING = auto()
    DAEMON = auto()
    #: Its volume or its spec ties it to this node.
    CANNOT_MOVE = auto()
    #: It has its own toleration of the unreachable node.
    TOLERATES_NODE = auto()
    TOLERATES_TAINT = auto()


@dataclass(frozen=True, slots=True)
class PodPlan:
    """Holds what failover does with one pod, and why."""

    pod: Pod
    do: FailoverAction
    why: FailoverReason | Loss

    @property
    def is_kept(self) -> bool:
        """Says whether the pod must outlast the taint, to run again if its node comes back."""
        return self.do is FailoverAction.LEAVE and not self.pod.terminating


def action_for(pod: Pod, known: Workloads) -> PodPlan:
    """Returns the plan for one pod of a dead node."""
    if why := _why_left(pod, known):
        return PodPlan(pod, FailoverAction.LEAVE, why)
    if not (pod.terminating or why_not_at_once(pod, known)):
        return PodPlan(pod, FailoverAction.REPLACE, FailoverReason.MAY_RUN_TWICE)
    if pod.tolerates_out_of_service and not pod.terminating:
        return PodPlan(pod, FailoverAction.LEAVE, FailoverReason.TOLERATES_TAINT)
    awaited = copies.waits_for_old_pod(pod, known)
    return PodPlan(
        pod, FailoverAction.FREE, FailoverReason.AWAITED if awaited else FailoverReason.NOT_TWICE
    )


def why_not_at_once(pod: Pod, known: Workloads) -> str | None:
    """Says why the pod is not evicted while it may still be running, or returns None."""
    if quota := known.beyond_quota.get(pod.uid):
        # The dead pod goes on counting, and its ReplicaSet waits longer after each refusal.
        return f"the quota {quota} has no room for its replacement"
    return f"it has {pod.protected_by}" if pod.protected_by else copies.why_not_twice(pod, known)


def _why_left(pod: Pod, known: Workloads) -> FailoverReason | Loss | None:
    """Says why the pod is left to Kubernetes, or returns None if failover may remove it."""
    losses = known.losses(pod)
    if pod.daemon:
        return FailoverReason.DAEMON
    if Loss.LOCAL_VOLUME in losses or (pod.pinned and pod.workload):
        return FailoverReason.CANNOT_MOVE
    if pod.terminating:  # Kubernetes has given it up, so there is nothing left to keep
        return None if copies.waits_for_old_pod(pod, known) else FailoverReason.GOING
    if pod.chosen_toleration is not None:
        return FailoverReason.TOLERATES_NODE
    if Loss.NO_CONTROLLER in losses:
        return Loss.NO_CONTROLLER
    return Loss.EMPTY_DIR if Loss.EMPTY_DIR in losses else None


def concerns_failover(pod: Pod) -> bool:
    """Says whether a pod may need freeing, or has something that the taint could destroy."""
    return not pod.stays or (pod.daemon and pod.empty_dir and not pod.finished)
