"""A PodDisruptionBudget whose status follows its pods, as the disruption controller's does."""

import math
from dataclasses import dataclass

#: These have no scale, so Kubernetes can count their pods only against a whole minAvailable.
_WITHOUT_SCALE = ("Job", "Pod", "DaemonSet")


@dataclass(eq=False)
class DisruptionBudget:
    """Its status goes by what the API server shows, where a dead node's pods look Ready for 50 s.

    `needs` and `serving` are the truth.
    """

    workload: object
    name: str
    #: It has one of these two.
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    #: Whether its unhealthyPodEvictionPolicy is AlwaysAllow.
    always_allow: bool = False
    #: How many pods it keeps from evictions only so that their operator can move them itself.
    left_to_operator: int = 0

    @property
    def pods(self):
        return [pod for pod in self.workload.pods if self in pod.budgets]

    @property
    def needs(self):
        """Counts the pods that must really serve. A workload that was deleted needs none."""
        replicas = self.workload.replicas
        return self._desired(replicas) - self.left_to_operator if replicas else 0

    @property
    def serving(self):
        return [pod for pod in self.pods if pod.serves]

    def allows(self, pod):
        pods = self.pods
        status = self.status(pods)
        if pod.model.ready:
            return status["allowed"] >= 1
        return self.always_allow or sum(each.model.serving for each in pods) >= status["desired"]

    def spend(self, clock):
        """Does nothing, since the evicted pod no longer counts as healthy."""

    def status(self, pods):
        """Gives the fields of the app's model, for the pods that it covers."""
        pods, whole = [pod.model for pod in pods], isinstance(self.min_available, int)
        failing = not whole and self.workload.kind in _WITHOUT_SCALE
        scale = (self.workload.replicas or 0) * any(pod.owner for pod in pods)
        expected = len(pods) if whole else scale
        desired = self._desired(expected)
        spare = max(0, sum(pod.serving for pod in pods) - desired)
        return {
            "min_available": self.min_available,
            "max_unavailable": self.max_unavailable,
            "always_lets_unready_go": self.always_allow,
            "failing": failing,
            "desired": desired,
            "allowed": spare if expected and not failing else 0,
        }

    def _desired(self, expected):
        if self.min_available is not None:
            return _count(self.min_available, expected)
        return max(0, expected - _count(self.max_unavailable, expected))


def _count(value, total):
    """Turns a number or a percentage into a number of pods, rounding up as Kubernetes does."""
    return value if isinstance(value, int) else math.ceil(int(value[:-1]) * total / 100)
