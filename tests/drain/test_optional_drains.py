"""Drains that a policy opts into, and drains that a person pauses."""

import pytest

from tests.world.clock import at
from tests.world.pods import Budget


@pytest.fixture(autouse=True)
def _opted_in(world):
    world.configure("drain: {events: {freeze: drain, reboot: drain}}")


@pytest.mark.parametrize("event_type", ["Freeze", "Reboot"])
def test_they_spare_pods_that_would_lose_something(world, vm, event_type):
    web, *spared = vm.add_pod(), vm.add_pod("a", empty_dir=True), vm.add_pod("b", workload=None)
    vm.schedule(event_type, "20s")
    assert world.finish(vm).outcome == "partial"
    assert web.gone
    assert all(pod.untouched for pod in spared)
    assert not vm.node.cordoned


def test_a_pool_of_ten_has_one_at_a_time(world, apps):
    first, second = (vm.schedule("Freeze", "10m") for vm in apps[:2])
    world.run("1m")
    assert [vm.node.cordoned for vm in apps[:2]] == [True, False]
    assert world.drain(apps[1]).hold == "max_optional"
    first.cancel()
    world.run("10s")
    assert [vm.node.cordoned for vm in apps[:2]] == [False, True]
    assert second.pending


def test_two_that_ask_for_the_last_place_at_once_do_not_both_get_it(world, apps):
    def taking_the_place(_, changes):
        return any(change.key.startswith("ledger") for change in changes)

    race = world.wire.stall("table.commit", "2s", when=taking_the_place)
    for vm in apps[:2]:
        vm.schedule("Freeze", "10m", via="eventgrid")
    world.run("1m")
    assert race.hits
    assert sum(vm.node.cordoned for vm in apps) == 1


def test_their_cap_does_not_hold_the_drains_that_azure_forces(world, apps):
    apps[0].schedule("Freeze", "10m")
    for vm in apps[1:]:
        vm.schedule("Redeploy", "10m")
    world.run(0)
    assert all(vm.node.cordoned for vm in apps)


def test_a_pause_that_names_drains_holds_them_until_it_ends(world, vm):
    world.operator.pause("2m", drains=True)
    vm.schedule("Redeploy", "10m")
    world.run_until(lambda: vm.node.cordoned)
    assert world.now == at("2m")
    assert len(world.alerts("DrainHeld")) == 1


def test_a_pause_in_mid_drain_stops_the_evictions(world, vm):
    pod = vm.add_pod(budgets=[budget := Budget("web")])
    vm.schedule("Redeploy", "10m")
    world.run("10s")
    world.operator.pause(node=vm.name, drains=True)
    budget.allowed = 1
    world.run("1m")
    assert pod.evicted is None


def test_a_drain_that_was_paused_until_the_vm_went_is_missed(world, spot):
    world.operator.pause(drains=True)
    pod = spot.add_pod()
    spot.schedule("Preempt", "10s")
    assert world.finish(spot).outcome == "missed"
    assert pod.untouched
