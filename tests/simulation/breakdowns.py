"""What fails for a while around a disruption: a service, a row, or an instance of the app."""

from datetime import timedelta

from tests.simulation.bad_rows import BadRows
from tests.world.instances import DURABLE, EVENT_GRID
from tests.world.outages import HOWS

_SERVICES = {"kube": 5, "table": 4, "engine": 2, "arm": 2, "alerts": 1}
#: Seconds, and how often. A long outage is dear, so it is rare.
_LENGTHS = {3: 15, 12: 20, 35: 25, 90: 20, 200: 14, 420: 4, 900: 1.5, 3600: 0.5}
_LATEST_KUBELET = 90


class Breakdowns:
    def __init__(self, world, dice, diary, tally):
        self._world, self._dice, self._tally = world, dice, tally
        self.rows = BadRows(world, dice, diary, tally)
        #: When the last of them is over.
        self.over = world.now

    def plan(self, struck):
        """`struck` has the second and the machine of each disruption."""
        for breakdown, lasts in self._draw((0, 0, 1, 1, 1, 2), _LENGTHS):
            self._around(*self._dice.choice(struck), 240, breakdown, lasts)

    def plan_for_event(self, when, machine, notice):
        short = {length: weight for length, weight in _LENGTHS.items() if length <= 200}
        for breakdown, lasts in self._draw((1, 1, 2, 3), short):
            self._around(when, machine, notice, breakdown, min(lasts, 200))

    def plan_for_storm(self, when, machine):
        self.slow_the_table(at=when - 0.5)
        if self._dice.random() < 0.6:
            self.plan_for_event(when, machine, 30)

    def slow_the_table(self, at):
        """Makes the table lag for 3 s, since notices overlap only if calls take time."""

        def slow_down():
            if not self._world.outages.of("table"):
                self._world.outage("table", "lag", 3, lag=0.05)

        # The wire's latency stops the whole world, so it would add up over the nodes.
        self._world.wire.latency = timedelta(milliseconds=1)
        self._world.clock.after(at, slow_down)

    def plan_for_cure(self, when, machine):
        """The API server is out while the node gets well, by itself or by its restart."""
        dice, clock = self._dice, self._world.clock
        start, lasts = when + dice.uniform(30, 300), dice.uniform(60, 300)
        clock.after(start, self.outage, machine, lasts, "kube", dice.choice(("refuse", "hang")))
        self.over = max(self.over, clock.now + timedelta(seconds=start + lasts))

    def _draw(self, outages, lengths):
        dice = self._dice
        for length in dice.choices(list(lengths), list(lengths.values()), k=dice.choice(outages)):
            yield self.outage, length * dice.uniform(0.7, 1)
        if dice.random() < 0.15:
            yield self.rows.spoil_any, dice.choice((60, 200, 200, 420, 720))
        if self._world.host.scales and dice.random() < 0.5:
            yield self._change_instances, 0

    def _around(self, when, machine, busy_for, breakdown, lasts):
        """So that it covers the disruption's start, or comes while the app is busy with it."""
        dice, clock = self._dice, self._world.clock
        offset = dice.uniform(0, dice.choice((-min(lasts, 40), busy_for)))
        start = max(1, when + offset)
        clock.after(start, breakdown, machine, lasts)
        self.over = max(self.over, clock.now + timedelta(seconds=start + lasts))

    def outage(self, machine, lasts, service=None, how=None):
        world, dice, site = self._world, self._dice, machine.world
        service = service or dice.choices(list(_SERVICES), list(_SERVICES.values()))[0]
        if world.outages.of(service, site):
            return
        how = how or dice.choice(HOWS)
        self._tally[f"outage: {service} {how}"] += 1
        self._tally["outage: over half an hour"] += lasts > 1800
        # A kubelet's back-off grows with the outage.
        latest = min(lasts, dice.choice((10, _LATEST_KUBELET, _LATEST_KUBELET)))
        lag = dice.choice((0.3, 2, 8, 30))
        outage = world.outage(
            service,
            how,
            lasts,
            site=site,
            lag=lag,
            late=lambda _: min(latest, dice.uniform(0, 1.3 * latest)),
        )
        if outage.site and outage.down and any(each.kinds for each in site.machines):
            # What the app does before the kubelets are back is the point of it.
            self.over = max(self.over, world.now + timedelta(seconds=lasts + latest))
        if outage.site and outage.down and dice.random() < 0.7:
            world.clock.after(dice.uniform(0, lasts), self.heal_unseen, machine)

    def heal_unseen(self, machine):
        if machine.exists and machine.ailment:
            self._tally["disruption: healed unseen"] += 1
            machine.mend()

    def add_instance(self, group):
        self._tally["instances: one more"] += 1
        self._world.host.scale_out(group)

    def lose_instance(self, group):
        self._tally["instances: one lost"] += 1
        self._world.host.crash(group)

    def _change_instances(self, machine, lasts):
        if self._dice.random() < 0.5:
            self.add_instance(self._dice.choice((DURABLE, EVENT_GRID)))
        else:
            self.lose_instance(self._dice.choice(list(self._world.host.instances)))
