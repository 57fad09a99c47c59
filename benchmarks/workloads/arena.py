"""The sandbox in which the cells run. nodemend manages one of its two clusters."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import stage
from benchmarks.workloads.cells import Way
from benchmarks.workloads.times import Times
from benchmarks.workloads.watch import Watch
from sandbox import Cluster, Pace, Pool, Sandbox, wait_for
from sandbox.kube.admin import Admin
from shared.policy.layers import merge

#: As on a real node. At the sandbox's usual pace, hundreds of Leases would take a whole core.
LEASE_SECONDS = 10
_PROMPT_SECONDS = 0.015


@dataclass(frozen=True)
class Side:
    cluster: str
    kube: Admin
    watch: Watch


class Arena:
    def __init__(self, box: Sandbox, times: Times, alone: Side, managed: Side) -> None:
        self.box = box
        self.times = times
        self._alone, self._managed = alone, managed
        self._numbers = itertools.count(1)
        self._left_to_aks: list[str] = []
        self._lock = threading.Lock()

    def side(self, way: Way) -> Side:
        return self._managed if way.has_nodemend else self._alone

    def new_name(self, way: Way) -> str:
        """Returns a name for a pool and a namespace. The policy goes by how it begins."""
        with self._lock:
            return f"{way}{next(self._numbers)}"

    def wait_for_headroom(self) -> None:
        """Returns when the API server answers promptly. More cells would slow a busy one down."""

        def is_prompt() -> bool:
            began = time.monotonic()
            for _ in range(10):
                self._managed.kube.get("/api/v1/namespaces/default")
            return (time.monotonic() - began) / 10 < _PROMPT_SECONDS

        wait_for(is_prompt, timeout=600, every=1)

    def leave_to_aks(self, node: str) -> None:
        """Switches AKS's own repair on for the node."""
        with self._lock:
            self._left_to_aks.append(node)
            self.box.aks_remediator(
                nodes=self._left_to_aks, after=self.times.aks_repairs_after, every=self.times.scan
            )


def bare_cluster(name: str, pace: Pace) -> Cluster:
    """Returns a cluster with the operators, a system pool and no workload."""
    # A cluster whose only node fails looks to Kubernetes and to nodemend like an outage.
    system = Pool(f"system{name}", 3, system=True, lease_seconds=LEASE_SECONDS)
    return Cluster(name, pools=(system,), workloads=False, operators=True, pace=pace)


@contextmanager
def open_arena(folder: Path, times: Times) -> Iterator[Arena]:
    alone, managed = bare_cluster("alone", times.pace), bare_cluster("managed", times.pace)
    powers = {"pools": {f"{Way.FULL}*": {"workloads": {"surge": True, "failover": True}}}}
    box = Sandbox(
        folder,
        policy=stage.policy(merge(times.policy(), powers)),
        clusters=(alone, managed),  # `box.kubectl` talks to the first
        settings={"NODEMEND_CLUSTERS": managed.id},
    )
    with box:
        alone_kube, managed_kube = box.kube_of(alone.name), box.kube_of(managed.name)
        with (
            Watch(alone_kube, timelines=False) as alone_watch,
            Watch(managed_kube, timelines=True) as managed_watch,
        ):
            yield Arena(
                box,
                times,
                Side(alone.name, alone_kube, alone_watch),
                Side(managed.name, managed_kube, managed_watch),
            )
