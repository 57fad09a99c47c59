"""Judges that every fault that outlasts its wait is repaired, or that a person is alerted to it.

A fault's wait is the policy's, plus the scans that confirm it. Each hold that the world shows a
cause for adds its limit: an exempt taint, AKS's own repair, a scheduled event, a failed host, a
breaker that cleared. A flapping Node that has registered again gets `flapping.window` more.

A fault is excused if its machine was handed to a person at most `flapping.ready_for` before it
began. Otherwise each minute counts against the app, except while:

- a pause covers the node, the cluster upgrades, or the VM is down for a boot;
- `guards.rate` is used up, or another machine of its pool has an open incident;
- within the last 4 min a service was out, a call failed, an instance crashed, most kubelets were
  quiet, or a row about the machine or its whole cluster was unreadable.
"""

from collections import Counter

from shared.model.incidents import REPAIRS
from tests.simulation.disruptions import EXEMPTIONS
from tests.simulation.violations import ALERTED, require
from tests.world.clock import span
from tests.world.machines import GRACE, LONG_AGO

_MINUTE = span("1m")
#: Alerts that speak for every broken node of a cluster.
_MASS_FAILURES = ("breaker_open", "network_fault", "many_unhealthy")


class LastingFaults:
    def __init__(self, world, site, policy, diary, tally):
        self._world, self._site, self._policy = world, site, policy
        self._diary, self._tally = diary, tally
        self._minutes, self._answered = Counter(), set()
        self._most_were_quiet = LONG_AGO
        world.clock.after(_MINUTE, self._count)

    def unanswered(self):
        return [
            machine
            for machine in self._site.machines
            if machine.ailment and machine.exists and machine.power == "running"
            if not self._is_answered(machine)
        ]

    def _count(self):
        if self._most_are_quiet():
            self._most_were_quiet = self._world.now
        for machine in self.unanswered():
            if not self._may_hold_back(machine):
                self._minutes[machine.ailment] += 1
                lasted = self._minutes[machine.ailment] * _MINUTE
                what = f"{machine} has been {machine.kind} for {lasted} with nothing in the way"
                require(lasted <= self._wait(machine), ALERTED, what)
        self._world.clock.after(_MINUTE, self._count)

    def _is_answered(self, machine):
        if machine.ailment not in self._answered and self._was_repaired_or_alerted(machine):
            self._tally["checked: repaired or alerted on"] += 1
            self._answered.add(machine.ailment)
        return machine.ailment in self._answered

    def _was_repaired_or_alerted(self, machine):
        # A fault that comes back before the node has counted as recovered is the same fault.
        ready_for = span(self._policy["health"]["flapping"]["ready_for"])
        since = machine.unwell_since(ready_for)
        if any(call.at >= since for call in machine.calls):
            return True
        if self._is_still_with_a_person(machine, since - ready_for):
            return True
        mass_failure = False
        for alert in self._world.alerts():
            named = machine.name in (alert.node, *alert.nodes)
            if named and alert.kind != "drain" and alert.time >= since:
                return True
            if alert.cluster != str(self._site.id):
                continue
            if alert.reason in _MASS_FAILURES:
                mass_failure = True
            elif alert.reason == "breaker_cleared" and alert.time < since:
                mass_failure = False
        return mass_failure

    def _is_still_with_a_person(self, machine, since):
        """It was well, but unseen, when it was handed over, and broke again soon after."""
        return any(
            repair.outcome == "handed_over" and repair.closed >= since
            for repair in self._site.repairs(machine)
        )

    def _wait(self, machine):
        """The policy's wait, the scans that confirm it, and each hold with a limit that applies."""
        health, guards, app = (self._policy[key] for key in ("health", "guards", "app"))
        scan = span(app["scan_every"])
        # Kubernetes takes its time to miss the node, and the fault's first minute counts in full.
        waits = [health["repair_after"], max(scan * (health["checks"] + 1), GRACE + _MINUTE + scan)]
        if machine.kind == "silent":
            waits.append(health["silent_after"])
        if machine.kind == "flapping":
            waits += ["2m"] * health["flapping"]["drops"]
            if len(machine.nodes) > 1:  # a new Node's return to Ready passes for its first
                waits.append(health["flapping"]["window"])
        if not machine.node or self._diary.did("delete_node", machine):
            waits += [app["inventory_every"], health["never_joined_after"]]
        if any(taint.key in EXEMPTIONS for node in machine.nodes for taint in node.taints):
            waits.append(guards["max_hold"])
        if self._diary.did("aks_repair", machine):
            waits.append(guards["aks_repair_wait"])
        if self._diary.did("host_failure", machine) or machine.events:
            waits.append(guards["platform_wait"])
        if self._world.alerts("breaker_cleared"):
            waits.append(guards["settle_for"])
        return sum(map(span, waits), span(0))

    def _may_hold_back(self, machine):
        now, diary = self._world.now, self._diary
        # After a monitoring gap, kubelets get their time to report.
        lately = now - span("2m") - span(self._policy["health"]["report_within"])
        return (
            any(
                outage.service != "alerts" and outage.site in (None, self._site)
                for outage in self._world.outages.all
                if (outage.ended or now) > lately
            )
            or self._most_were_quiet > lately
            or any(ended > lately for _, ended, _ in diary.accidents)
            or any(crashed > lately for crashed, _ in self._world.host.crashes)
            or diary.is_paused(machine, now - _MINUTE, now)
            or diary.has_bad_row(machine, lately)
            or self._site.arm.state != "succeeded"
            or not machine.up
            or self._is_capped(machine)
        )

    def _most_are_quiet(self):
        """Then the kubelets may be well, and the API server out of their reach."""
        lately = self._world.now - span(self._policy["guards"]["shared_fault_within"]) - _MINUTE
        stopped = [node.lease_stopped for node in self._site.kube.objects.values()]
        quiet = sum(time > lately for time in stopped if time)
        return quiet > max(1, stopped.count(None))

    def _is_capped(self, machine):
        guards, now = self._policy["guards"], self._world.now
        repairs = self._site.repairs()
        recent = [each for each in repairs if now - each.opened < span(guards["rate"]["per"])]
        peers = {REPAIRS.row(peer.id.key) for peer in machine.pool}
        if any(row.key in peers and row.original and not row.ended for row in self._diary.bad_rows):
            return True  # an open repair that is not among those
        return len(recent) >= guards["rate"]["repairs"] or any(
            each.pool == machine.pool.name and now - (each.closed or now) < _MINUTE
            for each in repairs + self._site.drains()
            if each.machine != machine.id
        )
