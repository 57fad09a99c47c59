"""One copy of a shape, in a namespace and a pool of its own: deploys, measures and removes it."""

import math
import time
from contextlib import suppress
from datetime import datetime

from benchmarks.workloads.arena import LEASE_SECONDS, Arena
from benchmarks.workloads.cells import Cell, Ending, Event, Outcome
from benchmarks.workloads.service import Blackout, Need, Record, Sighting, present
from benchmarks.workloads.shape import Site
from sandbox import Pool, SandboxFailure, pod_runs, wait_for
from sandbox.folder import Json
from sandbox.kube.admin import KubeError
from sandbox.kube.paths import item

_SECONDS_TO_DEPLOY = 180


class Subject:
    def __init__(self, arena: Arena, cell: Cell) -> None:
        """Returns when every pod is Ready, the budgets know it, and the spare nodes are there."""
        self._box, self._shape, self._side = arena.box, cell.shape, arena.side(cell.way)
        self._name = name = arena.new_name(cell.way)
        shape, kube = self._shape, self._side.kube
        pool = Pool(
            name,
            shape.nodes,
            spot=cell.event is Event.PREEMPT,
            zones=("1",),
            lease_seconds=LEASE_SECONDS,
            images=False,
        )
        nodes = self._box.add_pool(pool, self._side.cluster)
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self._budgets: list[Need] = []
        site = Site(name, nodes[0])
        self._manifests = shape.manifests(site)
        for manifest in self._manifests:
            kube.create(manifest)
        if not self._side.watch.sees(self.is_whole, _SECONDS_TO_DEPLOY):
            raise SandboxFailure(f"The pods of {cell} did not start in the namespace {name}.")
        # Only now, because a change to a pod under two budgets updates just one of them.
        for budget in shape.budget_manifests(site):
            kube.create(budget)
            self._manifests.append(budget)
        if shape.spare:
            self._box.add_nodes(name, shape.spare, self._side.cluster)
        time.sleep(arena.times.scan)  # nodemend has known a real node for a while
        wait_for(self._budgets_are_current, _SECONDS_TO_DEPLOY, every=1)
        self._budgets = [
            Need(budget["spec"]["selector"]["matchLabels"], budget["status"]["desiredHealthy"])
            for budget in self._list("/apis/policy/v1", "poddisruptionbudgets")
        ]
        services = self._list("/api/v1", "services")
        self._service = Need(services[0]["spec"]["selector"] if services else {}, 1)
        #: The node that the event hits.
        self.node = str(min(self._pods(), key=lambda pod: pod.name).node)
        self._first_pods = {pod.uid for pod in self._pods() if pod.node == self.node}
        self._began = time.time()

    def is_whole(self) -> bool:
        """Says whether it has just the pods that it should, all Ready, and its budgets are met."""
        pods = self._pods()
        all_ready = len(pods) == self._shape.replicas and all(pod.ready for pod in pods)
        return all_ready and all(budget.is_met_by(pods) for budget in self._budgets)

    def has_left_the_node(self) -> bool:
        return all(pod.node != self.node for pod in self._pods())

    def measure(
        self, ending: Ending, *, cut_off: tuple[float, float] | None, disk_wiped: bool
    ) -> Outcome:
        """`cut_off` is the time for which the node was hung or had no network."""
        runs = [run for run in self._box.pod_runs() if run["namespace"] == self._name]
        blackouts = _vm_blackouts(runs)
        if cut_off:
            blackouts += [Blackout(uid, *cut_off) for uid in self._first_pods]
        record = Record(list(self._sightings), blackouts, self._began, time.time())
        replaced = bool(self._first_pods - {pod.uid for pod in self._pods()})
        lost = {"pod": replaced or disk_wiped, "node": disk_wiped, None: False}
        return Outcome(
            down=record.seconds_short_of([self._service]),
            below_budget=record.seconds_short_of(self._budgets),
            lost_data=lost[self._shape.data],
            ran_twice=bool(pod_runs.overlaps(runs)),
            ending=ending,
            story=self._story(blackouts),
        )

    def remove(self) -> None:
        """Leaves the namespace, since deleting one costs the API server a hundred calls."""
        kube = self._side.kube
        for manifest in reversed(self._manifests):
            with suppress(KubeError):  # a bare pod may be gone already
                kube.request("DELETE", item(manifest), {"propagationPolicy": "Background"})
        self._box.remove_pool(self._name, self._side.cluster)

    @property
    def _sightings(self) -> list[Sighting]:
        return self._side.watch.pods[self._name]

    def _pods(self) -> list[Sighting]:
        return present(list(self._sightings))

    def _list(self, group: str, plural: str) -> list[Json]:
        return self._side.kube.items(f"{group}/namespaces/{self._name}/{plural}")

    def _budgets_are_current(self) -> bool:
        budgets = self._list("/apis/policy/v1", "poddisruptionbudgets")
        statuses = (budget["status"] for budget in budgets)
        return all(0 < status["currentHealthy"] == status["expectedPods"] for status in statuses)

    def _story(self, blackouts: list[Blackout]) -> tuple[str, ...]:
        names = {pod.uid: pod.name for pod in self._sightings}
        lines = [(each.start, f"{names[each.uid]} is down with its VM") for each in blackouts]
        states: dict[str, str] = {}
        for pod in list(self._sightings):
            state = "gone" if pod.gone else "Ready" if pod.ready else "not Ready"
            if states.get(pod.uid) != state:
                states[pod.uid] = state
                lines.append((pod.at, f"{pod.name} is {state} on {pod.node or 'no node'}"))
        steps = self._side.watch.steps[self.node]
        lines += [(step.at, f"nodemend: {step.reason}: {step.message}") for step in steps]
        return tuple(
            f"{at - self._began:6.1f} s  {line}" for at, line in sorted(lines) if at >= self._began
        )


def _vm_blackouts(runs: list[Json]) -> list[Blackout]:
    """Returns the time from each pod's stop with its VM until its next start."""

    def seconds(moment: str) -> float:
        return datetime.fromisoformat(moment).timestamp()

    blackouts = []
    for index, run in enumerate(runs):
        if run["with_vm"]:
            later = (seconds(r["started"]) for r in runs[index + 1 :] if r["uid"] == run["uid"])
            blackouts.append(Blackout(run["uid"], seconds(run["stopped"]), next(later, math.inf)))
    return blackouts
