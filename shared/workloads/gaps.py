"""Finds when a workload, or a budget's pods, had too few Ready pods after a node was lost.

The times are Kubernetes' own, so a late check finds the same gap as a prompt one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from shared.model.kube_objects import Pod
from shared.workloads import names
from shared.workloads.controllers import READABLE
from shared.workloads.known import Workloads

#: A failing node often fails its pods' probes first. A pod that was unready for longer than this
#: before its node went had a fault of its own.
_FAILS_FIRST = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Gap:
    """A Gap is a time in which too few pods served."""

    since: datetime
    #: This is None while it lasts.
    until: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeLoss:
    """A NodeLoss is the moment at which a node's pods stopped serving, and the nodes' state."""

    node: str
    at: datetime
    now: datetime
    #: Says which nodes are down or silent, and since when. Their pods may still look Ready.
    quiet: Mapping[str, datetime]
    #: Says since when the node has been well again, if it is.
    back: datetime | None = None

    def serving_since(self, pod: Pod) -> datetime | None:
        """Returns the time from which the pod has really served, or None if it does not now."""
        if not pod.serving:
            return None
        since = pod.ready_since or self.at
        if pod.node == self.node and since <= self.at:
            return self.back  # nobody was there to mark it unready
        is_back = pod.node == self.node and self.back
        return None if pod.node in self.quiet and not is_back else since

    def served_until(self, pod: Pod) -> datetime | None:
        """Returns the time at which a pod was lost with another node, if not before this one."""
        lost = self.quiet.get(pod.node) if pod.node != self.node else None
        served = lost and lost >= self.at and pod.phase == "Running" and not was_sick(pod, lost)
        return lost if served else None

    def left_serving(self, pods: Iterable[Pod]) -> int:
        """Counts the pods on other nodes that served at the moment of the loss."""
        starts, ends = self._times(pods)
        return sum(each <= self.at for each in starts) + len(ends)

    def gap(self, pods: Iterable[Pod], needed: int) -> Gap | None:
        """Finds the first time since the loss in which fewer than `needed` of the pods served."""
        starts, ends = self._times(pods)
        for time in sorted({self.at, *ends}):
            if sum(each <= time for each in starts) + sum(each > time for each in ends) < needed:
                return Gap(
                    time, min(starts[needed - 1], self.now) if needed <= len(starts) else None
                )
        return None

    def end(self, pods: Iterable[Pod], needed: int, since: datetime) -> datetime | None:
        """Returns the end of a gap that an earlier check has seen, or None if it still lasts."""
        starts, _ = self._times(pods)
        if len(starts) < needed:
            return None
        # A pod that an operator promotes to a role has long been Ready, and nothing dates the
        # change of its label. Nor does anything date a budget that was eased.
        until = starts[needed - 1] if needed else since
        return min(until, self.now) if until > since else self.now

    def _times(self, pods: Iterable[Pod]) -> tuple[list[datetime], list[datetime]]:
        """Returns when each serving pod began to serve, in order, and when each lost one ended."""
        listed = list(pods)
        starts = sorted(filter(None, map(self.serving_since, listed)))
        return starts, list(filter(None, map(self.served_until, listed)))


def was_sick(pod: Pod, at: datetime) -> bool:
    """Says whether the pod had long been unready when its node was lost at this time."""
    return not pod.ready and pod.ready_since is not None and at - pod.ready_since > _FAILS_FIRST


def live_pods(workload: str, known: Workloads) -> int:
    """Counts the pods that a workload has and keeps, whether or not they are Ready."""
    return sum(not (pod.terminating or pod.finished) for pod in known.pods.get(workload, ()))


def may_be_unwanted(workload: str, known: Workloads) -> bool:
    """Says whether a workload whose controller nodemend may not read has no pod at all."""
    return names.parts(workload).kind not in READABLE and not known.pods.get(workload)
