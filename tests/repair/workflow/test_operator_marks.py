"""What a person has set on a node outlives the new Node that a reimage registers."""

import pytest

from shared.model.errors import Refused
from shared.model.kube_objects import REMEDIATOR_TAINT
from tests.world.world import told


@pytest.fixture(autouse=True)
def _new_nodes(world, apps):
    world.configure("{health: {repair_after: 1m}, repair: {recover_within: 1m}}")
    apps.registers_anew = True


def test_an_operators_cordon_is_put_on_the_new_node_and_is_never_lifted(world, vm):
    (old := vm.node).cordon()
    vm.fail(fixed_by="reimage")
    assert "Restored the cordon" in told(world.finish(vm))
    assert "stays cordoned" in world.alerts("RepairRecovered")[0].advice
    vm.schedule("Redeploy", "1m")
    world.run("15m")
    assert vm.node is not old
    assert (world.drain(vm).closed is not None, vm.node.cordoned) == (True, True)


def test_it_stays_although_a_drain_cordoned_the_new_node_first(world, vm):
    vm.node.cordon()
    vm.fail(fixed_by="reimage")
    outage = world.wire.fail("kube.patch_node", when=lambda _, marks, __: not marks)
    world.run_until(lambda: len(vm.nodes) == 2)
    world.run("10s")
    event = vm.schedule("Redeploy", happens=False)
    world.run("20s")
    outage.remove()
    event.cancel()
    world.run("5m")
    assert outage.hits
    assert vm.node.cordoned


@pytest.mark.parametrize("history", ["never cordoned", "uncordoned in time", "cordoned by AKS"])
def test_no_other_new_node_is_cordoned(world, vm, history):
    if history != "never cordoned":
        vm.node.cordon()
    if history == "cordoned by AKS":
        vm.node.taint(REMEDIATOR_TAINT)
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.calls)
    if history == "uncordoned in time":
        vm.node.uncordon()
    assert world.finish(vm).cured_by == "reimage"
    assert world.kube.patches == []


def test_a_cordon_that_cannot_be_put_back_is_named_on_the_card(world, vm):
    vm.node.cordon()
    vm.fail(fixed_by="reimage")
    world.wire.fail("kube.patch_node", Refused("Denied."))
    assert world.finish(vm).outcome == "recovered"
    assert f"kubectl cordon {vm.name}" in world.alerts("RepairRecovered")[0].advice


@pytest.mark.parametrize("refused", [False, True])
def test_keep_disk_still_asks_before_the_redeploy(world, vm, refused):
    vm.node.label("nodemend/keep-disk")
    vm.fail(fixed_by="redeploy")
    if refused:
        world.wire.fail("kube.patch_node", Refused("Denied."))
    world.run_until(lambda: world.alerts("ApprovalNeeded"))
    world.operator.answer(vm, approved=True)
    world.run("15m")
    assert (vm.steps, world.repair(vm).hold) == (["restart", "reimage"], "awaiting_approval")
    assert ("nodemend/keep-disk" in vm.node.annotations) != refused
