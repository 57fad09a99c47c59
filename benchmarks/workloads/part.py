"""`./dev bench --only workloads`: runs the cells side by side, and judges them."""

import argparse
import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

from benchmarks import stage
from benchmarks.figures import Results, Target
from benchmarks.workloads import table, verdict
from benchmarks.workloads.arena import Arena, open_arena
from benchmarks.workloads.catalogue import SHAPES
from benchmarks.workloads.cells import Cell, Event, Outcome, Way
from benchmarks.workloads.shape import Shape
from benchmarks.workloads.times import Times
from benchmarks.workloads.trial import run_cell
from benchmarks.workloads.verdict import Comparison

#: Only failover acts on a blip, and it restarts a VM only under a pod that must not run twice.
_BLIP_SHAPES = ("disk",)
#: On a dead node, each of the other shapes is treated like one of these.
_ZONE_SHAPES = (
    "lone", "slow-start", "recreate", "istio", "data-emptydir", "full-quota-pair",
    "host-anti-affinity", "hard-spread", "budget-zero", "two-budgets", "do-not-disrupt", "disk",
    "deployment-disk", "share", "local-volume", "bare-pod", "job", "rollout-blue-green",
    "postgres", "kafka",
)  # fmt: skip
#: These events take every shape only when they are asked for.
_ONLY_FOR = {Event.BLIP: _BLIP_SHAPES, Event.ZONE: _ZONE_SHAPES}
_TIMELINES = "timelines.txt"


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the part `workloads`; `upgrade` takes --shape and --keep too"
    )
    group.add_argument(
        "--shape", action="append", choices=SHAPES, metavar="NAME", help="may be repeated"
    )
    group.add_argument("--event", action="append", type=Event, choices=Event, help="the same")
    group.add_argument(
        "--every",
        type=float,
        default=0.9,
        metavar="SECONDS",
        help="the time between the starts of two cells; raise it on a slow machine",
    )
    group.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the sandbox's logs and each cell's timeline"
    )


def run(options: argparse.Namespace) -> Results:
    times = Times()
    shapes = [SHAPES[name] for name in dict.fromkeys(options.shape or SHAPES)]
    pairs = [
        (shape, event)
        for shape in shapes
        for event in Event
        if event in (options.event or Event)
        if shape.name in _ONLY_FOR.get(event, SHAPES) or options.event == [event]
    ]
    # A zone's cells take longest, so the others run while they wait.
    pairs.sort(key=lambda pair: pair[1] is not Event.ZONE)
    results: Results = [table.catalogue(shapes)]
    # The arena closes first, which ends the cells' waits if one of them fails.
    with (
        stage.folder(options.keep) as folder,
        ThreadPoolExecutor(len(pairs) * len(Way)) as threads,
        open_arena(folder, times) as arena,
    ):
        (folder / _TIMELINES).write_text("")
        comparisons = _compare(pairs, arena, threads, options.every)
        # nodemend's cluster is the busier one, by a second or two at the worst moments.
        close = verdict.close_calls(comparisons, times)
        second = _compare([(c.shape, c.event) for c in close], arena, threads, options.every)
    if close:
        results.append("These were close, and were measured again with little else running:")
        results.append(table.results(close, []))
    for first, again in zip(close, second, strict=True):
        comparisons[comparisons.index(first)] = again
    comparisons.sort(key=lambda each: shapes.index(each.shape))
    return results + _judge(comparisons, times)


def _compare(
    pairs: Sequence[tuple[Shape, Event]], arena: Arena, threads: Executor, every: float
) -> list[Comparison]:
    """The ways of one comparison start one after another, so a busy moment hits them alike."""
    running: list[dict[Way, Future[Outcome]]] = []
    for shape, event in pairs:
        arena.wait_for_headroom()
        running.append({})
        for way in Way:
            running[-1][way] = threads.submit(_run_and_note, arena, Cell(shape, event, way))
            time.sleep(every)
        for future in (f for futures in running for f in futures.values() if f.done()):
            future.result()  # a cell that has failed ends the run now
    return [
        Comparison(shape, event, {way: future.result() for way, future in futures.items()})
        for (shape, event), futures in zip(pairs, running, strict=True)
    ]


def _run_and_note(arena: Arena, cell: Cell) -> Outcome:
    outcome = run_cell(arena, cell)
    with (arena.box.folder.path / _TIMELINES).open("a") as file:
        file.write(f"{_story(cell, outcome)}\n\n")
    return outcome


def _judge(comparisons: list[Comparison], times: Times) -> Results:
    worse = verdict.worse_than_aks(comparisons, times)
    not_zero = verdict.down_in_spite_of_surge(comparisons, times)
    results: Results = [table.results(comparisons, worse + not_zero)]
    by_cell = {(each.shape.name, each.event): each for each in comparisons}
    for miss in worse + not_zero:
        outcome = by_cell[miss.cell.shape.name, miss.cell.event].outcomes[miss.cell.way]
        results.append(f"MISSED {miss.why}, in {_story(miss.cell, outcome)}")
    could_surge = sum(verdict.could_surge(each, times) for each in comparisons)
    results.append(f"{len(comparisons)} comparisons, with room and time to surge in {could_surge}.")
    for event in dict.fromkeys(each.event for each in comparisons):
        noise = verdict.noise(comparisons, event, times)
        results.append(Target(f"workloads_{event}_noise_seconds", noise, verdict.MOST_NOISE))
    return [
        *results,
        Target("workloads_cells_worse_than_aks_alone", len(worse), 0),
        Target("workloads_cells_down_in_spite_of_surge", len(not_zero), 0),
    ]


def _story(cell: Cell, outcome: Outcome) -> str:
    figures = f"{outcome.down:.1f} s down, {outcome.below_budget:.1f} s below budget"
    return "\n".join([f"{cell}: {figures}, {outcome.ending}", *outcome.story])
