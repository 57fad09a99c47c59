"""Plays each kind of incident at the default policy, and counts the scheduler's actions.

`python -m tests.cost.scenes` prints the counts of each kind as JSON.
"""

import json
import logging
from functools import partial
from itertools import product

from tests.world.controllers import Controllers
from tests.world.pods import Budget
from tests.world.scheduled import BOTH
from tests.world.world import World

#: A notice by both routes, or by one, and with the nodes watched or polled.
ROUTES = list(product((BOTH, "eventgrid", "condition"), ("watch", "poll")))
_POOLS = {"apps": 10, "spot": 2}


def actions(story, conditions="watch"):
    """Counts all of a story's actions, until the last timer that its run left behind has fired."""
    with World(_POOLS, conditions=conditions) as world:
        world.run("7s")  # so that nothing happens just as a timer ticks
        story(world)
        world.run("25m")
        assert not any(map(world.engine.is_running, world.engine.runs))
        return world.engine.actions.total()


def actions_an_hour(story, conditions="watch"):
    """Counts the actions an hour, over the three hours after the story has begun a wait."""
    with World(_POOLS, conditions=conditions) as world:
        is_still_so = story(world)
        before = world.engine.actions.total()
        world.run("3h")
        assert is_still_so()
        return (world.engine.actions.total() - before) / 3


def with_pods(machine, blocked):
    """Thirty pods that take different times to stop, and perhaps one that its budget holds."""
    for number in range(30):
        machine.add_pod(f"web-{number}", stops_in=number % 15)
    if blocked:
        machine.add_pod("db", budgets=[Budget("db")])


def healthy(world, mode):
    world.configure(f"mode: {mode}")
    return lambda: not world.engine.runs


def preempt(world, via, blocked):
    spot = world.pools["spot"][0]
    with_pods(spot, blocked)
    spot.schedule("Preempt", "30s", via=via)
    assert world.finish(spot).evictions


def redeploy(world, via, blocked):
    world.configure("workloads: {surge: true}")
    vm = world.pools["apps"][0]
    with_pods(vm, blocked)
    shop = Controllers(world)
    for number in range(5):
        shop.deployment(f"lone{number}", on=[vm], starts_in=f"{10 + 20 * number}s")
    vm.schedule("Redeploy", "10m", via=via)
    assert world.finish(vm).uncordoned


def repair(world, fixed_by, kind):
    vm = world.pools["apps"][0]
    with_pods(vm, blocked=False)
    vm.fail(kind, fixed_by=fixed_by)
    world.finish(vm)
    assert len(vm.steps) == (1 if fixed_by == "restart" else 3)


def paused_repair(world):
    world.configure("guards: {max_hold: 6h}")
    vm = world.pools["apps"][0]
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.steps)
    world.operator.pause("5h")
    world.run("30m")
    return lambda: world.repair(vm).hold == "paused"


def repair_awaiting_approval(world):
    world.configure("guards: {max_hold: 6h, approval: {steps: [restart], timeout: 5h}}")
    vm = world.pools["apps"][0]
    vm.fail()
    world.run("10m")
    return lambda: world.repair(vm).hold == "awaiting_approval"


def repair_without_arm(world):
    world.configure("guards: {max_hold: 6h}")
    vm = world.pools["apps"][0]
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: world.repair(vm).last.finished if vm.steps else False)
    world.outage("arm", "refuse")
    world.run("30m")
    return lambda: world.repair(vm).hold == "unreadable"


def drain_that_is_not_due(world):
    vm = world.pools["apps"][0]
    vm.schedule("Redeploy", "2d")
    world.run("1m")
    return lambda: not (world.drain(vm).closed or vm.node.cordoned)


def paused_drain(world):
    vm = world.pools["apps"][0]
    world.operator.pause("5h", drains=True)
    vm.schedule("Redeploy", "1m", happens=False)
    world.run("45m")
    return lambda: world.drain(vm).hold == "paused"


def blocked_drain(world):
    vm = world.pools["apps"][0]
    vm.add_pod(budgets=[Budget("db")])
    vm.schedule("Redeploy", "1m", happens=False)
    world.run("45m")
    return lambda: vm.node.cordoned


def cordon_for_a_condition(world):
    world.configure("health: {conditions: {GPUMissing: {action: cordon}}}")
    vm = world.pools["apps"][0]
    vm.fail("GPUMissing")
    world.run("10m")
    return lambda: vm.node.cordoned


def assisted_drain(world):
    world.configure("workloads: {assist_drains: true}")
    vm, shop = world.pools["apps"][0], Controllers(world)
    with_pods(vm, blocked=False)
    for number in range(5):
        shop.deployment(f"lone{number}", on=[vm], min_available=1, starts_in=f"{10 + 20 * number}s")
    vm.kubectl_drain()
    assert world.finish(vm).outcome == "drained"


def stuck_external_drain(world):
    vm = world.pools["apps"][0]
    Controllers(world).deployment("web", on=[vm], min_available=1)
    vm.kubectl_drain()
    world.run("10m")
    return lambda: world.drain(vm).is_stuck


def _drains(story):
    return [
        partial(actions, partial(story, via=via, blocked=blocked), conditions)
        for (via, conditions), blocked in product(ROUTES, (False, True))
    ]


def _repairs(fixed_by):
    return [
        partial(actions, partial(repair, fixed_by=fixed_by, kind=kind))
        for kind in ("not_ready", "hung")
    ]


#: By kind: the most actions that it may take, and the ways in which it is played.
KINDS = {
    "healthy_cluster_an_hour": (
        0,
        [
            partial(actions_an_hour, partial(healthy, mode=mode), conditions)
            for mode, conditions in product(("observe", "enforce"), ("watch", "poll"))
        ],
    ),
    "preempt": (20, _drains(preempt)),
    "redeploy": (40, _drains(redeploy)),
    "assisted_drain": (20, [partial(actions, assisted_drain)]),
    "restart_cures": (30, _repairs("restart")),
    "whole_ladder": (100, _repairs("nothing")),
    "waiting_an_hour": (
        12,
        [
            partial(actions_an_hour, story)
            for story in (
                paused_repair,
                repair_awaiting_approval,
                repair_without_arm,
                drain_that_is_not_due,
                paused_drain,
                blocked_drain,
                cordon_for_a_condition,
                stuck_external_drain,
            )
        ],
    ),
}

if __name__ == "__main__":
    logging.disable()
    counts = {kind: (most, [play() for play in ways]) for kind, (most, ways) in KINDS.items()}
    print(
        json.dumps({kind: {"most": most, "counts": each} for kind, (most, each) in counts.items()})
    )
