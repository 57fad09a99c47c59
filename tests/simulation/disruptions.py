"""What befalls the cluster, and what its people and the other robots do meanwhile."""

import random
from contextlib import suppress
from functools import partial

from shared.model.errors import Unreadable
from shared.model.kube_objects import REMEDIATOR_TAINT, Eviction
from tests.world.clock import span
from tests.world.functions import SENDERS
from tests.world.machines import CURES
from tests.world.pods import Budget
from tests.world.scheduled import BOTH

EXEMPTIONS = ("ToBeDeletedByClusterAutoscaler", "node.cloudprovider.kubernetes.io/shutdown")
FAULTS = ("not_ready", "hung", "cut_off", "silent", "KernelDeadlock", "GPUMissing")
EVENTS = ("Freeze", "Reboot", "Redeploy", "Preempt", "Terminate")
#: This many forced events that are due at the same time are a storm.
STORM = 8
_NEED_THE_API_SERVER = (
    "exempt",
    "skip",
    "cordon",
    "uncordon",
    "aks_repair",
    "aks_cordon",
    "delete_node",
)
_NEED_THE_TABLE = ("pause", "hand_back")


class Disruptions:
    """A disruption strikes one machine. A follow-up strikes it again while the app is busy."""

    def __init__(self, world, dice, diary, tally, on_event):
        self._world, self._dice, self._diary, self._tally = world, dice, diary, tally
        self._on_event, self._luck = on_event, random.Random(dice.random())
        self._clock = world.clock
        self._over = False
        #: When the last of those that were planned has struck.
        self.last = world.now
        self._disruptions = {
            self.fault: 9,
            self.event: 6,
            self.flapping: 1,
            self.never_joined: 1,
            self.mass_failure: 1,
            self.event_wave: 1,
            self.recurring_fault: 1,
            self.restless_fault: 1,
        }
        self._follow_ups = (
            *(self.mend, self.exempt, self.skip, self.cordon, self.uncordon, self.pause),
            *(self.terminate_run, self.lose_run, self.aks_repair, self.aks_cordon, self.upgrade),
            *(self.host_failure, self.delete_vm, self.delete_node, self.deallocate),
            *(self.hand_back, self.event, self.fault, self.register_again, self.preempt_operation),
        )

    def strike_at_the_last_moment(self, chance):
        """Makes a node well or exempt, with that chance at each call that prepares an attempt."""
        self._world.wire.hooks.append(partial(self._at_the_last_moment, chance))

    def plan(self):
        """Gives the second and the machine of each disruption."""
        dice, struck = self._dice, []
        self.answer_approvals()
        for _ in range(dice.choice((1, 1, 1, 1, 2, 2, 3))):
            (disruption,) = dice.choices(list(self._disruptions), list(self._disruptions.values()))
            machine, when = dice.choice(self._machines), 5 + self._seconds(1.5)
            struck.append((when, machine))
            self._plan(when, disruption, machine)
            for _ in range(dice.choice((0, 0, 1, 1, 2))):
                later = self._seconds(dice.choice((1, 3, 6)))
                self._plan(when + later, dice.choice(self._follow_ups), machine)
        return struck

    def answer_approvals(self):
        """From now on a person may answer what the app asks for."""
        self._clock.after("2m", self._answer_approvals)

    def plan_forced_event(self):
        """One VM is about to go. That is soon over, so it is cheap to try in many ways."""
        dice = self._dice
        machine, when = dice.choice(self._machines), 5 + self._seconds(1)
        event_type = dice.choice(("Preempt", "Preempt", "Preempt", "Terminate", "Redeploy"))
        notice = 30 if event_type == "Preempt" else dice.choice((60, 60, 180))
        self._plan(when, self.event, machine, event_type, notice)
        if dice.random() < 0.3:
            follow_ups = (self.register_again, self.register_again, self.uncordon, self.pause)
            follow_up = dice.choice((*follow_ups, self.lose_run, self.aks_cordon, self.event))
            self._plan(max(1, when + dice.uniform(-20, notice)), follow_up, machine)
        return when, machine, notice

    def plan_storm(self):
        """Azure takes a whole spot pool back."""
        dice, pool = self._dice, self._world.pools["spot"]
        when, follow_ups = 5 + self._seconds(1), (self.register_again, self.uncordon, self.pause)
        self.preempt_a_pool(at=when)
        if dice.random() < 0.3:
            self._plan(
                max(1, when + dice.uniform(-20, 30)), dice.choice(follow_ups), dice.choice(pool)
            )
        return when, pool[0]

    def preempt_a_pool(self, at):
        """Grows the spot pool, and announces a Preempt of all of it in so many seconds."""
        pool = self._world.pools["spot"]
        for _ in range(2 * STORM):
            pool.add(long_ago=True)
        for machine in pool:
            self._plan(at, self.event, machine, "Preempt", 30)

    def plan_curable_fault(self):
        machine, when = self._dice.choice(self._machines), 5 + self._seconds(1)
        self._plan(when, self.fault, machine, self._dice.choice((None, "not_ready")), "restart")
        return when, machine

    def put_right(self):
        """People mend whatever is left, so nothing remains that could keep a cordon."""
        self._over = True
        self._world.operator.resume()
        for machine in self._machines:
            machine.fates.clear()
            if machine.operation and machine.operation.step != "replace":
                machine.operation.end("OperationPreempted")
            if machine.exists and machine.power != "running":
                machine.start()
            if machine.exists and (machine.ailment or not machine.node):
                machine.mend()

    def fault(self, machine, kind=None, cure=None):
        kind = kind or self._dice.choice(FAULTS)
        self._tally[f"fault: {kind}"] += 1
        self._furnish(machine)
        machine.fail(kind, fixed_by=cure or self._dice.choice(CURES))

    def flapping(self, machine):
        self._furnish(machine)
        machine.flap(down="40s", up="80s", fixed_by=self._dice.choice(CURES))

    def never_joined(self, machine):
        new = machine.pool.add(joins=False)
        new.ailment.fixed_by = self._dice.choice(CURES)

    def mass_failure(self, machine):
        kind = self._dice.choice(("cut_off", "not_ready"))
        for other in self._dice.sample(list(machine.world.pools["apps"]), 3):
            if other.exists:
                self.fault(other, kind)
            if self._dice.random() < 0.4:
                self._plan(self._seconds(8), self.mend, other)

    def recurring_fault(self, machine, times=3):
        if not machine.ailment:
            self._furnish(machine)
            machine.fail()
        if times > 1:
            self._plan(360, self.recurring_fault, machine, times - 1)

    def restless_fault(self, machine):
        """A broken node whose kubelet registers anew before the policy's wait is over."""

        def again(ailment):
            if machine.ailment is ailment:
                self.strike(self.register_again, machine)
                self._clock.after(every, again, ailment)

        every = self._dice.choice((50, 110))
        self.fault(machine, "not_ready")
        self._clock.after(every, again, machine.ailment)

    def register_again(self, machine):
        """The new Node has no cordon, so a pod lands on it."""
        if machine.heard and machine.connected:
            machine.register()
            machine.add_pod("web")

    def preempt_operation(self, machine):
        if machine.operation and machine.operation.step != "replace":
            machine.operation.end("OperationPreempted")

    def event(self, machine, event_type=None, notice=None):
        pick = self._dice.choice
        event_type = event_type or ("Preempt" if machine.pool.spot else pick(EVENTS))
        via = pick((BOTH, BOTH, ("eventgrid",), ("condition",)))
        notice = notice or pick((10, 30) if event_type == "Preempt" else (0, 60, 180, 300))
        self._tally.update([f"event: {event_type}", f"route: {' and '.join(via)}"])
        self._furnish(machine)
        event = machine.schedule(event_type, notice, via=via, ids=pick((True, False)))
        self._on_event(event)
        if (roll := self._dice.random()) < 0.2:
            self._clock.after(self._dice.uniform(0, notice), event.cancel)
        elif roll < 0.5 and event_type in ("Preempt", "Terminate"):
            self._clock.after(notice + 90, self._scale_up, machine.pool)

    def event_wave(self, machine):
        event_type = self._dice.choice(("Freeze", "Reboot"))
        for other in self._dice.sample(list(machine.world.pools["apps"]), 3):
            if other.exists:
                self.event(other, event_type, 240)

    def mend(self, machine):
        machine.mend()

    def exempt(self, machine):
        if machine.node:
            machine.node.taint(self._dice.choice(EXEMPTIONS))

    def skip(self, machine):
        if machine.node:
            self._dice.choice((machine.node.label, machine.node.annotate))("nodemend/skip")

    def cordon(self, machine):
        if node := machine.node:
            self.uncordon(machine)
            node.cordon()

    def uncordon(self, machine):
        if machine.node and machine.node.cordoned:
            self._diary.note("uncordon", machine)
            machine.node.uncordon()

    def pause(self, machine):
        scope = self._dice.choice(({}, {"pool": machine.pool.name}, {"node": machine.name}))
        drains = self._dice.random() < 0.3
        self._world.operator.pause("4m", drains=drains, **scope)
        self._diary.note_pause("4m", scope, drains=drains)

    def hand_back(self, machine):
        with suppress(Unreadable):
            self._world.operator.hand_back(machine)

    def answer(self, machine, *, approved):
        with suppress(Unreadable):
            answered = self._world.operator.answer(machine, approved=approved)
            self._tally[f"approval: {'given' if approved else 'denied'}"] += answered

    def terminate_run(self, machine):
        self._diary.note("terminate", machine)
        self._end_runs(machine, self._world.engine.terminate, "terminated")

    def lose_run(self, machine):
        self._end_runs(machine, self._world.engine.lose, "lost")

    def aks_repair(self, machine):
        if machine.node and machine.power == "running" and not machine.operation:
            machine.node.aks_reports("NodeRebootStart")
            machine.world.arm.operate_as_another(machine, "restart")

    def aks_cordon(self, machine):
        if node := machine.node:
            node.cordon("aks")
            if not any(taint.key == REMEDIATOR_TAINT for taint in node.taints):
                node.taint(REMEDIATOR_TAINT)

    def upgrade(self, machine):
        self._clock.note("AKS", "upgrades the cluster for 3m")
        machine.world.arm.state = "upgrading"
        self._clock.after("3m", setattr, machine.world.arm, "state", "succeeded")

    def host_failure(self, machine):
        self._world.grid.report_health(machine, "Unavailable")
        self._clock.after("3m", self._world.grid.report_health, machine, "Available")

    def delete_vm(self, machine):
        machine.remove()
        self._clock.after("90s", self._scale_up, machine.pool)

    def delete_node(self, machine):
        if machine.node:
            machine.node.delete()
            machine.report()

    def deallocate(self, machine):
        if not machine.operation:
            machine.stop()

    @property
    def _machines(self):
        return [machine for site in self._world.sites for machine in site.machines]

    def _plan(self, seconds, disruption, machine, *args):
        self.last = max(self.last, self._clock.now + span(seconds))
        self._clock.after(seconds, self.strike, disruption, machine, *args)

    def strike(self, disruption, machine, *args):
        """Counts a disruption and carries it out, unless an outage keeps a person from it."""
        name = disruption.__name__
        if name in _NEED_THE_API_SERVER and machine.world.api_outage:
            return
        if name in _NEED_THE_TABLE and self._world.outages.of("table"):
            return
        if machine.exists and not self._over:
            self._tally[f"disruption: {name}"] += 1
            if name in ("delete_node", "aks_repair", "host_failure"):
                self._diary.note(name, machine)
            disruption(machine, *args)

    def _at_the_last_moment(self, chance, effect):
        invocation = self._world.host.stack[-1]
        if invocation.function in SENDERS and self._luck.random() < chance:
            follow_up = self._luck.choice((self.mend, self.exempt, self.skip))
            for machine in self._machines:
                if machine.name in invocation.run:
                    self._tally["disruption: change at the last moment"] += 1
                    self.strike(follow_up, machine)

    def _answer_approvals(self):
        for machine in self._machines:
            if machine.ailment and (roll := self._dice.random()) < 0.6:
                self.answer(machine, approved=roll < 0.4)
        self._clock.after("2m", self._answer_approvals)

    def _furnish(self, machine):
        """Pods, volumes and ARM's moods, for a machine that is about to need them."""
        dice, world = self._dice, machine.world
        machine.takes.update(restart="40s", reimage="90s", redeploy="2m", boot="20s")
        for step in CURES[:3]:
            if dice.random() < 0.25:
                fate = dice.choice(("AllocationFailed", "AllocationFailed", "no_reboot", "hang"))
                machine.fates[step] = [fate] * dice.randint(1, 3)
        if dice.random() < 0.1:
            world.kube.volumes[machine.name] = ["data"]
        if machine.node and machine.node.cordoned:
            return  # no pod lands on it
        if dice.random() < 0.15 and machine.node and not world.api_outage:
            machine.node.cordon()
        machine.add_pod("web", empty_dir=dice.random() < 0.2)
        if (roll := dice.random()) < 0.04:
            machine.add_pod("db", budgets=[Budget("db")])
        elif roll < 0.055:
            machine.add_pod("db").answer = Eviction("error", "The webhook is down")

    def _end_runs(self, machine, end, how):
        for run in list(self._world.engine.runs.values()):
            if run.tags.get("node") == machine.name and self._world.engine.is_running(run.id):
                self._tally[f"run: {how}"] += 1
                end(run.id)

    def _scale_up(self, pool):
        self._tally["disruption: instance id reused"] += any(not machine.exists for machine in pool)
        pool.add()

    def _seconds(self, minutes):
        return self._dice.randrange(int(60 * minutes))
