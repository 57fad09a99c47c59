"""Decides in which cells nodemend did worse than it may. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.workloads.cells import Cell, Ending, Event, Outcome, Way
from benchmarks.workloads.shape import Shape
from benchmarks.workloads.times import Times

#: Kubernetes writes its times in whole seconds, so no noise is taken to be smaller.
_LEAST_NOISE = 1.0
#: With more noise than this, "no worse" would mean little. Then the machine is too busy.
MOST_NOISE = 10
#: A cell that is over by no more than this may have met a busy moment of the control plane.
_CLOSE_SECONDS = 3


@dataclass(frozen=True)
class Comparison:
    """One shape through one event, in every way."""

    shape: Shape
    event: Event
    outcomes: Mapping[Way, Outcome]

    @property
    def baselines(self) -> tuple[Outcome, Outcome]:
        return self.outcomes[Way.ALONE], self.outcomes[Way.AGAIN]

    def keeps_data(self, way: Way) -> bool:
        return all(each.lost_data for each in self.baselines) and not self.outcomes[way].lost_data

    def pays_for_the_blip(self, way: Way) -> bool:
        return self.event is Event.BLIP and way is Way.FULL


@dataclass(frozen=True)
class Miss:
    cell: Cell
    why: str


def noise(comparisons: Sequence[Comparison], event: Event, times: Times) -> float:
    """Returns the most by which two runs of AKS alone differed, in any shape.

    A dead node is found by a periodic check, so its figures are uncertain by that period at least.
    """
    baselines = (each.baselines for each in comparisons if each.event is event)
    return spread(baselines, times.scan if event in (Event.HUNG, Event.ZONE) else _LEAST_NOISE)


def spread(baselines: Iterable[tuple[Outcome, Outcome]], least: float = _LEAST_NOISE) -> float:
    """Returns the most by which the two outcomes of any pair differ, or `least` if that is more."""
    spreads = [least]
    for first, second in baselines:
        pairs = (first.down, second.down), (first.below_budget, second.below_budget)
        spreads += [abs(one - other) for one, other in pairs if one != other]
    return max(spreads)


def worse_than_aks(comparisons: Sequence[Comparison], times: Times) -> list[Miss]:
    return [
        Miss(Cell(each.shape, each.event, way), "; ".join(reasons))
        for each in comparisons
        for way in (Way.DEFAULTS, Way.FULL)
        if (reasons := list(_ways_worse(each, way, noise(comparisons, each.event, times))))
    ]


def close_calls(comparisons: Sequence[Comparison], times: Times) -> list[Comparison]:
    """Returns those that are worse only in their seconds, and by little more than the noise."""

    def is_worse(comparison: Comparison, extra: float) -> bool:
        allowed = noise(comparisons, comparison.event, times) + extra
        return any(any(_ways_worse(comparison, way, allowed)) for way in (Way.DEFAULTS, Way.FULL))

    return [
        each
        for each in comparisons
        if is_worse(each, 0)
        and not is_worse(each, _CLOSE_SECONDS)
        and not down_in_spite_of_surge([each], times)
    ]


def harms(
    ours: Outcome, baselines: Sequence[Outcome], allowed: float, *, may_be_down: bool = False
) -> Iterator[str]:
    """Yields each way in which a workload fared worse than in every baseline."""
    down = max(each.down for each in baselines)
    if ours.down > down + allowed and not may_be_down:
        yield f"no Ready pod for {ours.down:.1f} s, against {down:.1f} s"
    below = max(each.below_budget for each in baselines)
    if ours.below_budget > below + allowed:
        yield f"below its budget for {ours.below_budget:.1f} s, against {below:.1f} s"
    if ours.lost_data and not any(each.lost_data for each in baselines):
        yield "it lost data that AKS alone kept"
    if ours.ran_twice:
        yield "a pod ran twice"


def _ways_worse(comparison: Comparison, way: Way, allowed: float) -> Iterator[str]:
    ours, baselines = comparison.outcomes[way], comparison.baselines
    is_excused = comparison.keeps_data(way) or comparison.pays_for_the_blip(way)
    yield from harms(ours, baselines, allowed, may_be_down=is_excused)
    # Without these two, doing nothing would be the best way to repair a node.
    if ours.ending is Ending.STUCK:
        yield "nodemend neither finished nor asked a person"
    aks_finished = all(each.ending is Ending.DONE for each in baselines)
    if ours.ending is Ending.ASKED and aks_finished and not comparison.shape.needs_a_person:
        yield "nodemend asked a person, where AKS alone finished"


def could_surge(comparison: Comparison, times: Times) -> bool:
    """Says whether a second copy is allowed, and there is room and time for it."""
    seconds = {
        Event.REDEPLOY: times.drain,
        Event.REPAIR: times.drain,
        Event.PREEMPT: times.preempt_notice,
    }
    return comparison.shape.can_surge_within(seconds.get(comparison.event, 0))


def down_in_spite_of_surge(comparisons: Sequence[Comparison], times: Times) -> list[Miss]:
    return [
        Miss(Cell(each.shape, each.event, Way.FULL), f"no Ready pod for {down:.1f} s, not 0 s")
        for each in comparisons
        if could_surge(each, times) and (down := each.outcomes[Way.FULL].down)
    ]
