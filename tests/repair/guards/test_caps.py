"""How many repairs may run at once, in an hour, and on one node in a day."""

from copy import replace
from datetime import timedelta
from itertools import pairwise

import msgspec

from repair.guards import caps
from shared.model.repair_rows import Ledger, Started
from tests.world.clock import at, span


def test_a_pool_of_ten_has_one_repair_at_a_time_longest_broken_first(world, apps):
    apps[5].fail()
    world.run("30s")
    apps[2].fail()
    world.run("6m")
    assert world.verdict(apps[2]).reason == "max_in_flight"
    world.finish(apps[2])
    first, second = world.repairs()
    assert (first.node, second.node) == (apps[5].name, apps[2].name)
    assert second.opened >= first.closed


def test_the_cap_on_repairs_in_flight_is_rounded_up(world):
    pool = world.add_pool("big", 11)
    for machine in pool[:3]:
        machine.fail()
    world.run("6m")
    assert len(world.arm.calls) == 2


def test_one_in_flight_and_three_an_hour_hold_across_parallel_workers(world):
    world.arm.nodes_approve_events = True  # or the cap on repairs in flight alone would bind
    world.configure("guards: {max_in_flight: 1, rate: {repairs: 3}}")
    world.configure("app: {scan_every: 1m}")
    pool = world.add_pool("big", 100)
    # Every scan has a copy, which runs while the first is about to start a repair.
    world.host.overlaps = lambda job: [1] if job == "scan" else []
    stalls = world.wire.stall(
        "kube.pods", "2s", times=100, when=lambda _: world.host.stack[-1].function == "scan"
    )
    for machine in pool[:15]:
        machine.fail()
        world.run("5m")
    repairs = world.repairs()
    assert stalls.hits
    assert len(repairs) == 5
    assert all(later.opened >= earlier.closed for earlier, later in pairwise(repairs))
    assert all(
        b.opened - a.opened >= span("1h") for a, b in zip(repairs, repairs[3:], strict=False)
    )


def test_the_eleventh_repair_of_an_hour_waits(world):
    world.configure("guards: {max_in_flight: 100%, max_unhealthy: 100%}")
    for machine in world.machines[:11]:
        machine.fail()
    world.run("10m")
    assert len(world.arm.calls) == 10
    world.skip("50m")
    world.run("6m")
    assert [call.at for call in world.arm.calls[10:]] == [at("65m")]


def test_a_node_that_keeps_breaking_gets_three_repairs_a_day_and_one_escalation(world, vm):
    for _ in range(3):
        vm.fail()
        assert world.finish(vm).outcome == "recovered"
        world.skip("20m")
        world.host.restart()
    vm.fail()
    world.run("20m")
    assert len(vm.calls) == 3
    assert len(world.alerts("node_rate")) == 1
    world.configure("app: {alerts_every: 30m, scan_every: 5m}")
    world.skip(at("23h50m") - world.now)
    world.run("10m")
    assert len(vm.calls) == 3
    world.run("5m")
    assert len(vm.calls) == 4


def test_a_node_being_drained_counts_as_in_flight_for_half_an_hour(world, apps):
    apps[1].schedule("Redeploy", "10m", happens=False)
    apps[0].fail()
    world.run_until(lambda: apps[0].calls)
    assert world.now == at("30m")


def test_a_deleted_node_frees_its_slot_once_its_operation_has_ended(world, apps):
    apps[0].takes["restart"] = "20m"
    apps[0].fail("cut_off", fixed_by="nothing")
    world.run("2m")
    apps[1].fail()
    world.run("5m")
    apps[0].node.delete()
    world.run_until(lambda: apps[1].calls)
    assert span("0s") < world.now - apps[0].calls[0].ended <= span("11m")


def test_the_ledger_fits_its_row_whatever_the_policy_allows(world, vm):
    vm.fail()
    repair = world.finish(vm)
    started = Started(
        machine="m" * 16, vm_id="v" * 36, pool="p" * 63, at=world.now + timedelta(microseconds=1)
    )
    full = Ledger(repairs=(replace(started, ended=started.at),) * 5000)
    ledger = caps.with_start(full, repair, world.host.policy)
    assert len(msgspec.json.encode(ledger)) < 2**19
    assert ledger.repairs[-1].machine == repair.key
