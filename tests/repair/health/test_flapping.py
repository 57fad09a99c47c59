"""Nodes that keep dropping out, but never for five minutes."""

import pytest

from tests.world.clock import span
from tests.world.pods import Budget
from tests.world.world import told


@pytest.fixture
def repairing(world):
    world.configure("health: {flapping: {action: repair}}")


@pytest.mark.parametrize("down", ["1m", "10s"], ids=["seen by scans", "between scans"])
def test_by_default_four_drops_in_an_hour_are_one_alert(world, vm, down):
    world.run("5s")
    vm.flap(down=down, up=span("3m") - span(down))
    world.run("8m50s")
    assert world.alerts() == []
    world.run("10m")
    (alert,) = world.alerts()
    assert "left Ready 4 times" in alert.text
    assert vm.calls == []


def test_drops_that_are_spread_out_are_not_flapping(world, vm):
    vm.flap(down="1m", up="20m")
    world.run("66m")
    assert (len(vm.node.drops), world.alerts()) == (4, [])


@pytest.mark.usefixtures("repairing")
class TestWhereThePolicyRepairs:
    def test_it_is_cured_by_ten_steady_minutes_and_not_repaired_again(self, world, vm):
        vm.flap(up="2m")
        repair = world.finish(vm)
        assert (repair.fault.kind, repair.cured_by) == ("flapping", "restart")
        assert repair.closed - vm.calls[0].ended >= span("10m")
        world.run("5m")
        assert (vm.steps, vm.node.bears_our_traces) == (["restart"], False)

    def test_a_node_that_still_flaps_after_a_step_gets_the_next(self, world, vm):
        vm.flap(up="2m", fixed_by="reimage")
        assert world.finish(vm).cured_by == "reimage"

    def test_the_repair_ends_though_every_look_happens_to_find_the_node_ready(self, world, vm):
        world.configure("repair: {ladder: [restart]}")
        world.run("2s")
        vm.flap(down="1s", up="119s", fixed_by="nothing")
        assert world.finish(vm, within="2h").outcome == "handed_over"

    def test_a_node_that_has_steadied_while_its_repair_was_held_is_not_touched(self, world, vm):
        world.operator.pause("40m")
        vm.flap(up="2m")
        world.run("11m")
        vm.mend()
        world.run("32m")
        assert (vm.calls, world.kube.patches) == ([], [])

    def test_a_new_vm_under_a_reused_id_does_not_inherit_the_drops(self, world, apps, vm):
        vm.flap(up="2m")
        world.run("8m")
        vm.remove(node_lingers="100s")
        world.run("101s")
        new = apps.add()
        world.run("3m")
        assert (new.id, new.calls, new.node.cordoned) == (vm.id, [], False)


def test_a_flapping_node_is_drained_first_though_it_is_down_when_due(world, vm, repairing):
    pod = vm.add_pod(budgets=[Budget("db")])
    vm.flap(down="1m", up="2m")
    world.run("15m")
    assert (vm.node.cordoned, pod.label in told(world.repair(vm)), vm.calls) == (True, True, [])
