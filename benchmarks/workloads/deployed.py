"""Deploys one copy of a shape in a namespace of its own, measures it and removes it."""

import math
import time
from contextlib import suppress
from datetime import datetime

from benchmarks.workloads.arena import Side
from benchmarks.workloads.cells import Ending, Outcome
from benchmarks.workloads.service import Blackout, Need, Record, Sighting, present
from benchmarks.workloads.shape import Shape, Site
from sandbox import Client, SandboxFailure, pod_runs, wait_for
from sandbox.folder import Json
from sandbox.kube.admin import KubeError
from sandbox.kube.paths import item

_SECONDS_TO_DEPLOY = 180


class Deployed:
    """A Deployed is a shape's running copy. Call `add_budgets`, `learn_needs`, then `begin`."""

    def __init__(self, box: Client, side: Side, shape: Shape, site: Site) -> None:
        """Creates the namespace and the workload, and does not wait for the pods."""
        self.shape, self.namespace = shape, site.name
        self._box, self._side, self._site = box, side, site
        self._budgets: list[Need] = []
        self._manifests = shape.manifests(site)
        side.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": site.name}})
        for manifest in self._manifests:
            side.kube.create(manifest)

    def add_budgets(self) -> None:
        """Waits until every pod is Ready, and creates the shape's budgets."""
        if not self._side.watch.sees(self.is_whole, _SECONDS_TO_DEPLOY):
            raise SandboxFailure(
                f"The pods of {self.shape.name} did not start in {self.namespace}."
            )
        # Only now, because a change to a pod under two budgets updates just one of them.
        for budget in self.shape.budget_manifests(self._site):
            self._side.kube.create(budget)
            self._manifests.append(budget)

    def learn_needs(self) -> None:
        """Waits until the budgets have counted the pods, and notes what they and a Service ask."""
        wait_for(self._budgets_are_current, _SECONDS_TO_DEPLOY, every=1)
        self._budgets = [
            Need(budget["spec"]["selector"]["matchLabels"], budget["status"]["desiredHealthy"])
            for budget in self.budgets()
        ]
        services = self._list("/api/v1", "services")
        self._service = Need(services[0]["spec"]["selector"] if services else {}, 1)

    def begin(self) -> None:
        """Starts the time that is measured."""
        self.node = self.first_node()
        self._first_pods = {pod.uid for pod in self.pods() if pod.node == self.node}
        self._began = time.time()

    def first_node(self) -> str:
        """Returns the node of its first pod, which is a database's primary."""
        return str(min(self.pods(), key=lambda pod: pod.name).node)

    def is_whole(self) -> bool:
        """Says whether it has just the pods that it should, all Ready, and its budgets are met."""
        pods = self.pods()
        all_ready = len(pods) == self.shape.replicas and all(pod.ready for pod in pods)
        return all_ready and all(budget.is_met_by(pods) for budget in self._budgets)

    def measure(
        self, ending: Ending, *, cut_off: tuple[float, float] | None, disk_wiped: bool
    ) -> Outcome:
        """`cut_off` is the time for which the node was hung or had no network."""
        runs = [run for run in self._box.pod_runs() if run["namespace"] == self.namespace]
        blackouts = _vm_blackouts(runs)
        if cut_off:
            blackouts += [Blackout(uid, *cut_off) for uid in self._first_pods]
        record = Record(list(self._sightings), blackouts, self._began, time.time())
        replaced = bool(self._first_pods - {pod.uid for pod in self.pods()})
        lost = {"pod": replaced or disk_wiped, "node": disk_wiped, None: False}
        return Outcome(
            down=record.seconds_short_of([self._service]),
            below_budget=record.seconds_short_of(self._budgets),
            lost_data=lost[self.shape.data],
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

    def pods(self) -> list[Sighting]:
        """Returns its pods as they are now."""
        return present(list(self._sightings))

    def budgets(self) -> list[Json]:
        """Returns the budgets of its namespace, an operator's too."""
        return self._list("/apis/policy/v1", "poddisruptionbudgets")

    @property
    def _sightings(self) -> list[Sighting]:
        return self._side.watch.pods[self.namespace]

    def _list(self, group: str, plural: str) -> list[Json]:
        return self._side.kube.items(f"{group}/namespaces/{self.namespace}/{plural}")

    def _budgets_are_current(self) -> bool:
        statuses = (budget["status"] for budget in self.budgets())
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
        nodes = {pod.node for pod in list(self._sightings) if pod.node}
        steps = [step for node in nodes for step in self._side.watch.steps[node]]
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
