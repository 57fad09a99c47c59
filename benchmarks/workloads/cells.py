"""Names the cells of the comparison, and what is measured in each."""

from dataclasses import dataclass
from enum import StrEnum

from benchmarks.workloads.shape import Shape


class Event(StrEnum):
    REDEPLOY = "redeploy"
    PREEMPT = "preempt"
    #: The restart of a node that is Ready and has a fault.
    REPAIR = "repair"
    HUNG = "hung"
    #: The node loses its network for a while, and would come back by itself.
    BLIP = "blip"
    #: The hosts of the node's zone fail, which opens the pool's breaker. They come back later.
    ZONE = "zone"


class Way(StrEnum):
    ALONE = "alone"
    #: AKS alone a second time, to measure the noise.
    AGAIN = "again"
    DEFAULTS = "defaults"
    #: nodemend with surge and failover.
    FULL = "full"

    @property
    def has_nodemend(self) -> bool:
        return self in (Way.DEFAULTS, Way.FULL)


class Ending(StrEnum):
    #: The VM was restarted, moved or removed, or its network came back.
    DONE = "done"
    #: The VM was left alone. kubectl gave up, or nodemend handed the repair over.
    ASKED = "asked"
    #: Neither happened in time.
    STUCK = "stuck"


@dataclass(frozen=True)
class Cell:
    shape: Shape
    event: Event
    way: Way

    def __str__(self) -> str:
        return f"{self.shape.name}, {self.event}, {self.way}"


@dataclass(frozen=True)
class Outcome:
    #: Seconds with no Ready pod, and seconds below a budget. They are infinite if it did not end.
    down: float
    below_budget: float
    lost_data: bool = False
    #: Whether two pods with one name, or with one disk, ran at the same time.
    ran_twice: bool = False
    ending: Ending = Ending.DONE
    #: What happened to the pods and what nodemend said, in order, for a person to read.
    story: tuple[str, ...] = ()
