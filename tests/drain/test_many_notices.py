"""Many notices at once: every cordon goes first, and no guard is dropped for the hurry."""

import pytest

from tests.world.clock import span
from tests.world.pods import Budget
from tests.world.world import World, told

ROUTES = ["eventgrid", "condition"]


@pytest.fixture
def world():
    with World({"apps": 30, "spot": 24}) as world:
        world.run("5s")
        yield world
        print(world.story()[-20_000:])
        assert world.alerts("internal_error") == []
        world.engine.check_replays()


@pytest.fixture
def spots(world):
    """With 20 ms on each call, so that their notices are all in hand at once."""
    for service in ("table", "kube"):
        world.outage(service, "lag", lag=0.02)
    return list(world.pools["spot"])


def preempt(machines, **options):
    return [machine.schedule("Preempt", "30s", **options) for machine in machines]


@pytest.mark.parametrize("via", [*ROUTES, ROUTES])
def test_no_pod_is_evicted_while_a_doomed_node_is_open(world, spots, via):
    pods, open_then = [machine.add_pod() for machine in spots], []
    world.wire.stall("kube.patch_node", 0.7, when=lambda node, *_: node.name == spots[-1].name)
    world.wire.on("kube.evict", lambda: open_then.extend(m for m in spots if not m.node.cordoned))
    preempt(spots, via=via)
    world.run("3s")
    assert all(pod.evicted for pod in pods)
    assert open_then == []


@pytest.mark.parametrize("via", [*ROUTES, ROUTES])
def test_each_drain_is_stored_afterwards_and_told_once(world, spots, via):
    for machine in spots:
        machine.add_pod()
    preempt(spots, via=via)
    world.run("5m")
    drains = [world.drain(machine) for machine in spots]
    assert {(drain.outcome, bool(drain.closed)) for drain in drains} == {("drained", True)}
    assert any("began before it was stored" in told(drain) for drain in drains)
    assert len(world.alerts("DrainStarted")) == len(world.alerts("DrainDrained")) == len(spots)


def test_a_cordon_that_hangs_holds_the_other_nodes_for_only_a_second(world, spots):
    pods, began = [machine.add_pod() for machine in spots], world.now
    world.wire.stall("kube.patch_node", "15s", when=lambda node, *_: node.name == spots[0].name)
    preempt(spots, via="eventgrid")
    world.run("3s")
    assert max(pod.evicted for pod in pods[1:]) - began < span("2s")


@pytest.mark.parametrize("via", ROUTES)
@pytest.mark.parametrize("mode", ["refuse", "hang"])
def test_a_storm_needs_only_the_api_server(world, via, mode):
    spots, began = list(world.pools["spot"]), world.now
    pods = [machine.add_pod() for machine in spots]
    for service in ("table", "engine", "arm"):
        world.outage(service, mode, lasts="1m")
    preempt(spots, via=via)
    world.run("10m")
    assert max(pod.evicted for pod in pods) - began <= span("2s")
    assert {world.drain(machine).outcome for machine in spots} == {"drained"}


@pytest.mark.parametrize("via", ROUTES)
def test_notices_that_trickle_in_while_the_table_hangs_do_not_hold_each_other(world, via):
    world.outage("table", "hang")
    due = {}
    for machine in list(world.pools["spot"])[:6]:
        due[machine.add_pod()] = world.now + span("2s")
        preempt([machine], via=via)
        world.run(0.8)
    world.run("10s")
    assert [pod.evicted <= by for pod, by in due.items()] == [True] * 6


def test_a_budget_is_obeyed_and_asked_again(world, spots):
    budget = Budget("web", allowed=1, refills_in="5s")
    pods = [spots[-1].add_pod(f"web-{number}", budgets=[budget]) for number in range(3)]
    preempt(spots, via="eventgrid")
    world.run("4s")
    assert sum(bool(pod.evicted) for pod in pods) == 1
    world.run("25s")
    assert all(pod.evicted for pod in pods)


@pytest.mark.parametrize("why", ["paused", "cancelled", "observed"])
def test_a_node_that_would_be_left_alone_is_left_alone_in_a_storm(world, spots, why):
    spared = world.pools["apps"][0]
    pod = spared.add_pod()
    if why == "observed":
        world.configure("pools: {apps: {mode: observe}}")
        world.run("1s")
    (event,) = preempt([spared], via=(), happens=False)
    if why == "paused":  # too lately for any instance to remember it
        world.operator.pause(node=spared.name, drains=True)
    elif why == "cancelled":
        event.via = ("eventgrid",)
        event.cancel()
        world.run("1s")
        world.host.restart()
    cordons = world.wire.watch("kube.patch_node", when=lambda node, *_: node.name == spared.name)
    preempt(spots, via="eventgrid")
    event.send("Scheduled")
    world.run("25s")
    assert all(machine.node.cordoned for machine in spots)
    assert (cordons.hits, pod.untouched) == ([], True)


def test_an_instance_that_dies_in_a_storm_loses_no_drain(world, spots):
    pods = [machine.add_pod() for machine in spots]
    world.wire.crash("kube.evict")
    preempt(spots, via="eventgrid")
    world.run("29s")
    assert all(pod.evicted for pod in pods)
    world.run("5m")
    assert {world.drain(machine).outcome for machine in spots} == {"drained"}


def test_drains_that_wait_for_a_place_keep_the_cap_and_get_their_turn(world):
    world.configure("drain: {events: {freeze: drain}, max_optional: 3}")
    world.outage("table", "lag", lag=0.02)
    apps = list(world.pools["apps"])
    events = {vm: vm.schedule("Freeze", "10m", via="eventgrid") for vm in apps}
    world.run("20s")
    for _ in range(3):
        drained = [vm for vm in apps if vm.node.cordoned]
        assert len(drained) == 3
        assert all(events[vm].pending for vm in drained)
        for vm in drained:
            events[vm].cancel()
        world.run("1m")


def test_those_far_back_in_the_line_ask_less_often(world):
    world.configure("drain: {events: {freeze: drain}, max_optional: 1}")
    apps = list(world.pools["apps"])
    for vm in apps:
        vm.schedule("Freeze", "10m", via="eventgrid")
        world.run(0.1)
    world.run("20s")
    second, last = (
        world.wire.watch("kube.node", when=lambda name, vm=vm: name == vm.name)
        for vm in (apps[1], apps[-1])
    )
    world.run("2m")
    assert 0 < 3 * len(last.hits) < len(second.hits)
