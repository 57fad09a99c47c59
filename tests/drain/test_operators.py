"""A drain that can finish does finish, also where an operator moves the pod or lifts its budget."""

from datetime import timedelta

import pytest

from tests.world.controllers import Controllers
from tests.world.terminal import Terminal
from tests.world.world import told

BOTH_MODES = pytest.mark.parametrize("legacy", [False, True], ids=["denying", "legacy"])


@pytest.fixture
def shop(world):
    world.run(0)
    return Controllers(world)


def machines(world, *numbers):
    """Gives machines of the pool of `vm`, which is number 0."""
    return [world.pools["apps"][number] for number in numbers]


def repair(world, vm):
    Terminal(world).repair(vm)
    return world.finish(vm)


@pytest.mark.parametrize("placed", [(0, 0, 1), (0, 1, 2), (1, 0, 0), (0, 0)], ids=str)
def test_a_repair_finishes_beside_cloudnative_pg_with_one_instance_down_at_a_time(
    world, vm, shop, placed
):
    postgres = shop.cloudnative_pg("pg", on=machines(world, *placed))
    assert repair(world, vm).cured_by == "restart"
    assert (postgres.time_below_budget, postgres.fewest) == (timedelta(), len(placed) - 1)
    assert vm.name not in {pod.node for pod in postgres.pods}


def test_a_lone_postgres_instance_holds_the_repair_and_nothing_goes_down(world, vm, shop):
    postgres, web = shop.cloudnative_pg("pg", on=[vm]), shop.deployment("web", on=[vm])
    ended = repair(world, vm)
    assert (ended.outcome, vm.calls) == ("handed_over", [])
    assert "pg-primary" in told(ended)
    assert (postgres.outages, web.outages) == ([], [])


@BOTH_MODES
@pytest.mark.parametrize("placed", [(0, 1, 2), (0, 0, 1)], ids=["one broker", "two brokers"])
def test_a_repair_finishes_beside_strimzi_with_one_broker_down_at_a_time(
    world, vm, shop, placed, legacy
):
    kafka = shop.strimzi("kafka", on=machines(world, *placed), legacy=legacy, starts_in="40s")
    assert repair(world, vm).cured_by == "restart"
    assert kafka.fewest == 2
    assert vm.name not in {pod.node for pod in kafka.pods}


@BOTH_MODES
def test_no_broker_is_asked_to_go_while_another_is_down(world, vm, shop, legacy):
    kafka = shop.strimzi("kafka", on=machines(world, 0, 1, 2), legacy=legacy)
    here, _, other = kafka.pods
    shop.full = True
    shop.pods.terminate(other, 30)
    assert (repair(world, vm).outcome, vm.calls) == ("handed_over", [])
    assert (here.untouched, kafka.fewest) == (True, 2)


def test_two_drains_at_once_ask_a_webhook_for_one_pod_at_a_time(world, shop):
    world.configure("drain: {events: {reboot: drain}, max_optional: 2}")
    vms = machines(world, 0, 1, 2)
    redis = shop.unknown_operator("redis", on=vms, webhook=True, min_available=2)
    for vm in vms[:2]:
        vm.schedule("Reboot", "10m")
    world.run("15m")
    assert [world.drain(vm).outcome for vm in vms[:2]] == ["drained", "drained"]
    assert redis.fewest == 2


def test_a_first_pass_that_stalls_keeps_its_turn_with_an_operator(world, shop):
    world.configure("drain: {events: {reboot: drain}, max_optional: 2}")
    first, second, _ = vms = machines(world, 0, 1, 2)
    redis = shop.unknown_operator("redis", on=vms, webhook=True, min_available=2, starts_in="1m")
    world.wire.stall("kube.would_evict", "40s", after=True)
    first.schedule("Reboot", "5m", via="eventgrid")
    world.run("1s")
    second.schedule("Reboot", "5m", via="condition")
    world.run("4m")
    assert [world.drain(vm).outcome for vm in (first, second)] == ["drained", "drained"]
    assert redis.fewest == 2


def test_a_drain_that_has_just_ended_keeps_its_turn_with_the_operator_that_it_asked(world, shop):
    world.configure("drain: {events: {reboot: drain}, max_optional: 2}")
    first, second, _ = vms = machines(world, 0, 1, 2)
    redis = shop.unknown_operator("redis", on=vms, webhook=True, min_available=2)
    withdrawn = first.schedule("Reboot", "2m")
    world.run("1s")
    withdrawn.cancel()
    world.run("1s")
    assert world.drain(first).closed
    second.schedule("Reboot", "4m")
    world.run("5m")
    assert (world.drain(second).outcome, redis.fewest) == ("drained", 2)


@pytest.mark.parametrize("webhook", [False, True], ids=["a budget", "a webhook that asks none"])
def test_an_unknown_operator_loses_one_pod_at_a_time(world, vm, shop, webhook):
    redis = shop.unknown_operator(
        "redis", on=machines(world, 0, 0, 1), webhook=webhook, min_available=2, starts_in="1m"
    )
    assert repair(world, vm).cured_by == "restart"
    assert (redis.fewest, shop.ran_twice) == (2, [])
