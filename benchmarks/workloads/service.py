"""Works out from a record of a workload's pods how long it went without service. Pure."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Sighting:
    """One change to a pod, as the API server reported it."""

    at: float
    uid: str
    name: str
    node: str | None
    labels: Mapping[str, str]
    #: Whether the API server calls it Ready, and is not deleting it.
    ready: bool
    #: Whether it has been deleted or has finished.
    gone: bool = False


@dataclass(frozen=True)
class Blackout:
    """A time in which a pod served nobody because of its VM, whatever the API server said."""

    uid: str
    start: float
    end: float = math.inf


@dataclass(frozen=True)
class Need:
    """At least this many of the pods with these labels must serve."""

    labels: Mapping[str, str]
    least: int

    def is_met_by(self, serving: Iterable[Sighting]) -> bool:
        return sum(self.labels.items() <= pod.labels.items() for pod in serving) >= self.least


@dataclass(frozen=True)
class Record:
    sightings: Sequence[Sighting]
    blackouts: Sequence[Blackout]
    start: float
    end: float

    def seconds_short_of(self, needs: Sequence[Need]) -> float:
        """Returns how long any of the needs was not met, or infinity if one still is not."""

        def is_short(at: float) -> bool:
            serving = self._serving(at)
            return not all(need.is_met_by(serving) for need in needs)

        if is_short(self.end):
            return math.inf
        changes = {pod.at for pod in self.sightings}
        changes.update(at for each in self.blackouts for at in (each.start, each.end))
        moments = sorted({self.start, self.end, *(t for t in changes if self.start < t < self.end)})
        return sum(end - start for start, end in pairwise(moments) if is_short(start))

    def _serving(self, at: float) -> list[Sighting]:
        dark = {each.uid for each in self.blackouts if each.start <= at < each.end}
        pods = present(pod for pod in self.sightings if pod.at <= at)
        return [pod for pod in pods if pod.ready and pod.uid not in dark]


def present(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Returns the latest sighting of each pod that is not gone."""
    return [pod for pod in {pod.uid: pod for pod in sightings}.values() if not pod.gone]
