"""Scans, or lists nodes as the baseline, in a process of its own so that its memory is its own."""

import itertools
import json
import resource
import sys
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from shared.table.transaction import Change


def _baseline(kubeconfig: str) -> tuple[Callable[[str], object], list[Change]]:
    from kubernetes import client, config

    api = config.new_client_from_config(kubeconfig)  # type: ignore[no-untyped-call]
    return lambda _: client.CoreV1Api(api).list_node(), []


def _scan(engine: str) -> tuple[Callable[[str], object], list[Change]]:
    from durabletask.client import TaskHubGrpcClient

    import function_app  # noqa: F401  # the app's memory includes all that it loads
    from repair.scan.cluster_scan import scan
    from shared.adapters.kube.nodes import KnownNodes
    from shared.model.cluster_rows import SNAPSHOT
    from shared.services import app_services

    services, client = app_services(), TaskHubGrpcClient(host_address=engine)
    (cluster,) = services.settings.clusters
    table: Any = services.table
    commit = table.commit
    writes: list[Change] = []

    def counting(partition: str, changes: Sequence[Change]) -> Any:
        writes.extend(changes)
        return commit(partition, changes)

    # The scans run back to back, on a clock that moves as if the timer had fired them.
    # It starts an hour on: Leases that have only just gone stale would pass for a blind spell.
    ticks = itertools.count(120)
    clock: Any = services

    def run(how: str) -> None:
        if how == "forget":
            KnownNodes._kept.clear()
        ahead = next(ticks) * services.policy.app.scan_every
        clock.now = lambda: datetime.now(UTC) + ahead
        scan(services, client, cluster)
        snapshot = services.begin(cluster).get(SNAPSHOT)
        if snapshot is None or snapshot.error:
            raise RuntimeError(f"The scan failed: {snapshot}")

    table.commit = counting
    return run, writes


def main(what: str, address: str) -> None:
    """One round for each line that it is given, and a line of figures for each round."""
    run, writes = (_scan if what == "scan" else _baseline)(address)
    for line in sys.stdin:
        writes.clear()
        start = time.perf_counter()
        run(line.strip())
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps({"seconds": seconds, "writes": len(writes), "mib": mib}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
