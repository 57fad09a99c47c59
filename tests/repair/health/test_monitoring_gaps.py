"""Time in which a node could not be seen, or could not report, is no evidence against it."""

import pytest

from tests.world.clock import at, span
from tests.world.world import World, told


@pytest.mark.parametrize("late", ["10s", "90s"])
@pytest.mark.parametrize("lasts", ["6m", "12m7s", "12m23s", "1h"])
def test_a_node_cured_during_an_outage_of_the_api_server_is_not_reimaged(world, vm, lasts, late):
    vm.fail()
    world.run_until(lambda: vm.steps)
    world.outage("kube", "refuse", lasts=lasts, late=late)
    repair = world.finish(vm)
    assert (vm.steps, repair.outcome) == (["restart"], "recovered")


@pytest.mark.parametrize("mode", ["refuse", "hang"])
def test_a_node_that_healed_unseen_is_not_restarted_by_an_instance_that_saw_no_outage(mode):
    with World() as world:
        vm = world.pools["apps"][0]
        vm.fail()
        world.run("4m50s")
        outage = world.outage("kube", mode, late="100s")
        world.run("1m")
        vm.mend()
        world.run("5m")
        outage.end()
        world.host.restart()
        world.run("20m")
        assert world.arm.calls == []


def test_a_node_that_stays_broken_gets_its_whole_wait_in_sight_and_is_then_repaired(world, vm):
    vm.fail()
    world.run("1m10s")
    world.outage("table", "refuse", lasts="9m40s")  # scans see it at 1m, and again at 11m
    world.run_until(lambda: vm.calls)
    assert vm.calls[0].at == at("15m")


def test_the_last_step_gets_its_time_before_the_node_goes_to_a_person(world, vm):
    world.configure("repair: {ladder: [restart]}")
    vm.fail()
    world.run_until(lambda: not vm.up)
    world.outage("kube", "refuse", lasts="15m", late="1m")
    repair = world.finish(vm)
    assert repair.cured_by == "restart"
    assert "health.report_within" in told(repair)


def test_no_repair_starts_while_most_kubelets_cannot_report(world, vm):
    world.configure("guards: {max_unhealthy: 100%, shared_fault_nodes: 100}")
    vm.fail()
    world.run("4m")
    vm.fail("silent")  # cured, and unheard like the rest
    for machine in world.machines:
        machine.fail("silent")
    world.run("3m")
    for machine in world.machines:
        world.clock.after("1m" if machine is vm else 0, machine.mend)
    world.run("10m")
    assert world.arm.calls == []


def test_outages_do_not_make_a_node_flap(world):
    world.configure("health: {flapping: {action: repair, drops: 2}}")
    for _ in range(3):
        world.outage("kube", "refuse", lasts="2m", late="90s")
        world.run("6m")
    assert len(world.pools["apps"][0].node.drops) == 3
    assert (world.repairs(), world.alerts("alert_only")) == ([], [])


@pytest.mark.parametrize("service", ["kube", "table"])
def test_a_blind_spell_is_told_once_with_its_times(world, service):
    world.run("10s")
    world.outage(service, "refuse", lasts="5m")
    world.run("20m")
    (alert,) = world.alerts("blind_spell")
    assert "from 2026-03-10 09:00:00 UTC to 2026-03-10 09:05:" in alert.text


def test_one_failed_scan_is_told_only_if_a_node_goes_with_it(world, spot):
    world.run("20s")
    world.outage("kube", "refuse", lasts="20s")
    world.run("15m")
    assert world.alerts() == []
    world.outage("kube", "refuse", lasts="35s")
    spot.schedule("Preempt", "30s", via="condition")
    world.run("5m")
    assert "lost 1 node" in world.alerts("blind_spell")[0].text


def test_a_run_waits_although_the_apps_clock_is_behind_the_engines(world, vm):
    world.arm.nodes_approve_events = True  # so that there are few checks to count
    world.host.services.now = lambda: world.now - span("20s")
    checks = world.wire.watch("compute.poll")
    vm.fail()
    assert world.finish(vm).cured_by == "restart"
    assert len(checks.hits) == 5  # the first is early, by the clock that is behind


@pytest.mark.parametrize("first_scan", ["fails", "hangs"])
def test_an_outage_that_the_very_first_scan_meets_is_no_evidence_against_a_late_kubelet(first_scan):
    with World({"apps": 10}, {"health": {"silent_after": "2m", "repair_after": "1m"}}) as world:
        late = world.pools["apps"][0]
        if first_scan == "hangs":
            world.wire.stall("table.get", "170s", when=lambda _, key: key.startswith("snapshot"))
        world.outage("kube", "refuse", lasts="160s", late=lambda vm: 110 * (vm is late))
        world.run("20m")
        assert world.arm.calls == []
