"""Judges that a VM is powered off only as the policy allows, and is never left off untold.

To every other judge a power-off is a restart. These are excused:

- A VM that stays off, if a person has deleted the row of its repair.
- A pause that began after the invocation did.
"""

from shared.model.cluster_rows import PAUSES
from shared.model.incidents import REPAIRS
from shared.model.kinds import APP
from tests.simulation.acts import Judge
from tests.simulation.violations import LEFT_OFF, POWER_OFF, require
from tests.world.clock import span

_MINUTE = span("1m")


class PowerOffs(Judge):
    def __init__(self, world, site, shop, policy, diary, tally):
        self._world, self._site, self._policy = world, site, policy
        self._diary, self._tally = diary, tally
        #: The machines that the app has sent a power-off, whether or not that reached ARM.
        self._sent = set()
        repair, guards = policy["repair"], policy["guards"]
        #: For the disks, for a lost run's successor, and for the starts or the hold on them.
        waits = repair["detach_timeout"], policy["app"]["sweep_every"], repair["unconfirmed_wait"]
        waits += repair["operation_timeout"], guards["max_hold"]
        self._patience = sum(map(span, waits), span(0))
        world.wire.hooks.append(self._see)

    def left_off(self):
        """Gives the machines that are off by our doing, and of which nobody has been told."""
        off = (each for each in self._site.machines if each.exists and each.powered_off_by)
        return [each for each in off if not (self._was_told(each) or self._was_forgotten(each))]

    def check_the_end(self):
        for machine in self._site.machines:
            if "power-off" in machine.steps:
                self._tally[f"powered off: {self._ending(machine)}"] += 1

    def _ending(self, machine):
        if any(call.step == "start" and call.has_succeeded for call in machine.calls):
            return "started again"
        return "left to a person" if self._alerts_to_start(machine) else "no start was due"

    def _see(self, effect):
        if effect.name != "compute.start" or effect.done:
            return
        machine, step = self._site.arm.machines.get(effect.args[0]), effect.args[1]
        if machine and step == "power-off":
            self._check_allowed(machine)
            self._sent.add(machine)
            self._world.clock.after(_MINUTE, self._count, machine, span(0))
        elif machine and step == "start":
            require(machine in self._sent, POWER_OFF, f"a start of {machine}, with no power-off")

    def _check_allowed(self, machine):
        workloads, what = self._policy["workloads"], f"a power-off of {machine}"
        is_wanted = workloads["failover"] and workloads["fence"] == "power_off"
        require(is_wanted, POWER_OFF, f"{what}, which the policy does not ask for")
        require(machine.pool.managed_disk, POWER_OFF, f"{what}, whose OS disk is ephemeral")
        has_restart = "restart" in self._policy["repair"]["ladder"]
        require(has_restart, POWER_OFF, f"{what}, though the ladder has no restart")
        needs_approval = "restart" in self._policy["guards"]["approval"]["steps"]
        is_approved = (machine, "restart") in self._world.operator.approved
        require(is_approved or not needs_approval, POWER_OFF, f"{what}, which nobody approved")
        require(not self._is_paused(machine), POWER_OFF, f"{what} under a pause")

    def _is_paused(self, machine):
        since = self._diary.paused_since(machine, drains=False)
        is_stored = any(  # or else a person has ended it
            pause.node in (None, "", machine.name) and pause.pool in (None, "", machine.pool.name)
            for pause in self._world.rows(PAUSES, APP).values()
            if pause.until > self._world.now
        )
        return is_stored and since and since < self._world.host.stack[-1].began

    def _count(self, machine, untold):
        """Each minute counts against the app in which nothing has been in its way."""
        now = self._world.now
        if machine in self.left_off() and not self._diary.was_hindered(self._world, now - _MINUTE):
            untold += _MINUTE
            require(untold <= self._patience, LEFT_OFF, f"{machine} has been off for {untold}")
        if machine.exists and (machine.operation or machine.powered_off_by):
            self._world.clock.after(_MINUTE, self._count, machine, untold)

    def _was_told(self, machine):
        sent = machine.powered_off_by.at - _MINUTE
        return any(alert.time >= sent for alert in self._alerts_to_start(machine))

    def _alerts_to_start(self, machine):
        return [
            alert
            for alert in self._world.alerts()
            if alert.node == machine.name and alert.severity == "critical"
            if "Start the VM: `az " in alert.advice
        ]

    def _was_forgotten(self, machine):
        row = REPAIRS.row(machine.id.key)
        return self._diary.has_deleted(self._site, row, machine.powered_off_by.at - _MINUTE)
