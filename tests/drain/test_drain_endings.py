"""When an event is over and when it is not, and whose cordon is then lifted."""

import pytest

from shared.model.errors import Refused
from shared.model.kube_objects import REMEDIATOR_TAINT
from tests.world.clock import at
from tests.world.controllers import Controllers
from tests.world.pods import Budget
from tests.world.world import told


def announce(world, vm, via):
    """An event that is drained for and whose time comes, but that only the test moves on."""
    event = vm.schedule("Redeploy", "1m", via=via, happens=False)
    world.run("2m")
    assert vm.node.cordoned
    return event


def is_over(world, vm):
    return world.drains(vm)[0].closed is not None and not vm.node.bears_our_traces


@pytest.mark.parametrize("via", ["eventgrid", "condition"])
def test_it_is_over_when_it_is_reported_completed_or_its_condition_is_false(world, vm, via):
    announce(world, vm, via).complete()
    world.run("1m")
    assert is_over(world, vm)


def test_it_is_over_when_the_node_is_ready_on_a_new_boot(world, vm):
    announce(world, vm, "eventgrid")
    vm.reboot("redeploy", "2m")
    world.run("2m20s")
    assert not is_over(world, vm)
    world.run("1m")
    assert is_over(world, vm)


def test_it_is_over_when_the_vm_is_gone(world, vm):
    announce(world, vm, "condition")
    vm.remove(node_lingers="1h")
    assert "The VM is gone." in told(world.finish(vm, within="3m"))


def test_time_passing_is_not_the_end_but_is_one_alert(world, vm):
    announce(world, vm, "eventgrid")
    world.skip("2h")
    assert vm.node.cordoned
    (alert,) = world.alerts("EventOverdue")
    assert at("31m") <= alert.time <= at("32m")


def test_an_unknown_condition_is_not_the_end(world, vm):
    announce(world, vm, "condition")
    vm.node.set_condition("VMEventScheduled", "Unknown", "IMDS query failed")
    world.run("5m")
    assert vm.node.cordoned


def test_another_event_that_hides_it_is_not_the_end(world, vm):
    vm.schedule("Redeploy", "10m", via="condition")
    world.run("1m")
    vm.schedule("Freeze", "5m", via="condition")
    world.run("4m")
    assert vm.node.conditions["VMEventScheduled"].message.startswith("Freeze")
    assert vm.node.cordoned


def test_a_false_condition_does_not_end_what_only_event_grid_announced(world, vm):
    announce(world, vm, "eventgrid")
    world.run("3m")
    assert (vm.node.status("VMEventScheduled"), vm.node.cordoned) == ("False", True)


def test_a_false_condition_on_a_dead_node_is_not_the_end(world, vm):
    announce(world, vm, "condition")
    vm.go_down()
    world.run("1m")
    vm.node.set_condition("VMEventScheduled", "False")
    world.run("3m")
    assert world.drain(vm).closed is None


@pytest.mark.parametrize("service", ["kube", "compute"])
def test_a_failed_read_is_not_a_withdrawal(world, vm, service):
    announce(world, vm, "condition")
    vm.fail()
    outage = world.wire.fail(service)
    world.run("3m")
    outage.remove()
    world.run("1m")
    assert outage.hits
    assert (vm.node.cordoned, world.drain(vm).closed) == (True, None)


def test_the_cordon_stays_until_the_node_is_ready(world, vm):
    event = announce(world, vm, "eventgrid")
    vm.fail()
    event.complete()
    world.run("3m")
    assert vm.node.cordoned
    vm.mend()
    world.run("5s")
    assert is_over(world, vm)


@pytest.mark.parametrize("via", ["eventgrid", "condition"])
def test_a_withdrawal_in_mid_drain_stops_the_evictions_and_lifts_the_cordon(world, vm, via):
    pod = vm.add_pod(budgets=[budget := Budget("web")])
    event = vm.schedule("Redeploy", via=via)
    world.run("1m")
    event.cancel()
    budget.allowed = 1
    assert world.finish(vm, within="5s").outcome == "cancelled"
    world.run("1m")
    assert (pod.evicted, vm.node.bears_our_traces) == (None, False)


def test_a_withdrawal_before_the_lead_time_touches_nothing(world, vm):
    event = vm.schedule("Redeploy", "17m")
    world.run("1m")
    event.cancel()
    world.run("5m")
    assert (world.drain(vm).outcome, world.kube.patches) == ("cancelled", [])


def test_a_cordon_that_an_operator_had_set_stays(world, vm):
    vm.node.cordon()
    pod = vm.add_pod()
    vm.schedule("Redeploy", "1m")
    assert world.finish(vm).outcome == "drained"
    assert (pod.gone, vm.node.cordoned_by, vm.node.bears_our_traces) == (True, "kubectl", False)


def test_a_cordon_that_an_operator_sets_just_before_our_patch_stays(world, vm):
    world.wire.on("kube.patch_node", vm.node.cordon)
    vm.schedule("Redeploy", "1m")
    world.finish(vm)
    assert vm.node.cordoned_by == "kubectl"


def test_a_cordon_that_an_operator_has_put_in_place_of_ours_stays(world, vm):
    event = announce(world, vm, "eventgrid")
    vm.node.uncordon()
    vm.node.cordon()
    event.complete()
    world.finish(vm)
    assert (vm.node.cordoned_by, vm.node.bears_our_traces) == ("kubectl", False)


def test_an_operators_uncordon_abandons_the_drain_for_good(world, vm):
    pod = vm.add_pod(budgets=[budget := Budget("web")])
    event = vm.schedule("Redeploy", "3m", happens=False)
    world.run("1m")
    vm.node.uncordon()
    budget.allowed = 1
    world.run("10s")
    event.send("Scheduled")
    event.start()
    world.run("5m")
    assert (pod.evicted, vm.node.bears_our_traces) == (None, False)
    assert "uncordoned" in world.alerts("DrainCancelled")[0].text


def test_a_spot_node_is_tainted_and_only_our_taint_is_taken_off(world, spot):
    event = announce(world, spot, "eventgrid")
    assert (spot.node.taints[-1].key, spot.node.taints[-1].value) == (REMEDIATOR_TAINT, "nodemend")
    spot.node.taint("team")
    event.complete()
    world.finish(spot)
    assert [taint.key for taint in spot.node.taints][1:] == ["team"]


def test_aks_cordons_and_taints_first_and_we_drain_all_the_same_and_leave_both(world, spot):
    spot.node.cordon("aks")
    spot.node.taint(REMEDIATOR_TAINT)
    taints, pod = list(spot.node.taints), spot.add_pod()
    announce(world, spot, "condition").complete()
    world.finish(spot)
    assert (pod.gone, spot.node.cordoned_by, spot.node.taints) == (True, "aks", taints)


def test_a_taint_of_aks_that_outlives_its_purpose_is_one_alert_and_stays(world, vm):
    vm.node.taint(REMEDIATOR_TAINT)
    world.run("29m")
    assert world.alerts() == []
    world.run("10m")
    assert [alert.reason for alert in world.alerts()] == ["stale_taint"]
    assert world.kube.patches == []


def test_a_refused_uncordon_is_an_alert_and_the_sweep_keeps_trying(world, vm):
    vm.schedule("Redeploy", "2m")
    world.run("1m")
    refusal = world.wire.fail("kube.patch_node", Refused("A webhook denied it."))
    world.run("20m")
    (alert,) = world.alerts("UncordonFailed")
    assert "A webhook denied it." in alert.text
    assert vm.node.cordoned
    refusal.remove()
    world.run("3m")
    assert is_over(world, vm)


def test_a_taint_that_may_not_be_removed_does_not_keep_the_cordon_on(world, spot):
    spot.schedule("Redeploy", "2m")
    world.run("1m")
    world.wire.fail(
        "kube.patch_node", Refused("Denied."), when=lambda _, __, spec: "taints" in spec
    )
    world.run("20m")
    assert not spot.node.cordoned
    assert len(world.alerts("UncordonFailed")) == 1


def test_a_condition_that_is_reset_and_comes_back_is_drained_for(world, vm):
    pod = vm.add_pod()
    vm.schedule("Redeploy", "30m", via="condition")
    world.run("2m")
    vm.node.set_condition("VMEventScheduled", "False")
    world.run("61s")
    vm.report()
    world.run("14m")
    assert sorted(drain.outcome for drain in world.drains(vm)) == ["cancelled", "drained"]
    assert pod.asked


@pytest.mark.parametrize("via", ["eventgrid", "condition"])
@pytest.mark.parametrize("step", ["restart", "reimage"])
def test_our_own_reboot_is_not_the_redeploy_that_is_still_to_come(world, apps, vm, via, step):
    world.configure(f"{{repair: {{ladder: [{step}]}}, drain: {{lead_time: 1h}}}}")
    apps.registers_anew = True
    vm.schedule("Redeploy", "30m", via=via)
    vm.fail(fixed_by=step)
    world.run("29m")
    assert (world.repair(vm).cured_by, world.drain(vm).closed) == (step, None)
    assert (vm.node.cordoned, world.drain(vm).outcome) == (True, "drained")
    world.run("10m")
    assert is_over(world, vm)


@pytest.mark.parametrize("via", ["eventgrid", "condition"])
def test_an_earlier_platform_reboot_is_not_the_redeploy(world, vm, via):
    vm.schedule("Redeploy", "14m", via=via)
    vm.schedule("Reboot", "2m", via=via)
    world.run("13m")
    assert vm.node.cordoned
    world.run("10m")
    assert is_over(world, vm)


def test_a_crash_is_not_the_redeploy_that_only_event_grid_announces(world, vm):
    vm.schedule("Redeploy", "14m", via="eventgrid")
    world.run("1m")
    vm.reboot("restart", "1m")
    world.run("12m55s")
    assert vm.node.cordoned
    world.run("10m")
    assert is_over(world, vm)


def test_a_crash_is_not_the_redeploy_that_a_freeze_hides_in_the_condition(world, vm):
    vm.schedule("Redeploy", "14m", via="condition")
    world.run("1m")
    vm.schedule("Freeze", "3d", via="condition")
    vm.reboot("restart", "1m")
    world.run("12m55s")
    assert vm.node.conditions["VMEventScheduled"].message.startswith("Freeze")
    assert vm.node.cordoned
    world.run("10m")
    assert is_over(world, vm)


def test_a_hidden_redeploy_that_came_early_is_over_soon_after_its_time(world, vm):
    redeploy = vm.schedule("Redeploy", "14m", via="condition", happens=False)
    world.run("1m")
    vm.schedule("Freeze", "3d", via="condition")
    vm.reboot("redeploy", "2m")
    redeploy.complete()
    world.run("30m")
    assert is_over(world, vm)


def test_an_early_boot_is_the_end_if_nothing_comes_at_the_events_time(world, vm):
    vm.schedule("Redeploy", "14m", via="eventgrid", happens=False)
    world.run("1m")
    vm.reboot("redeploy", "2m")
    world.run("27m")
    assert not is_over(world, vm)
    world.run("3m")
    assert is_over(world, vm)


def test_the_boot_of_one_redeploy_does_not_end_the_drain_for_the_next(world, vm):
    vm.schedule("Redeploy", "1m", via="eventgrid")
    world.run("5m50s")
    vm.schedule("Redeploy", "8m", via="eventgrid")
    world.run("7m55s")
    assert vm.node.ready
    assert vm.node.cordoned


@pytest.mark.parametrize(("disk", "waits"), [("once", True), ("many", False), (None, False)])
def test_a_cordon_stays_while_an_evicted_pod_could_share_its_disk_with_its_replacement(
    world, vm, disk, waits
):
    shop = Controllers(world)
    shop.deployment("db", on=[vm], disk=disk, grace=300, stops_in=300)
    redeploy = vm.schedule("Redeploy", "10m")
    world.run("10s")
    redeploy.cancel()
    world.run("4m40s")
    assert vm.node.cordoned == waits
    assert ("until shop/db-1 has stopped" in told(world.drain(vm))) == waits
    world.run("6m")
    assert is_over(world, vm)
