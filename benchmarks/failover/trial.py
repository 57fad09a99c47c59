"""Hangs the node of one case, and reads what followed from the sandbox's own records."""

import math
import time
from collections.abc import Iterable

from benchmarks import audit
from benchmarks.failover.cases import START_UP, Case
from benchmarks.failover.timeline import Timeline
from benchmarks.workloads.arena import Side
from sandbox import Client, Pool, SandboxFailure, pod_runs, wait_for
from sandbox.folder import Json
from sandbox.kube import apps
from sandbox.kube.pods import START_SECONDS

#: With so many nodes for each one that hangs, no breaker opens.
_NODES = 5
_SECONDS_TO_DEPLOY = 300
#: nodemend may keep a VM off for `repair.detach_timeout`, which is 300 s, and must then start it.
_MOST_OFF = 420
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


class Trial:
    """A Trial has a pool and a namespace of its own, whose name begins with its case's."""

    def __init__(self, box: Client, side: Side, case: Case) -> None:
        """Returns when the pod is Ready."""
        self.case, self._box, self._side = case, box, side
        self.name = f"{case.name.replace('_', '-')}-{side.cluster}"
        # It shares no zone or subnet with another, so the hangs do not look like a network fault.
        pool = Pool(
            self.name, _NODES, zones=(), subnet=self.name, os_disk="Managed", pace=case.pace
        )
        box.add_pool(pool, side.cluster)
        side.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        make = apps.stateful_set if case.has_disk else apps.deployment
        workload = make(self.name, "app", {"nodeSelector": {"agentpool": self.name}})
        workload["spec"]["template"]["metadata"]["annotations"] = {START_SECONDS: str(START_UP)}
        side.kube.create(workload)
        self._sightings = side.watch.pods[self.name]
        if not side.watch.sees(lambda: any(p.ready for p in self._sightings), _SECONDS_TO_DEPLOY):
            raise SandboxFailure(f"The pod of {self.name} did not start.")
        self._pod = self._sightings[-1]
        self._node = str(self._pod.node)

    def hang(self) -> None:
        """Hangs the node just after its next heartbeat, from which failover takes longest."""
        before = self._last_heartbeat()
        wait_for(lambda: self._last_heartbeat() != before, timeout=60)
        self.hung = time.time()
        self._box.break_node(self._node, kind="hung", fixed_by="nothing")

    def wait(self, seconds: float) -> None:
        """Returns when the workload serves again, or so long after the hang."""
        self._side.watch.sees(lambda: self._serving() < math.inf, self.hung + seconds - time.time())

    def down(self) -> float:
        """Returns the seconds from the hang until a pod was Ready elsewhere, or infinity."""
        return self._serving() - self.hung

    def timeline(self, failover_after: float) -> Timeline:
        """Reads the records. Call it before `heal`, which would renew the Lease."""
        writes = self._box.audit(self._side.cluster)
        hang, due, serving = self.hung, self._last_heartbeat() + failover_after, self._serving()
        if not self.case.has_disk:
            evicted = audit.removals(writes).get((self.name, self._pod.name), math.inf)
            return Timeline(hang, due, evicted, serving)
        calls = self._box.arm_calls(self._node)
        approvals = [call for call in calls if call["operation"] == "approve"]
        gone = (pod.at for pod in self._sightings if pod.uid == self._pod.uid and pod.gone)
        tainted = audit.taintings(writes).get(self._node, math.inf)
        return Timeline(
            hang,
            due,
            _first(calls),
            serving,
            approved=_first(approvals) if approvals else None,
            fenced=_first(self._box.vm_operations(self._node)),
            freed=max(tainted, next(gone, math.inf)),
        )

    def heal(self) -> None:
        """Brings the node back, so that its repair goes no further."""
        self._box.heal(self._node)

    def seconds_off(self) -> float:
        """Returns how long the VM was powered off, or infinity if it is not started in time."""

        def first(operation: str) -> float:
            ended = self._box.vm_operations(self._node)
            succeeded = (operation, "Succeeded")
            return _first(e for e in ended if (e["operation"], e["status"]) == succeeded)

        if math.isinf(off := first("power-off")):
            return 0
        self._side.watch.sees(lambda: first("start") < math.inf, off + _MOST_OFF - time.time())
        return first("start") - off

    def ran_twice(self) -> bool:
        """Says whether two pods with one name, or with one disk, ran at the same time."""
        runs = [run for run in self._box.pod_runs() if run["namespace"] == self.name]
        return bool(pod_runs.overlaps(runs))

    def story(self) -> str:
        """Returns nodemend's own account, for a case that missed its target."""
        steps = self._side.watch.steps[self._node]
        lines = [f"{step.at - self.hung:7.1f} s  {step.reason}: {step.message}" for step in steps]
        return "\n".join([f"{self.name}:", *lines])

    def _serving(self) -> float:
        elsewhere = (pod.at for pod in self._sightings if pod.ready and pod.node != self._node)
        return next(elsewhere, math.inf)

    def _last_heartbeat(self) -> float:
        lease = self._side.kube.request("GET", f"{_LEASES}/{self._node}")
        return audit.epoch(lease["spec"]["renewTime"])


def _first(lines: Iterable[Json]) -> float:
    return min((audit.epoch(line["time"]) for line in lines), default=math.inf)
