"""The opt-in step that has AKS delete the machine, and sees the pool get its size back."""

from copy import replace

import pytest

from shared.model.errors import Forbidden
from tests.world.clock import span
from tests.world.world import told


@pytest.fixture(autouse=True)
def _opted_in(world):
    world.configure("repair: {ladder: [replace]}")


def alive(pool):
    return sum(machine.exists for machine in pool)


def test_the_machine_is_deleted_and_the_pool_gets_a_new_one(world, apps, vm):
    vm.fail(fixed_by="nothing")
    repair = world.finish(vm)
    assert (repair.outcome, vm.steps, vm.exists) == ("replaced", ["replace"], False)
    assert alive(apps) == apps.count == 10
    world.run("6m")
    assert len(world.arm.calls) == 1


def test_it_works_where_the_group_is_locked_down(world, vm):
    world.arm.locked = True
    vm.fail()
    assert world.finish(vm).outcome == "replaced"


def test_it_is_not_reached_when_an_earlier_step_cures(world, vm):
    world.configure("repair: {ladder: [restart, replace]}")
    vm.fail()
    world.finish(vm)
    assert (vm.steps, vm.exists) == (["restart"], True)


def test_an_autoscaled_pool_is_left_to_its_autoscaler(world, apps, vm):
    apps.autoscaled = True
    scaling = world.wire.watch("aks.grow")
    vm.fail()
    world.run("10m")
    apps.add()
    assert world.finish(vm).outcome == "replaced"
    assert scaling.hits == []


def test_a_pool_that_gets_no_new_node_goes_to_a_person_with_the_cause(world, apps, vm):
    apps.has_quota = False
    vm.fail()
    repair = world.finish(vm)
    assert (repair.outcome, repair.closed - vm.calls[0].ended) == ("handed_over", span("20m"))
    assert "QuotaExceeded" in told(repair)


@pytest.mark.parametrize("call", ["aks.delete_machine", "aks.grow"])
def test_a_crash_after_either_call_deletes_one_machine_and_adds_one(world, apps, vm, call):
    crash = world.wire.crash(call, after=True)
    vm.fail()
    assert world.finish(vm).outcome == "replaced"
    assert (len(crash.hits), len(world.arm.calls), len(apps), alive(apps)) == (1, 1, 11, 10)


def test_two_replacements_in_one_pool_take_turns_and_leave_it_whole(world, apps):
    world.configure("guards: {max_in_flight: 2}")
    apps[0].fail()
    apps[1].fail()
    world.run("20m")
    assert [repair.outcome for repair in world.repairs()] == ["replaced", "replaced"]
    assert alive(apps) == 10


def test_it_waits_while_the_pool_is_being_scaled(world, apps, vm):
    apps.state = "scaling"
    vm.fail()
    world.run("7m")
    assert (vm.calls, world.repair(vm).hold) == ([], "pool_busy")


@pytest.mark.parametrize("state", ["failed", "canceled"])
@pytest.mark.parametrize("what", ["pool", "cluster"])
def test_nothing_is_deleted_while_an_upgrade_may_be_stopped(world, apps, vm, what, state):
    stopped = apps if what == "pool" else world.arm
    stopped.state = state
    vm.fail()
    world.run("10m")
    assert (vm.calls, world.repair(vm).hold) == ([], "pool_failed")
    assert [alert.severity for alert in world.alerts("RepairHeld")] == ["warning"]
    stopped.state = "succeeded"
    assert world.finish(vm).outcome == "replaced"


def test_nothing_is_deleted_on_an_answer_that_stands_in_for_a_throttled_one(world, vm, monkeypatch):
    fresh = world.arm.cluster
    monkeypatch.setattr(world.arm, "cluster", lambda name: replace(fresh(name), stale=True))
    vm.fail()
    world.run("7m")
    assert (vm.calls, world.repair(vm).hold) == ([], "pool_busy")


def test_a_pool_that_fails_after_the_delete_is_not_written_to(world, apps, vm):
    writes = world.wire.watch("aks.grow")
    vm.fail()
    world.run_until(lambda: vm.calls)
    apps.state = "canceled"
    repair = world.finish(vm)
    assert (repair.outcome, writes.hits) == ("handed_over", [])
    assert "The pool is canceled, so it is not scaled back" in told(repair)


def test_a_refill_that_fails_late_gives_its_cause(world, apps, vm, monkeypatch):
    def fail(*_):
        apps.state, apps.error = "failed", "ZonalAllocationFailed"

    monkeypatch.setattr(world.arm, "_finish_growing", fail)
    vm.fail()
    assert "ZonalAllocationFailed" in told(world.finish(vm))


@pytest.mark.parametrize("keeps_profile", [False, True])
def test_a_virtual_machines_pool_gets_back_a_vm_of_the_same_size(world, keeps_profile):
    pool = world.add_pool("mixed", 5, scale_set=False, vm_sizes=("small", "large"))
    pool.keeps_profile = keeps_profile
    pool[1].fail(fixed_by="nothing")
    assert world.finish(pool[1]).outcome == "replaced"
    sizes = sorted(pool.size_of[machine] for machine in pool if machine.exists)
    assert sizes == ["large"] * 2 + ["small"] * 3


def test_a_vm_of_a_size_that_no_profile_has_is_not_deleted(world):
    vm = world.add_pool("plain", 3, scale_set=False).add(long_ago=True, size="odd")
    vm.fail()
    assert "would not bring another" in told(world.finish(vm))
    assert vm.calls == []


def test_the_last_node_of_a_system_pool_is_not_deleted(world):
    pool = world.add_pool("core", 1)
    pool.mode = "System"
    pool[0].fail()
    assert "last node of a system pool" in told(world.finish(pool[0]))
    assert pool[0].calls == []


def test_nothing_is_deleted_without_the_right_to_scale_back(world, vm):
    world.arm.lacking = ["subnets/join/action on apps"]
    vm.fail()
    assert "lacks subnets/join/action on apps" in told(world.finish(vm))
    assert vm.calls == []


def test_a_node_that_names_another_pool_is_not_deleted(world, vm):
    vm.node.labels["kubernetes.azure.com/agentpool"] = "system"
    vm.fail()
    world.run("7m")
    assert (world.arm.calls, world.repair(vm).hold) == ([], "not_in_pool")


@pytest.mark.parametrize("scale_set", [True, False], ids=["scale set", "plain VM"])
def test_the_machine_is_named_as_aks_names_it(world, scale_set):
    vm = world.add_pool("big", 12, base_36=True, scale_set=scale_set)[11]
    assert world.arm.vm(vm.id).computer_name.endswith("00000B" if scale_set else "vms11")
    vm.fail()
    assert world.finish(vm).outcome == "replaced"


def test_a_403_on_the_pools_machines_reaches_a_person_and_no_name_is_guessed(world, vm):
    refusal = world.wire.fail("aks.machine_name", Forbidden("403. Run `azd provision`."))
    vm.fail()
    world.run("10m")
    assert (world.arm.calls, world.repair(vm).hold) == ([], "unreadable")
    (alert,) = world.alerts("RepairHeld")
    assert "403. Run `azd provision`." in alert.text
    refusal.remove()
    assert world.finish(vm).outcome == "replaced"


@pytest.mark.parametrize("may_poll", [True, False], ids=["polled", "seen on the pool"])
def test_a_delete_that_fails_late_shows_its_cause_at_once(world, vm, may_poll):
    vm.fates["replace"] = ["PodDrainFailure"]
    if not may_poll:
        world.wire.fail("compute.poll", Forbidden("403"))
    vm.fail()
    world.run("9m")
    (attempt,) = world.repair(vm).attempts
    assert (attempt.state, attempt.error, vm.exists) == ("failed", "PodDrainFailure", True)


def test_a_vm_that_goes_although_its_delete_failed_is_made_up_for(world, apps, vm):
    vm.fates["replace"] = ["hang"]
    vm.fail()
    world.run_until(lambda: vm.calls)
    vm.calls[0].end("InternalOperationError")
    vm.provisioning, apps.state = "deleting", "succeeded"
    world.clock.after("1m", vm.remove)
    assert world.finish(vm).outcome == "replaced"
    assert alive(apps) == 10
