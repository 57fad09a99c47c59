"""Azure in tests/world is as slow and as awkward as the real one."""

import pytest

from shared.model.kube_objects import Taint
from tests.world.clock import at, span
from tests.world.cloud_provider import OUT_OF_SERVICE, SHUTDOWN
from tests.world.controllers import Controllers


@pytest.fixture(autouse=True)
def _without_the_app(world):
    world.host.timers_on = False
    world.configure("mode: observe")


def taints(vm):
    return [(taint.key, taint.effect) for taint in vm.node.taints]


@pytest.mark.parametrize(
    ("step", "nodes_approve", "kind", "held"),
    [
        ("restart", False, None, "15m"),
        ("redeploy", False, None, "10m"),
        ("restart", True, "cut_off", "0s"),
        ("restart", True, "hung", "15m"),
    ],
)
def test_an_operation_is_held_unless_its_node_approves(world, vm, step, nodes_approve, kind, held):
    world.arm.nodes_approve_events = nodes_approve
    if kind:
        vm.fail(kind)
    world.arm.start(vm.id, step, "1")
    world.run_until(lambda: not vm.up)
    assert world.now == at(held)


def test_an_approval_releases_every_vm_that_the_event_names(world, apps):
    apps[0].shares_next_event_with = [apps[1]]
    world.arm.start(apps[0].id, "restart", "1")
    world.run("1m")
    ((_, notice),) = world.grid.delivered
    assert notice["Resources"] == [apps[0].id.label, apps[1].id.label]
    world.arm.approve_event(apps[0].id, notice["EventId"])
    world.run(0)
    assert [vm.up for vm in apps[:3]] == [False, False, True]


def test_the_cloud_provider_taints_from_its_cache_and_untaints_only_a_ready_node(world, vm):
    vm.stop("stopped")
    world.run("599s")
    assert taints(vm) == []
    world.run("1s")
    both = [(SHUTDOWN, "NoSchedule"), (OUT_OF_SERVICE, "NoExecute")]
    assert taints(vm) == both
    vm.fail(fixed_by="nothing")
    vm.start()
    world.run("20m")
    assert taints(vm) == both
    vm.mend()
    world.run(0)
    assert taints(vm) == []


@pytest.mark.parametrize(("tainted", "wait"), [(True, "0s"), (False, "6m")])
def test_a_pod_with_no_grace_leaves_a_dead_node_at_once_and_its_disk_follows(
    world, vm, tainted, wait
):
    shop = Controllers(world)
    shop.detach_takes = "120s"
    (pod,) = shop.stateful_set("db", on=vm).pods
    vm.fail("cut_off")
    world.run("61s")
    vm.node.edit(taints=[Taint(OUT_OF_SERVICE, "NoSchedule")] * tainted)
    world.kube.delete_pod(pod.model, 0)
    assert (world.kube.pods(vm.name), pod.runs) == ([], True)
    world.run_until(lambda: not vm.node.volumes)
    assert world.now == at("181s") + span(wait)
    world.run("1m")
    assert shop.ran_twice == [pod.label]


def test_the_vms_of_a_failed_zone_stay_down_until_azure_heals_them(world):
    machines = world.lose_zone("2", reported_after="2m", heals_after="20m")
    world.arm.operate_as_another(machines[0], "restart")
    world.run("119s")
    assert [said for _, said in world.grid.delivered if "availabilityState" in said] == []
    world.run("18m")
    assert {(vm.node.ready, vm.view().power) for vm in machines} == {(False, "running")}
    world.run("1m")
    states = [said.get("availabilityState") for _, said in world.grid.delivered]
    assert states.count("Unavailable") == states.count("Available") == len(machines) == 6
    assert all(vm.node.ready for vm in world.machines)
