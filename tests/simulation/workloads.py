"""One seed with surge and failover on, and Kubernetes' controllers at work on real pods."""

import logging
import random
import traceback
from collections import Counter
from unittest.mock import patch

from shared.model.incidents import CLOSED_FAILOVERS, FAILOVERS
from tests.simulation import policies
from tests.simulation.breakdowns import Breakdowns
from tests.simulation.chaos import Chaos
from tests.simulation.diary import Diary
from tests.simulation.seed import Outcome, _on_error
from tests.simulation.troubles import Troubles
from tests.simulation.violations import BROKE, ENDS, NO_STRAYS, ONE_COPY, Violation, require
from tests.world.controllers import OUT_OF_SERVICE, Controllers
from tests.world.world import World

_UNSAFE = ({"strategy": "its strategy is Recreate"}, {"never_twice": True}, {"disk": "once"})
_TO_COME_TO_REST = 40


class WorkloadTroubles(Troubles):
    def __init__(self, world, shop, dice, diary, tally):
        super().__init__(world, dice, diary, tally, lambda event: None)
        self._shop = shop
        self._troubles = {self.death: 5, self.event: 4, self.fault: 2, self.mass_failure: 1}
        # Deleting the Node of a VM that runs makes Kubernetes itself start a second copy.
        harmless = (t for t in self._twists if t not in (self.delete_node, self.register_again))
        own = (self.roll_out, self.delete_deployment, self.cancel, self.death, self.detach_a_disk)
        self._twists = (*harmless, *own, *own)

    def death(self, machine):
        self.fault(machine, self._dice.choice(("cut_off", "cut_off", "hung")))

    def roll_out(self, machine):
        # Or Kubernetes itself may start a second copy, on the node that has the disk.
        if (deployment := self._dice.choice(self._deployments)).disk != "once":
            deployment.change(hash=f"v{self._clock.now.timestamp()}")

    def delete_deployment(self, machine):
        self._dice.choice(self._deployments).change(replicas=None)

    def cancel(self, machine):
        for event in machine.events:
            if event.source == "Platform":
                event.cancel()

    def detach_a_disk(self, machine):
        """An operation on the VM that is no reboot."""
        machine.changed = self._clock.now

    @property
    def _deployments(self):
        return [each for each in self._shop.workloads if each.kind == "Deployment"]

    def _furnish(self, machine):
        super()._furnish(machine)
        # The proof rests on ARM's word, so here ARM does not report a reboot that never was.
        for step, fates in machine.fates.items():
            machine.fates[step] = [fate for fate in fates if fate != "no_reboot"]


def simulate(seed, *, tell=False):
    dice, tally = random.Random(f"workloads {seed}"), Counter()
    policy = policies.draw(dice) | {"workloads": {"surge": True, "failover": True}}
    world = World({"apps": 4}, policy)
    world.host.scales = dice.random() < 0.3
    world.engine.records_jobs = False
    world.arm.hung_wait = dice.choice(("1s", "2m"))
    world.pools["apps"].registers_anew = dice.random() < 0.5
    broken = ending = None
    with world, patch.multiple(logging.getLogger("nodemend"), disabled=True, error=_on_error):
        try:
            _play(world, dice, tally)
        except Violation as violation:
            broken, ending = violation.invariant, str(violation)
        except Exception:
            broken, ending = BROKE, traceback.format_exc()
    story = (
        f"Seed {seed}, under {policy}\n{world.story()}\n{ending or ''}" if broken or tell else ""
    )
    return Outcome(seed, +tally, broken, story, (ending or "").strip().rpartition("\n")[2])


def _play(world, dice, tally):
    shop, diary = Controllers(world), Diary(world.clock)
    troubles = WorkloadTroubles(world, shop, dice, diary, tally)
    struck = troubles.plan()
    _deploy(shop, dice, dict.fromkeys(machine for _, machine in struck))
    world.wire.hooks.append(lambda effect: _judge(world, shop, effect, tally))
    chaos = Chaos(world, random.Random(dice.random()), diary, tally)
    breakdowns = Breakdowns(world, random.Random(dice.random()), diary, tally)
    breakdowns.plan(struck)
    world.run_to(max(troubles.last, breakdowns.over))
    world.run(dice.choice(("3m", "8m")))
    chaos.stop()
    troubles.put_right()
    shop.make_room()

    def left():
        tainted = [node for node in world.kube.objects.values() if _is_fenced(node.taints)]
        return shop.strays + tainted

    for _ in range(_TO_COME_TO_REST):
        world.run("1m")
        if not (left() or world.rows(FAILOVERS) or any(not each.closed for each in world.drains())):
            break
    require(not shop.ran_twice, ONE_COPY, shop.ran_twice)
    require(not left(), NO_STRAYS, left())
    require(not world.rows(FAILOVERS), ENDS, "a failover is still open")
    tally.update(f"failover: {each.outcome}" for each in world.rows(CLOSED_FAILOVERS).values())


def _deploy(shop, dice, machines):
    shop.full = dice.random() < 0.2
    for number, machine in enumerate(machines):
        starts_in, budget = dice.choice(("10s", "10s", "3m")), dice.choice((None, 1))
        shop.deployment(f"web{number}", on=[machine], starts_in=starts_in, min_available=budget)
        if dice.random() < 0.4:
            shop.deployment(f"single{number}", on=[machine], **dice.choice(_UNSAFE))
        if dice.random() < 0.8:
            shop.stateful_set(f"db{number}", on=machine, starts_in="1s")


def _judge(world, shop, effect, tally):
    """At the act itself, since whether a second copy then starts in time is a matter of luck."""
    if effect.done and effect.name == "kube.patch_node":
        done = world.kube.patches[-1]
        if _is_fenced(done.node.taints) and not _is_fenced(done.taints):
            tally["workloads: taint"] += 1
            running = [pod.label for pod in shop.running_on(done.node.name, unheard=True)]
            require(not running, ONE_COPY, f"{done.node} is tainted while it runs {running}")
    elif effect.done and effect.name == "kube.patch_pod":
        pod = world.kube.workloads.find(effect.args[0])
        tally[f"workloads: {'release' if pod.model.released else 'given back'}"] += 1
        require(pod.label.startswith("shop/web"), ONE_COPY, f"{pod.label} was released")
    elif (
        effect.done
        and effect.name == "kube.evict"
        and world.host.stack[-1].function == "scan_cluster"
    ):
        for model, _ in effect.args[0]:
            tally["workloads: replaced"] += 1
            runs = world.kube.workloads.find(model) in shop.running_on(model.node, unheard=True)
            may_go = model.name.startswith("web") or not runs
            require(may_go, ONE_COPY, f"{model.label} was replaced while it ran")


def _is_fenced(taints):
    return any(taint.key == OUT_OF_SERVICE for taint in taints)
