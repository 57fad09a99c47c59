"""Judges that the app holds back while many nodes look dead, unless Azure says that they are.

It is about steps, and about pods that are moved without proof. A start is no such step. These are
excused:

- Nodes that scans have not had the time to confirm, and those that are exempt, skipped or stopped.
- An open breaker or a network fault, if a service was out, a call failed or a row was unreadable
  since the last of its nodes went down. So is a network fault in which a VM had an operation.
- A pod on a VM that has been well for less than a minute.
"""

from tests.simulation.acts import Cause, Judge
from tests.simulation.disruptions import EXEMPTIONS
from tests.simulation.invariants import share_of_pool
from tests.simulation.violations import BREAKER, UNHEARD, require
from tests.world.clock import span
from tests.world.controllers import OUT_OF_SERVICE

_MINUTE = span("1m")
#: The default of guards.shared_fault_nodes.
_TOGETHER = 3
#: A kubelet renews its Lease this often.
_ONE_HEARTBEAT = span("10s")


class ManyNodes(Judge):
    def __init__(self, world, site, shop, policy, diary, tally):
        self._world, self._policy, self._diary, self._tally = world, policy, diary, tally
        self._to_confirm = (policy["health"]["checks"] + 1) * span(policy["app"]["scan_every"])

    def step(self, act, call):
        down = self._over_the_limit(act.machine.pool)
        require(not down, BREAKER, f"a {call.step} of {act.machine} while {down} are all down")

    def removal(self, act, pod, cause, how):
        machine, node = act.machine, act.machine.node
        if cause is not Cause.FAILOVER or not node or node.has_taint(OUT_OF_SERVICE):
            return
        what = f"the {how} of {pod.label} from {machine}"
        well = self._world.now - (machine.well_since or self._world.now)
        is_unseen = well >= _MINUTE and not machine.connected
        require(not is_unseen, UNHEARD, f"{what}, which has been well for {well}")
        if self._is_down_in_azure(machine):
            self._tally["checked: pod moved on Azure's word"] += 1
            return
        cut_off = self._cut_off_with(machine)
        require(not cut_off, UNHEARD, f"{what}, while {cut_off} are cut off together")
        down = self._over_the_limit(machine.pool, since=node.lease_stopped)
        require(not down, UNHEARD, f"{what}, while {down} are down and Azure has said nothing")

    def _is_down_in_azure(self, machine):
        is_off = not machine.exists or machine.power != "running"
        return is_off or machine.reported_unavailable

    def _over_the_limit(self, pool, since=None):
        """Gives the pool's nodes that are not Ready, if its breaker must have opened for them.

        Those that went silent by `since` have had as many scans as one that did so then.
        """
        confirmed = self._world.host.stack[-1].began - self._to_confirm
        down = {
            each: each.node.drops[-1]
            for each in filter(_counts, pool)
            if each.node.drops and not each.node.ready
            if each.node.drops[-1] <= confirmed or _was_silent_by(each, since)
        }
        limit = share_of_pool(self._policy["guards"]["max_unhealthy"], pool)
        return list(down) if len(down) > limit and self._was_clear(min(down.values())) else []

    def _cut_off_with(self, machine):
        """Gives the machines of its pool that were cut off with it, if that is a network fault."""
        since = machine.node.lease_stopped
        if machine.kind != "cut_off" or not since:
            return []
        earliest = since - span(self._policy["guards"]["shared_fault_within"]) / 2
        others = [
            each
            for each in filter(_counts, machine.pool)
            if each.kind == "cut_off" and each.kinds == {"cut_off"} and not each.lapses > 1
            if each.up and not (each.operation or each.reported_unavailable)
            if _was_silent_by(each, since + _ONE_HEARTBEAT) and each.node.lease_stopped >= earliest
        ]
        is_one = machine in others and len(others) >= _TOGETHER
        return others if is_one and self._was_clear(earliest) else []

    def _was_clear(self, since):
        return not self._diary.was_hindered(self._world, since - _MINUTE)


def _counts(machine):
    node = machine.node
    is_there = node and machine.exists and machine.power == "running"
    return (
        is_there
        and machine.provisioning != "deleting"
        and not any(map(node.has_taint, EXEMPTIONS))
        and "nodemend/skip" not in node.labels | node.annotations
    )


def _was_silent_by(machine, time):
    stopped = machine.node.lease_stopped
    return bool(time and stopped and stopped <= time)
