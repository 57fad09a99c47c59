"""Fills one cluster, has the hosts of one zone fail, and measures what becomes of each workload."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks import audit
from benchmarks.workloads.service import Blackout, Need, Record, Sighting, present
from benchmarks.workloads.watch import Watch
from benchmarks.zone.population import ZONE, Workload
from sandbox import Client, SandboxFailure, wait_for
from sandbox.kube import apps

_SECONDS_TO_DEPLOY = 900
#: The default policy's scans come this often, counted from the full minute.
_SCAN = 30


@dataclass(frozen=True)
class Fate:
    """A Fate is what the outage did to a workload that had a pod in the zone."""

    workload: Workload
    #: These are the seconds with no Ready pod, and with fewer than all. Either may be infinite.
    down: float
    short: float


class Trial:
    """A Trial is used in this order: `deploy`, `fail`, `wait`, and then its findings."""

    def __init__(self, box: Client, watch: Watch, workloads: Sequence[Workload]) -> None:
        self._box, self._watch, self._workloads = box, watch, workloads

    def deploy(self) -> None:
        """Returns when every pod is Ready, and every budget has counted its pods."""
        kube = self._box.kube
        for name in {workload.namespace for workload in self._workloads}:
            kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(kube.create, (each.controller() for each in self._workloads)))
        wanted = sum(workload.kind.replicas for workload in self._workloads)
        wait_for(lambda: sum(pod.ready for pod in self._pods()) == wanted, _SECONDS_TO_DEPLOY, 2)
        for each in self._workloads:
            if each.kind.budget:
                kube.create(apps.budget(each.namespace, each.name, each.kind.budget))

        def have_counted() -> bool:
            budgets = kube.items("/apis/policy/v1/poddisruptionbudgets")
            return all(budget["status"]["currentHealthy"] for budget in budgets)

        wait_for(have_counted, _SECONDS_TO_DEPLOY, every=2)

    def fail(self, offset: float) -> None:
        """Breaks the zone that many seconds after a scan, once a scan has seen the cluster well."""
        time.sleep(_SCAN + (offset - time.time()) % _SCAN)
        zone = set(self._box.nodes_in_zone(ZONE))
        self._lost = {pod.uid: pod for pod in self._pods() if pod.node in zone}
        if not self._lost:
            raise SandboxFailure(f"No pod runs in the zone {ZONE}.")
        self._failed = time.time()
        self._box.break_zone(ZONE)

    def wait(self, least: float, most: float) -> None:
        """Waits from `least` to `most` seconds after the failure, until all that can move has."""
        movable = {w.name: w.kind for w in self._workloads if w.kind.may_run_twice}
        wanted = sum(kind.replicas for kind in movable.values() if kind.has_room)

        def has_moved() -> bool:
            alive = (pod for pod in self._pods() if pod.ready and pod.uid not in self._lost)
            return sum(pod.labels["app"] in movable for pod in alive) >= wanted

        self._watch.sees(lambda: False, self._failed + least - time.time())
        while self.seconds < most and not self._watch.sees(has_moved, 0):
            time.sleep(2)

    @property
    def seconds(self) -> float:
        """Returns the time since the failure."""
        return time.time() - self._failed

    def fates(self) -> list[Fate]:
        """Returns the fate of each workload that had a pod in the zone."""
        sightings = defaultdict(list)
        for pod in self._sightings():
            sightings[pod.labels["app"]].append(pod)
        fates, now = [], time.time()
        for workload in self._workloads:
            own = sightings[workload.name]
            lost = self._lost.keys() & {pod.uid for pod in own}
            record = Record(own, [Blackout(uid, self._failed) for uid in lost], self._failed, now)
            if lost:
                needs = (Need({}, least) for least in (1, workload.kind.replicas))
                fates.append(Fate(workload, *(record.seconds_short_of([need]) for need in needs)))
        return fates

    def alerts(self) -> list[str]:
        """Returns the time and the title of each alert since the failure."""
        lines = {line["event"]["id"]: line for line in self._box.folder.cloud_events.read()}
        return [
            f"{at:6.1f} s  {line['event']['data']['title']}"
            for line in lines.values()
            if (at := audit.epoch(line["time"]) - self._failed) >= 0
        ]

    def removals(self) -> list[float]:
        """Returns how long after the failure nodemend evicted or deleted each pod."""
        return [at - self._failed for at in audit.removals(self._box.audit()).values()]

    def freed_without_proof(self) -> int:
        """Counts the at-most-one pods that nodemend freed. No VM is fenced, so none has proof."""
        writes = self._box.audit()
        removed = {name for _, name in audit.removals(writes)}
        tainted = audit.taintings(writes)
        single = {each.name for each in self._workloads if not each.kind.may_run_twice}
        pods = (pod for pod in self._lost.values() if pod.labels["app"] in single)
        return sum(pod.name in removed or pod.node in tainted for pod in pods)

    def _sightings(self) -> list[Sighting]:
        return [pod for pods in list(self._watch.pods.values()) for pod in list(pods)]

    def _pods(self) -> list[Sighting]:
        return present(self._sightings())
