"""A seed draws a policy, a world and a story of what goes wrong in it."""

import random
from functools import partial

from tests.simulation import policies
from tests.simulation.judges import Judges
from tests.simulation.stage import Stage, play
from tests.world.world import World


def simulate(seed, *, with_story=False, judged_by=Judges):
    """Plays the seed and returns its Outcome. One app gives one seed the same story every time."""
    dice, for_workloads = random.Random(seed), random.Random(f"workloads {seed}")
    policy = policies.draw(dice, for_workloads)
    with draw_world(dice, policy) as world:
        stage = Stage(world, policy, dice, for_workloads, judged_by)
        return play(stage, partial(_plan, dice, is_storm(seed)), with_story=with_story)


def is_storm(seed):
    """Says so by the seed's number, so that the rare, slow storms are easy to run by themselves."""
    return seed % 100 == 99


def draw_world(dice, policy):
    """Draws the clusters, their pools, and the routes by which the app hears of them."""
    conditions = dice.choice(("watch", "watch", "watch", "poll"))
    pools = {"win": 1, "spot": 1}
    world = World(pools, policy, conditions)
    world.host.scales = dice.random() < 0.3
    if dice.random() < 0.06:
        world.add_cluster(pools=pools)
    world.grid.cloud_events = dice.random() < 0.5
    for site in world.sites:
        apps = site.add_pool("apps", dice.choice((3, 4)), scale_set=dice.random() < 0.8)
        apps.registers_anew = dice.random() < 0.7
        apps.has_quota = dice.random() < 0.9
        site.pools["spot"].deallocates = dice.random() < 0.3
        site.arm.own_events_via = dice.choice((("eventgrid", "condition"), ("condition",)))
        site.arm.own_event_ids = dice.random() < 0.5
        apps.managed_disk = dice.random() < 0.4
        site.arm.longest_hold, site.arm.nodes_approve_events = "2m", dice.random() < 0.6
        site.arm.may_power_off, site.arm.may_approve_events = (
            dice.random() < 0.9,
            dice.random() < 0.9,
        )
        site.cloud_provider.cache_for = dice.choice(("20s", "2m", "600s"))
    return world


def _plan(dice, storm, stage):
    disruptions, breakdowns = stage.disruptions, stage.breakdowns
    disruptions.strike_at_the_last_moment(0.002)
    stage.chaos.start()
    if not storm and (roll := dice.random()) < 0.42:
        breakdowns.plan(disruptions.plan_for_workloads(disruptions.plan()))
        return
    if storm:
        when, machine = disruptions.plan_storm()
        breakdowns.plan_for_storm(when, machine)
    elif roll < 0.5:
        when, machine = disruptions.plan_curable_fault()
        breakdowns.plan_for_cure(when, machine)
    else:
        when, machine, notice = disruptions.plan_forced_event()
        breakdowns.plan_for_event(when, machine, notice)
        disruptions.plan_follow_up(when, machine, notice)
    disruptions.deploy([machine])
