"""A scenario is a short story that is written out, and is watched by the same judges as a seed.

Nothing in it is left to chance, so it means the same whatever calls the app makes.
"""

import random

import yaml

from shared.policy.layers import merge
from tests.simulation.judges import Judges
from tests.simulation.policies import BASE
from tests.simulation.stage import Stage, play
from tests.world.world import World

_POOLS = {"apps": 4, "win": 1, "spot": 1}


class Scenario(Stage):
    """Is a stage with one healthy cluster, and with short names for what stories use."""

    def __init__(self, world, policy, judged_by):
        super().__init__(world, policy, random.Random(0), random.Random(0), judged_by)
        self.apps = list(world.pools["apps"])
        self.vm, self.other, self.third = self.apps[:3]
        self.spot, self.windows = world.pools["spot"][0], world.pools["win"][0]
        self.shop = self.judges.shops[world]

    def hold_steps(self):
        """Has Azure hold each restart and redeploy for a while, unless its event is approved."""
        self.world.arm.nodes_approve_events, self.world.arm.longest_hold = False, "3m"

    def schedule(self, machine, event_type, notice, **options):
        """Announces a scheduled event that the judges know of, and returns it."""
        event = machine.schedule(event_type, notice, **options)
        self.judges.expect(event)
        return event


def play_scenario(story, policy="{}", judged_by=Judges, clusters=1):
    """Plays `story` after the first scan, and returns its Outcome. `policy` is laid over BASE."""
    document = merge(BASE, yaml.safe_load(policy))

    def after_the_first_scan(scenario):
        scenario.world.run("5s")
        story(scenario)

    with World(_POOLS, document) as world:
        for number in range(1, clusters):
            world.add_cluster(f"aks-blog{number}", _POOLS)
        world.arm.nodes_approve_events, world.arm.longest_hold = True, "1ms"
        return play(Scenario(world, document, judged_by), after_the_first_scan, with_story=True)
