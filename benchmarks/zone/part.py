"""Runs `./dev bench --only zone`, with nodemend and then without it, and judges the first."""

import argparse
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import stage
from benchmarks.figures import Results, Series, Target
from benchmarks.workloads.table import markdown
from benchmarks.workloads.watch import Watch
from benchmarks.zone.population import FULL_SIZE, KINDS, Kind, population
from benchmarks.zone.trial import Fate, Trial
from sandbox import AZURE_PACE, Cluster, Pool, Sandbox

TARGET_SECONDS = 120
#: A node counts towards the breaker only when it is older than `health.repair_after`.
_NEW_FOR = 300
#: A repair is due 350 s after the failure. This leaves two scans more for one to start.
_UNTIL_REPAIRS_ARE_DUE = 420
#: Kubernetes taints one node of a zone every 10 s, and its pods then wait for 300 s.
_SECONDS_FOR_A_NODE, _SECONDS_FOR_A_POD = 10, 420


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options of this part."""
    group = parser.add_argument_group("the part `zone`; it takes --keep too")
    group.add_argument(
        "--zone-nodes",
        type=int,
        choices=range(15, 601),
        default=FULL_SIZE,
        metavar="N",
        help="the cluster's size, from 15 to 600; the workloads are in proportion",
    )
    group.add_argument(
        "--health-after",
        type=float,
        default=AZURE_PACE.health_report,
        metavar="SECONDS",
        help="when Resource Health's reports arrive",
    )
    group.add_argument(
        "--scan-offset",
        type=float,
        default=20,
        metavar="SECONDS",
        help="how long after a scan the zone fails",
    )


def run(options: argparse.Namespace) -> Results:
    """Runs the two clusters in turn, so that neither slows the other."""
    longest = options.zone_nodes / 3 * _SECONDS_FOR_A_NODE + _SECONDS_FOR_A_POD
    with _outage(options, options.keep, app=True) as (box, trial):
        trial.wait(_UNTIL_REPAIRS_ARE_DUE, longest)
        fates, alerts, watched = trial.fates(), trial.alerts(), trial.seconds
        removals = Series("nodemend's evictions, from the failure", values=trial.removals())
        counts = [
            Target("zone_alerts", len(alerts), 1),
            Target("zone_alerts_sent", len(alerts), 1, at_least=True),
            Target("zone_calls_that_change_a_vm", len(box.arm_calls()), 0),
            Target("zone_at_most_one_pods_freed_without_proof", trial.freed_without_proof(), 0),
            Target("zone_pods_that_ran_twice", len(box.ran_twice()), 0),
        ]
    alone: list[Fate] = []
    note = f"With nodemend the cluster was watched for {watched:.0f} s"
    if not options.without_baseline:
        with _outage(options, None, app=False) as (_, trial):
            trial.wait(0, longest)
            alone = trial.fates()
            note += f", and without it for {trial.seconds:.0f} s"
    movable = [f for f in fates if f.workload.kind.may_run_twice and f.workload.kind.has_room]
    return [
        _table(alone, fates),
        "\n".join([f"{note}. Its alerts:", *alerts]),
        *([removals] if removals.values else []),
        Series(
            "until a workload that can move has all its pods", values=[f.short for f in movable]
        ),
        Target("zone_worst_seconds_down", max(fate.down for fate in movable), TARGET_SECONDS),
        *counts,
    ]


@contextmanager
def _outage(
    options: argparse.Namespace, keep: Path | None, *, app: bool
) -> Iterator[tuple[Sandbox, Trial]]:
    """Yields a full cluster whose zone has just failed."""
    pools = (Pool("system", 3, system=True), Pool("apps", options.zone_nodes - 3))
    pace = replace(AZURE_PACE, health_report=options.health_after)
    cluster = Cluster(pools=pools, workloads=False, pace=pace)
    policy = {"workloads": {"failover": True}}
    with (
        stage.folder(keep) as folder,
        Sandbox(folder, policy=policy, clusters=[cluster], app=app) as box,
        Watch(box.kube, timelines=False) as watch,
    ):
        established = time.monotonic() + (_NEW_FOR if app else 0)
        trial = Trial(box, watch, population(options.zone_nodes))
        trial.deploy()
        time.sleep(max(0, established - time.monotonic()))
        trial.fail(options.scan_offset)
        yield box, trial


def _table(alone: Sequence[Fate], ours: Sequence[Fate]) -> str:
    rows = ([kind.what, _cell(kind, alone), _cell(kind, ours)] for kind in KINDS)
    return markdown(["Time with no Ready pod", "Kubernetes alone", "nodemend"], rows)


def _cell(kind: Kind, fates: Sequence[Fate]) -> str:
    """Says how many workloads of the kind went down, and for how long."""
    hit = [fate.down for fate in fates if fate.workload.kind is kind]
    back = [seconds for seconds in hit if 0 < seconds < math.inf]
    words = []
    if back:
        words.append(f"{len(back)} for {median(back):.0f} s ({min(back):.0f} to {max(back):.0f})")
    if still := sum(map(math.isinf, hit)):
        words.append(f"{still} still down")
    if spared := hit.count(0):
        words.append(f"{spared} kept a pod")
    return "; ".join(words)
