"""In these seeds failover is on, and a node dies, a step is held, or many nodes go at once."""

import random
from functools import partial

import yaml

from shared.policy.layers import merge
from tests.simulation import policies
from tests.simulation.dead_node_disruptions import DeadNodeDisruptions
from tests.simulation.operators import OnCall
from tests.simulation.seed import draw_world
from tests.simulation.stage import Stage, play
from tests.world.scheduled import BOTH


class WithDeadNodes(OnCall):
    disruptions = DeadNodeDisruptions


def simulate(seed, *, with_story=False):
    """Plays the seed and returns its Outcome."""
    dice, own = random.Random(f"dead nodes {seed}"), random.Random(f"their pods {seed}")
    is_held_in_full = dice.random() < 0.15
    policy = merge(policies.draw(dice, own), policies.draw_for_dead_nodes(dice))
    policy = merge(policy, policies.AT_AZURES_PACE if is_held_in_full else {})
    with draw_world(dice, policy) as world:
        apps, arm = world.pools["apps"], world.arm
        apps.managed_disk, arm.own_event_ids = dice.random() < 0.85, dice.random() < 0.8
        arm.own_events_via = dice.choice((BOTH, arm.own_events_via))
        arm.nodes_approve_events = dice.random() < 0.2
        arm.longest_hold = None if is_held_in_full else arm.longest_hold
        stage = Stage(world, policy, dice, own, WithDeadNodes)
        return play(stage, partial(_plan, dice), with_story=with_story)


def in_a_scenario(policy="{}"):
    """Gives the options for a scenario with the power-off and approvals on, and this policy too."""
    document = merge(policies.FOR_DEAD_NODES, yaml.safe_load(policy))
    return {"policy": yaml.safe_dump(document), "judged_by": WithDeadNodes}


def kill_a_database(scenario, kind="hung"):
    """Has the node of a StatefulSet die, on a VM that can be powered off."""
    scenario.vm.pool.managed_disk = True
    scenario.shop.stateful_set("db", on=scenario.vm, starts_in="1s")
    scenario.vm.fail(kind)


def prepared(stage):
    """Gives the stage's disruptions, ready for use."""
    disruptions = stage.disruptions
    disruptions.engineer, disruptions.breakdowns = stage.judges, stage.breakdowns
    disruptions.chaos = stage.chaos
    return disruptions


def _plan(dice, stage):
    disruptions, roll = prepared(stage), dice.random()
    if roll < 0.25:
        for _ in range(dice.choice((2, 5))):
            stage.world.pools["apps"].add(long_ago=True)
        struck = disruptions.plan_many()
    else:
        struck = disruptions.plan_held_step() if roll < 0.45 else disruptions.plan_dead_node()
    disruptions.answer_approvals()
    disruptions.deploy(machine for _, machine in struck)
    stage.chaos.start()
    if dice.random() < 0.5:
        stage.breakdowns.plan(struck)
