"""When a node becomes due for a repair, and when it does not."""

import pytest

from tests.world.clock import at


def test_a_healthy_cluster_is_left_alone(world):
    world.run("30m")
    assert (world.arm.calls, world.kube.patches, world.kube.posted) == ([], [], [])
    assert world.alerts() == []


@pytest.mark.parametrize(
    ("kind", "first_call"),
    [("not_ready", "5m"), ("cut_off", "6m"), ("silent", "15m")],
)
def test_the_repair_starts_when_the_node_has_been_unhealthy_for_five_minutes(
    world, vm, kind, first_call
):
    vm.fail(kind)
    world.run_until(lambda: vm.calls)
    assert world.now == at(first_call)


def test_a_node_that_is_back_within_five_minutes_is_not_touched(world, vm):
    vm.fail()
    world.run("4m50s")
    assert world.verdict(vm).reason == "not_due"
    vm.mend()
    world.run("10m")
    assert world.repairs() == []


def test_the_five_minutes_start_again_after_a_recovery(world, vm):
    vm.fail()
    world.run("4m")
    vm.mend()
    world.run("1m")
    vm.fail()
    world.run_until(lambda: vm.calls)
    assert world.now == at("10m")


def test_going_from_false_to_unknown_does_not_restart_the_five_minutes(world, vm):
    vm.fail()
    world.run("3m")
    vm.fail("cut_off")
    world.run_until(lambda: vm.calls)
    assert world.now == at("5m")


def test_one_scan_is_not_enough_however_old_the_fault(world, vm):
    vm.fail()
    world.skip("20m")
    world.run("30s")
    assert world.verdict(vm).reason == "unconfirmed"
    world.run("4m30s")  # and the time without scans does not count
    assert vm.calls == []
    world.run("30s")
    assert vm.steps == ["restart"]


def test_a_node_without_a_lease_is_never_judged_silent(world, vm):
    vm.node.edit(has_lease=False)
    vm.fail("silent")
    world.run("20m")
    assert world.verdict(vm) is None


def test_a_new_machine_under_a_reused_id_does_not_inherit_the_fault_of_the_old_one(world, apps, vm):
    world.operator.pause("7m")
    vm.fail()
    world.run("6m10s")
    vm.remove(node_lingers=0)
    world.run(1)
    new = apps.add()
    new.fail()  # as every new node is at first
    assert new.id == vm.id
    world.run("4m")
    assert new.calls == []


def test_failing_to_list_the_nodes_repairs_nothing_and_says_so_once(world, vm):
    vm.fail()
    world.wire.fail("kube.nodes")
    world.run("15m")
    assert world.repairs() == []
    assert [alert.title for alert in world.alerts()] == ["Cannot see the cluster"]


def test_repairs_start_when_the_cluster_can_be_seen_again(world, vm):
    vm.fail()
    outage = world.wire.fail("kube")
    world.run("8m")
    outage.remove()
    assert world.finish(vm).outcome == "recovered"


@pytest.mark.parametrize("away", [0, "1m"])
def test_the_fault_follows_a_machine_that_keeps_registering_anew(world, vm, away):
    vm.fail()
    for _ in range(4):
        world.run("2m")
        if not vm.calls:
            vm.node.delete()
            world.run(away)
            vm.register()
    assert vm.steps == ["restart"]
    assert len(vm.nodes) > 1


def test_a_new_vm_behind_the_same_name_does_not_answer_for_the_old_ones_fault(world, vm):
    vm.fail()
    world.run("4m")
    vm.remove(node_lingers=0)
    world.run(0)
    successor = vm.pool.add()
    successor.fail()
    world.run("4m50s")
    assert world.repairs() == []
