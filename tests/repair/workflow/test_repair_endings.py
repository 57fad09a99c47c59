"""The ways in which a repair ends other than by a cure, and what comes after."""

import pytest

from shared.model.repair_rows import HANDOVERS
from tests.world.clock import span
from tests.world.world import told


@pytest.fixture
def restarted(world, vm):
    """A machine whose restart has not helped."""
    vm.fail(fixed_by="nothing")
    world.run("23m")
    assert vm.steps == ["restart"]
    return vm


@pytest.fixture
def handed_over(world, vm):
    world.configure("repair: {ladder: [restart]}")
    vm.fail(fixed_by="nothing")
    assert world.finish(vm).outcome == "handed_over"
    return vm


@pytest.mark.parametrize(
    "taint", ["ToBeDeletedByClusterAutoscaler", "node.cloudprovider.kubernetes.io/shutdown"]
)
def test_an_exempt_taint_between_steps_ends_the_repair(world, restarted, taint):
    restarted.node.taint(taint)
    assert world.finish(restarted).outcome == "exempt"
    world.run("10m")
    assert restarted.steps == ["restart"]


def test_skipping_a_node_ends_its_repair(world, restarted):
    restarted.node.label("nodemend/skip")
    assert world.finish(restarted, within="15s").outcome == "exempt"


def test_a_vm_that_is_gone_ends_the_repair(world, restarted):
    restarted.remove()
    assert world.finish(restarted, within="15s").outcome == "gone"


def test_a_vm_that_is_gone_opens_no_second_repair_while_its_node_lingers(world, restarted):
    restarted.remove(node_lingers="10m")
    world.run("5m")
    assert len(world.repairs()) == 1


def test_a_vm_that_goes_in_mid_operation_ends_the_repair(world, vm):
    vm.fail()
    world.run("5m10s")
    vm.remove()
    assert world.finish(vm, within="15s").outcome == "gone"


def test_a_new_vm_under_the_same_instance_id_does_not_get_the_next_step(world, apps, restarted):
    restarted.remove(node_lingers=0)
    world.run(1)
    new = apps.add()
    assert new.id == restarted.id
    assert world.finish(restarted).outcome == "gone"
    world.run("12m")
    assert new.calls == []


def test_switching_to_observe_stops_the_repair(world, restarted):
    world.configure("mode: observe")
    assert world.finish(restarted, within="15s").outcome == "stopped"


def test_a_spot_vm_that_is_evicted_in_mid_repair_is_closed_as_evicted(world, spot):
    spot.pool.deallocates = True
    spot.fail(fixed_by="nothing")
    world.run("8m")
    spot.schedule("Preempt", "30s")
    world.run("15m")
    assert world.repair(spot).outcome == "evicted"
    assert spot.steps == ["restart"]


def test_an_operation_that_never_ends_goes_to_a_person_after_45_minutes(world, vm):
    vm.fates["restart"] = ["hang"]
    vm.fail()
    repair = world.finish(vm)
    assert vm.steps == ["restart"]
    assert (repair.outcome, repair.closed - vm.calls[0].at) == ("handed_over", span("45m"))


def test_a_node_that_never_registers_again_goes_to_a_person(world, restarted):
    restarted.node.delete()
    assert "not registered" in told(world.finish(restarted))
    assert restarted.steps == ["restart"]


def test_a_node_that_was_handed_over_is_not_repaired_again(world, handed_over):
    world.run("20m")
    assert handed_over.steps == ["restart"]
    assert world.verdict(handed_over).reason == "handed_over"
    assert len(world.alerts("RepairHandedOver")) == 1


def test_a_person_can_hand_a_node_back(world, handed_over):
    world.operator.hand_back(handed_over)
    world.run("1m")
    assert handed_over.steps == ["restart", "restart"]


def test_a_node_that_recovers_after_its_hand_over_is_ours_again(world, handed_over):
    handed_over.mend()
    world.run("2m")
    assert world.rows(HANDOVERS) == {}
    handed_over.fail()
    assert world.finish(handed_over).outcome == "recovered"


def test_a_hand_over_does_not_pass_to_a_new_vm_under_the_same_id(world, apps, handed_over):
    handed_over.remove(node_lingers=0)
    world.run("1m")
    new = apps.add()
    new.fail()
    assert world.finish(new).outcome == "recovered"


def test_a_restart_gets_no_credit_for_a_cure_by_azures_redeploy(world, vm):
    vm.fail(fixed_by="redeploy")
    world.run("15m")
    vm.schedule("Redeploy", "8m")
    world.run("20m")
    repair = world.repair(vm)
    assert (vm.steps, repair.outcome, repair.cured_by) == (["restart"], "recovered", None)


def test_a_vm_that_reuses_a_preempted_instance_id_is_not_called_evicted(world, spot):
    spot.schedule("Preempt", "30s")
    world.run("5m")
    successor = spot.pool.add()
    world.run("5m")
    successor.fail(fixed_by="nothing")
    world.run_until(lambda: successor.calls, "6m")
    successor.remove()
    assert world.finish(successor).outcome == "gone"
