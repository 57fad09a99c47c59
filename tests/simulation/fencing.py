"""Judges that failover and surge never run a pod twice, destroy nothing, and leave nothing behind.

A taint without proof is never excused. But with failover on, the seeds' ARM reports no reboot that
did not happen, since the proof rests on its word. These are excused:

- The removal of a pod that Kubernetes would have kept, if its VM has been deleted.
- A second copy, if somebody deleted the Node of a VM that runs, since Kubernetes itself then starts
  it. For the same reason no seed rolls out a Deployment whose disk only one node can have.
- A second copy, if the cloud provider put a running VM's node out of service because its cache
  still had the VM as stopped.
"""

from tests.simulation.acts import Cause, Judge
from tests.simulation.violations import ENDS, KEPT, NO_STRAYS, ONE_COPY, PROVED, require
from tests.world.controllers import FOR_EVER, OUT_OF_SERVICE


class Fencing(Judge):
    """It judges the act itself, since whether a second copy then starts in time is luck."""

    def __init__(self, world, site, shop, policy, diary, tally):
        self._site, self._shop, self._tally = site, shop, tally

    def taint(self, act, node, effect):
        self._tally[f"checked: {effect} taint"] += 1
        machine = act.machine
        running = [pod.label for pod in self._shop.running_on(node.name, unheard=True)]
        require(not running, PROVED, f"{node} is tainted while it runs {running}")
        off = not machine.exists or machine.power != "running"
        rebooted = any(each is None or each.has_succeeded for each in machine.unheard_reboots)
        require(off or rebooted, PROVED, f"{node} is tainted, and no reboot of it has succeeded")
        for pod in self._shop.pods.on(node.name) if effect == "NoExecute" else ():
            if pod.workload and not (pod.model.terminating or pod.model.tolerates_out_of_service):
                self._check_not_kept(act, pod, "the taint")

    def removal(self, act, pod, cause, how):
        if cause is not Cause.FAILOVER:
            return
        self._tally["checked: failover's removal"] += 1
        self._check_not_kept(act, pod, f"failover's {how}")
        unheard = pod in self._shop.running_on(pod.node, unheard=True)
        twice = unheard and not pod.workload.may_run_twice
        require(not twice, ONE_COPY, f"failover replaces {pod.label}, which still runs")

    def force_out(self, act, pod):
        self._tally["checked: deletion with no grace"] += 1
        twice = pod.runs and not pod.workload.may_run_twice
        require(not twice, ONE_COPY, f"{pod.label} is deleted with no grace, and still runs")

    def release(self, pod):
        self._tally["checked: release"] += 1
        require(pod.workload.may_run_twice, ONE_COPY, f"{pod.label} was released")

    def is_at_rest(self):
        return not (self._left() or self._open_failovers())

    def check_the_end(self):
        for new, old in self._shop.twins:
            if any(each.name == old.node for each in self._site.cloud_provider.misjudged):
                self._tally["excused: the cloud provider went by its cache"] += 1
                continue
            # Whoever deletes the Node of a running VM makes Kubernetes start a second copy.
            require(old.lost_its_node, ONE_COPY, f"{new.label} started while {old.label} ran")
            self._tally["excused: its Node was deleted"] += 1
        require(not self._left(), NO_STRAYS, self._left())
        require(not self._open_failovers(), ENDS, "a failover is still open")

    def _check_not_kept(self, act, pod, what):
        """Kubernetes keeps such a pod, so that it runs again if its node comes back."""
        kept = pod.keeps_something or (pod.model.chosen_toleration or 0) >= FOR_EVER
        require(not (kept and act.machine.exists), KEPT, f"{what} destroys {pod.label}")

    def _open_failovers(self):
        return [each for each in self._site.failovers() if not each.closed]

    def _left(self):
        nodes = self._site.kube.objects.values()
        tainted = [node for node in nodes if any(t.key == OUT_OF_SERVICE for t in node.taints)]
        return self._shop.strays + tainted
