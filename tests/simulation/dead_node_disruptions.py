"""Kills nodes, one or many, and gets in the way of the power-off, the start and the approval."""

from tests.simulation.workload_disruptions import WorkloadDisruptions
from tests.world.clock import span
from tests.world.machines import CURES

_ERROR = "InternalExecutionError"
_FATES = {
    "power-off": (_ERROR, "OperationPreempted", "hang", "no_reboot", "fails_late"),
    "start": (_ERROR, "AllocationFailed", "OperationPreempted", "hang", "fails_late"),
}
#: From its power-off until it ends, a repair makes about this many calls, seen before and after.
CALLS_OF_A_FENCE = 360


class DeadNodeDisruptions(WorkloadDisruptions):
    """Much is timed from the app's own call, since the moments that matter are short."""

    #: The story sets these.
    engineer = breakdowns = chaos = None

    def plan_dead_node(self):
        """Gives the second and the machine of each disruption, as the other plans do."""
        dice, (when, machine) = self._dice, self._pick()
        self.deploy_shape("StatefulSet", machine, starts_in="1s")
        if dice.random() < 0.15:
            self._plan(when, self.lose_host, machine)
        else:
            kind = dice.choice(("hung", "hung", "cut_off", "cut_off", "silent"))
            self._plan(when, self.fault, machine, kind)
        self._meddle_with_its_step(machine)
        return [(when, machine)]

    def plan_held_step(self):
        """A node that still reports is restarted or redeployed, beside other events."""
        when, machine = self._pick()
        kind = self._dice.choice(("KernelDeadlock", "KernelDeadlock", "not_ready", "cut_off"))
        self._plan(when, self.fault, machine, kind)
        self._meddle_with_its_step(machine)
        return [(when, machine)]

    def plan_many(self):
        dice, (when, machine) = self._dice, self._pick()
        disruption = dice.choice((self.zone_outage, self.zone_outage, self.network_fault))
        self._plan(when, disruption, machine)
        if dice.random() < 0.3:
            also = dice.choice((self.network_fault, self.fault, self.host_failure, self.deallocate))
            self._plan(when + dice.uniform(0, 120), also, dice.choice(machine.pool))
        for each in dice.sample(list(machine.pool), 3):
            self.deploy_shape("plain", each)
        return [(when, machine)]

    def put_right(self):
        self._world.arm.may_power_off = True
        for machine in self._machines:
            if machine.host_failure:
                machine.host_failure.heal()
        super().put_right()

    def lose_host(self, machine):
        self._furnish(machine)
        reported_after = self._dice.choice((10, 45, 120, 300, None))
        heals_after = self._dice.choice((120, 400, 900, None))
        machine.lose_host(reported_after=reported_after, heals_after=heals_after)

    def zone_outage(self, machine):
        """The hosts fail, and Resource Health reports them one by one. Or the VMs show as off."""
        are_stopped = self._dice.random() < 0.2
        for each in machine.world.in_zone(machine.zone):
            if not are_stopped:
                self.lose_host(each)
            elif not each.operation:
                each.stop("stopped")

    def network_fault(self, machine):
        """A zone, a pool or most of one is cut off within seconds, with its pods still running."""
        dice, pool = self._dice, [each for each in machine.pool if each.exists]
        most = dice.sample(pool, min(len(pool), dice.randint(3, 5)))
        lasts = dice.choice((100, 300, 600))
        for each in dice.choice((machine.world.in_zone(machine.zone), pool, most, most)):
            self._plan(dice.uniform(0, 8), self.fault, each, "cut_off", dice.choice(CURES))
            if dice.random() < 0.85:
                self._plan(lasts + dice.uniform(0, 30), self.mend, each)

    def foreign_event(self, machine, event_type=None, source=None):
        """Looks much like the event of our own step, but is Azure's or is for several VMs."""
        dice = self._dice
        event_type = event_type or dice.choice(("Reboot", "Reboot", "Redeploy"))
        source = source or dice.choice(("Platform", "User"))
        also = self._neighbours(machine) if source == "User" or dice.random() < 0.5 else ()
        notice = "15m" if event_type == "Reboot" else "10m"
        event = machine.schedule(event_type, notice, source=source, also=also)
        if dice.random() < 0.7:  # which is cheaper than to wait for it
            for part in event.parts:
                self._clock.after("4m", part.cancel)

    def share_our_event(self, machine):
        machine.shares_next_event_with = self._neighbours(machine)

    def revoke_the_right(self, machine):
        self._clock.note("operator", "takes away the right to power VMs off and start them")
        machine.world.arm.may_power_off = False

    def start_by_hand(self, machine):
        if machine.power != "running" and not machine.operation:
            self._clock.note(machine.name, "a person starts it")
            machine.start()

    def reboot_by_itself(self, machine):
        """As a watchdog in the VM would, with no operation and no event."""
        if machine.power == "running":
            self._clock.note(machine.name, "reboots by itself")
            machine.reboot("restart", 0)

    def cancel(self, machine):
        self.engineer.cancel(machine.name, machine.world)

    def stop_a_service(self, machine):
        self.breakdowns.outage(machine, self._dice.choice((12, 35, 90, 200, 420)))

    def crash_in_the_fence(self, machine, at_call=None):
        """Crashes whichever instance makes the nth call, counted from the power-off's activity."""
        left = self._dice.randrange(CALLS_OF_A_FENCE) if at_call is None else at_call
        has_begun = False

        def count(effect):
            nonlocal left, has_begun
            invocation = self._world.host.stack[-1]
            has_begun |= invocation.function == "power_off_node"
            if has_begun and machine.name in (invocation.run or ""):
                left -= 1
                if left == -1:
                    self._tally["accident: crash in a fence"] += 1
                    self.chaos.crash(effect)

        self._world.wire.hooks.append(count)

    def _meddle_with_its_step(self, machine):
        dice = self._dice
        for step, fates in _FATES.items():
            if dice.random() < 0.25:
                machine.fates[step] = [dice.choice(fates)] * dice.randint(1, 3)
            machine.takes[step] = dice.choice((*["30s"] * 6, "5s", "150s", "150s", "10m"))
        if dice.random() < 0.3:
            self.strike(self.crash_in_the_fence, machine)
        if dice.random() < 0.1:
            self.strike(self.share_our_event, machine)
        if dice.random() < 0.2:
            accident = dice.choice((self.chaos.err, self.chaos.crash))
            self._at_call(machine, dice.choice(tuple(_FATES)), accident, dice.random() < 0.5)
        follow_ups = (
            *(self.mend, self.mend, self.pause, self.skip, self.exempt, self.cancel, self.uncordon),
            *(self.terminate_run, self.lose_run, self.stop_a_service, self.stop_a_service),
            *(self.revoke_the_right, self.start_by_hand, self.deallocate, self.delete_node),
            *(self.delete_vm, self.foreign_event, self.foreign_event, self.network_fault),
            *(self.reboot_by_itself, self.cancel),
        )
        for follow_up in dice.choices(follow_ups, k=dice.choice((0, 1, 1, 2))):
            after = dice.uniform(0, dice.choice((2, 40, 150)))
            self._at_call(machine, None, lambda _, f=follow_up, t=after: self._plan(t, f, machine))
        self.last = max(self.last, self._clock.now + span("5m"))

    def _at_call(self, machine, step, action, after=False):
        """Calls `action` with the first call for the machine, or the first one of that step."""
        pending = [action]

        def see(effect):
            is_call = pending and (effect.name, effect.done) == ("compute.start", after)
            if is_call and effect.args[0] == machine.id and step in (None, effect.args[1]):
                pending.pop()(effect)

        self._world.wire.hooks.append(see)

    def _pick(self):
        return self._dice.uniform(5, 70), self._dice.choice(self._world.pools["apps"])

    def _neighbours(self, machine):
        others = [each for each in machine.pool if each is not machine and each.exists]
        return self._dice.sample(others, min(len(others), self._dice.choice((1, 2))))
