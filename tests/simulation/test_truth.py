"""The world's truth about service and data, on which the invariants about workloads rest."""

import pytest

from tests.world.clock import span
from tests.world.controllers import Controllers
from tests.world.world import World


@pytest.fixture
def world():
    with World({"apps": 4}, {"mode": "observe"}) as world:
        world.run(0)
        yield world


def test_a_budget_counts_a_dead_nodes_pod_until_kubernetes_notices(world):
    vms = list(world.pools["apps"])
    web = Controllers(world).deployment("web", on=vms[:2], min_available=1)
    (budget,), (alive, _) = web.budgets, web.pods
    vms[1].fail("hung")
    world.run("49s")
    assert (budget.allows(alive), budget.serving) == (True, [alive])
    world.run("2s")
    assert not budget.allows(alive)


def test_time_below_a_budget_runs_from_the_death_of_the_vm(world):
    vms = list(world.pools["apps"])
    web = Controllers(world).deployment("web", on=vms[:2], max_unavailable=0)
    vms[1].fail("hung")
    world.run("2m")
    assert (web.time_below_budget, web.outages, web.fewest) == (span("2m"), [], 1)


@pytest.mark.parametrize(
    ("step", "lost"), [("restart", []), ("reimage", ["shop/cache-1", "shop/db"])]
)
def test_data_on_a_node_outlasts_a_restart_and_not_a_wipe(world, step, lost):
    shop, vm = Controllers(world), world.pools["apps"][0]
    vm.pool.registers_anew = False
    shop.deployment("cache", on=[vm], empty_dir=True)
    shop.deployment("web", on=[vm], scratch=("istio-envoy",))
    shop.stateful_set("db", on=vm, disk="local")
    shop.bare_pod("debug", on=vm)
    vm.reboot(step, "1m")
    world.run("3m")
    assert shop.lost == lost


def test_an_eviction_loses_a_bare_pod_for_good(world):
    shop = Controllers(world)
    debug = shop.bare_pod("debug", on=world.pools["apps"][0])
    shop.pods.evict(debug.pods[0].model, 30)
    world.run("1m")
    assert (shop.lost, debug.pods) == (["shop/debug-0"], [])
