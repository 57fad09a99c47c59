"""Observe mode decides, records and alerts, and changes nothing."""

import pytest

from shared.policy.loader import load_policy
from shared.settings import APP_ROOT
from tests.world.pods import Budget


@pytest.mark.parametrize("files", [[], [APP_ROOT / "policy.yaml"]], ids=["empty", "as shipped"])
def test_a_fresh_install_only_reports(world, apps, files):
    world.host.policy = load_policy(*files)
    world.host.restart()
    pod = apps[1].add_pod()
    apps[0].fail()
    apps[1].schedule("Redeploy", happens=False)
    world.run("15m")
    assert (world.arm.calls, world.kube.patches, world.kube.posted) == ([], [], [])
    assert pod.untouched
    assert (world.repair(apps[0]).outcome, world.drain(apps[1]).outcome) == ("observed",) * 2
    assert {alert.reason for alert in world.alerts()} == {"RepairObserved", "DrainObserved"}
    assert len(world.teams.posts) == 2


def test_one_pool_can_enforce_while_the_rest_observe(world, vm, windows):
    world.configure("{mode: observe, pools: {win: {mode: enforce}}}")
    vm.fail()
    windows.fail()
    world.run("6m")
    assert [call.machine for call in world.arm.calls] == [windows]


def test_switching_to_enforce_repairs_what_was_only_observed(world, vm):
    world.configure("mode: observe")
    vm.fail()
    world.run("6m")
    world.configure("mode: enforce")
    assert world.finish(vm).outcome == "recovered"


def test_switching_to_observe_in_mid_drain_stops_it_and_lifts_our_cordon(world, vm):
    vm.add_pod(budgets=[Budget("web")])
    vm.schedule("Redeploy")
    world.run("10s")
    world.configure("mode: observe")
    assert world.finish(vm, within="5s").outcome == "cancelled"
    assert not vm.node.bears_our_traces
