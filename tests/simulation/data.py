"""Judges that no data goes that need not, and that no pod that could have moved is rebooted.

Data may go if the disk goes anyway, or if the policy or an approval allows it. These are excused:

- An eviction for a step that wipes the disk, if the repair had stored that step and then ended
  before it. If a restart comes instead, the invariant is broken.
- The eviction of a released pod whose Deployment has since been rolled out or deleted. Kubernetes
  would have deleted it, had it not been released.
- The reboot of a pod whose template names its node, or that became Ready after that invocation read
  the node. The same goes for a node that was still silent at that read.
"""

import json

from tests.simulation.acts import Cause, Judge
from tests.simulation.invariants import incident_of
from tests.simulation.violations import DATA, MOVED, require


class Data(Judge):
    def __init__(self, world, site, shop, policy, diary, tally):
        self._world, self._site, self._shop, self._tally = world, site, shop, tally
        self._allowed = policy["drain"]["delete_emptydir_data"]
        #: By repair, the pods whose data it has given up for a step that is to wipe the disk.
        self._given_up = {}

    def removal(self, act, pod, cause, how):
        if not pod.keeps_something or cause is Cause.FAILOVER:  # which has a stricter judge
            return
        self._tally["checked: removal of data"] += 1
        if cause is Cause.FORCED_EVENT or not act.machine.exists:
            return
        if _is_unwanted(pod):
            self._tally["excused: its revision was rolled away"] += 1
            return
        what = f"the {how} of {pod.label} from {act.machine}"
        require(pod.model.workload, DATA, f"{what}, which nothing starts again")
        if self._allowed or any(_wipes(c) and c.state == "running" for c in act.machine.calls):
            return
        require(act.repair and self._is_to_wipe(act.machine), DATA, f"{what} loses its emptyDir")
        self._given_up.setdefault(incident_of(act.repair), []).append(pod.label)

    def step(self, act, call):
        machine, what = act.machine, f"the {call.step} of {act.machine}"
        given_up = self._given_up.pop(incident_of(act.repair), None)
        require(_wipes(call) or not given_up, DATA, f"{what} would have kept {given_up}")
        for claim, (holder, wipes) in self._shop.local_volumes.items():
            if holder is machine and machine.has_disk(wipes) and _wipes(call):
                self._tally["checked: wipe of a local volume"] += 1
                approved = (machine, call.step) in self._world.operator.approved
                require(approved, DATA, f"{what} destroys {claim}, and nobody approved it")
        running = self._shop.running_on(machine.name, unheard=False)
        if act.looked_silent or not (machine.heard and machine.node and machine.node.ready):
            return
        self._tally["checked: reboot of a Ready node"] += 1
        left = [p.label for p in running if p.serves and act.saw_ready(p) and could_move(p)]
        require(not left, MOVED, f"{what} finds {left} still serving there")

    def check_the_end(self):
        self._tally["excused: evicted for a wipe that never came"] += len(self._given_up)

    def _is_to_wipe(self, machine):
        """Says whether its repair has announced such a step. `step` checks that it comes."""
        key = f"repair|{machine.id.key}"
        rows = (each.body for each in reversed(self._world.table.changes) if each.key == key)
        return json.loads(next(rows))["evidence_for"][-1] != "restart"


def _is_unwanted(pod):
    released, workload = pod.model.released, pod.workload
    return released and (released.hash != workload.hash or workload.replicas is None)


def _wipes(call):
    return call.step not in ("restart", "power-off", "start")


def could_move(pod):
    """Says whether it loses nothing by an eviction, and would then start on another node."""
    return not (pod.is_precious or pod.workload.disk == "local" or pod.model.pinned)
