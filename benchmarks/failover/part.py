"""Runs the cases of `./dev bench --only failover` side by side, and judges them."""

import argparse
import math
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from benchmarks import stage
from benchmarks.failover.cases import ALONE, CASES, HELD, Case
from benchmarks.failover.timeline import Timeline
from benchmarks.failover.trial import Trial
from benchmarks.figures import Results, Series, Target
from benchmarks.workloads.arena import Side
from benchmarks.workloads.table import markdown
from benchmarks.workloads.watch import Watch
from sandbox import AZURE_PACE, Cluster, Pool, Sandbox
from shared.policy.schema import App, WorkloadsPolicy

MOST_IDLE_SECONDS = 5
_FAILOVER_AFTER = WorkloadsPolicy().failover_after.total_seconds()
_SCAN = App().scan_every.total_seconds()
#: nodemend waits up to 15 s for a node that went quiet just after another, to rule out the network.
_APART = 20
#: A case that is late is given this much longer, so that its figure says by how much.
_PATIENCE = 120


@dataclass(frozen=True)
class Result:
    """A Result is what one trial with nodemend came to."""

    case: Case
    timeline: Timeline
    seconds_off: float
    ran_twice: bool
    story: str


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options of this part."""
    group = parser.add_argument_group("the part `failover`; it takes --keep too")
    group.add_argument(
        "--without-held", action="store_true", help="leave out the case that takes 18 minutes"
    )
    group.add_argument(
        "--offsets",
        type=int,
        choices=range(1, 7),
        default=3,
        help="how often each case runs, each time at another offset from the scans",
    )


def run(options: argparse.Namespace) -> Results:
    """Gives each offset a cluster, and Kubernetes alone one more."""
    cases = [case for case in CASES if not (case is HELD and options.without_held)]
    managed = [_cluster(f"c{number}") for number in range(options.offsets)]
    unmanaged = [] if options.without_baseline else [_cluster("alone")]
    pools = {f"{case.name.replace('_', '-')}-*": case.rules for case in cases if case.rules}
    # The sandbox closes first, which ends the trials' waits if one of them fails.
    with ThreadPoolExecutor(64) as threads, ExitStack() as stack:
        box = Sandbox(
            stack.enter_context(stage.folder(options.keep)),
            policy={"workloads": {"failover": True}, "pools": pools},
            clusters=managed + unmanaged,
            settings={"NODEMEND_CLUSTERS": ",".join(cluster.id for cluster in managed)},
        )
        stack.enter_context(box)

        def deploy(cluster: Cluster) -> list[Trial]:
            kube = box.kube_of(cluster.name)
            side = Side(cluster.name, kube, stack.enter_context(Watch(kube, timelines=True)))
            chosen = cases if cluster in managed else ALONE
            return list(threads.map(partial(Trial, box, side), chosen))

        deployed = list(threads.map(deploy, managed + unmanaged))
        time.sleep(_SCAN)  # nodemend has known a real node for a while
        rounds = [
            threads.submit(_round, trials, number * _SCAN / len(managed), threads)
            for number, trials in enumerate(deployed[: len(managed)])
        ]
        alone = deployed[-1] if unmanaged else []
        for trial in alone:
            trial.hang()
        for trial in alone:
            trial.wait(trial.case.target)
        results = [result for each in rounds for result in each.result()]
        baselines = {trial.case.has_disk: _baseline(trial) for trial in alone}
    return _judge(cases, results, baselines)


def _cluster(name: str) -> Cluster:
    system = Pool(f"system{name}", 3, system=True)
    return Cluster(name, pools=(system,), workloads=False, pace=AZURE_PACE)


def _round(trials: Sequence[Trial], offset: float, threads: Executor) -> list[Result]:
    """Hangs one cluster's nodes in turn, each at its first heartbeat that long after a scan."""
    following = []
    for trial in trials:
        time.sleep((offset - time.time()) % _SCAN)
        trial.hang()
        following.append(threads.submit(_follow, trial))
        time.sleep(_APART)
    return [each.result() for each in following]


def _follow(trial: Trial) -> Result:
    trial.wait(trial.case.target + _PATIENCE)
    timeline = trial.timeline(_FAILOVER_AFTER)
    seconds_off, story = trial.seconds_off(), trial.story()
    trial.heal()
    return Result(trial.case, timeline, seconds_off, trial.ran_twice(), story)


def _baseline(trial: Trial) -> str:
    if math.isinf(down := trial.down()):
        return f"Still down after {time.time() - trial.hung:.0f} s"
    return f"{down:.0f} s"


def _judge(cases: Sequence[Case], results: Sequence[Result], alone: dict[bool, str]) -> Results:
    rows = []
    figures: Results = []
    for case in cases:
        timelines = [result.timeline for result in results if result.case is case]
        down, idle = [each.down for each in timelines], [each.idle for each in timelines]
        spans = (f"{min(seconds):.1f} to {max(seconds):.1f} s" for seconds in (down, idle))
        rows.append([case.what, alone.get(case.has_disk, ""), f"{case.target:g} s", *spans])
        for wait in timelines[0].waits:
            seconds = [each.waits.get(wait, math.inf) for each in timelines]
            figures.append(Series(f"{case.name}, nodemend's time {wait}", values=seconds))
        if any(off := [result.seconds_off for result in results if result.case is case]):
            figures.append(Series(f"{case.name}, the time until its VM ran again", values=off))
        figures.append(Target(f"failover_{case.name}_worst_seconds", max(down), case.target))
        figures.append(Target(f"failover_{case.name}_idle_seconds", max(idle), MOST_IDLE_SECONDS))
    late = [
        each.story
        for each in results
        if each.timeline.down > each.case.target or each.timeline.idle > MOST_IDLE_SECONDS
    ]
    return [
        markdown(
            ["From the hang", "Kubernetes alone", "Target", "nodemend", "Of that, idle"], rows
        ),
        *late,
        *figures,
        Target("failover_pods_that_ran_twice", sum(each.ran_twice for each in results), 0),
        Target("failover_vms_left_off", sum(math.isinf(each.seconds_off) for each in results), 0),
    ]
