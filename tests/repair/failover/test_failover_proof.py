"""The taint needs that very operation's success, and no sign of life since. No clock decides."""

import pytest
from msgspec.structs import replace

from shared.model.incidents import FAILOVERS
from tests.repair.failover.dead_nodes import (
    failover,
    failovers,
    hang,
    is_fenced,
    was_fenced,
    with_failover,
)
from tests.world.clock import span
from tests.world.world import told

shop = pytest.fixture(with_failover)


@pytest.fixture
def cut_off(world, shop, vm):
    """A database on a VM that runs on unheard, while repairs are paused."""
    world.operator.pause()
    db = shop.stateful_set("db", on=vm)
    vm.fail("cut_off", fixed_by="nothing")
    world.run("3m")
    return db


def end_operation(world, vm, provisioning):
    vm.provisioning, vm.changed = provisioning, world.now


# Whose success it is.


@pytest.mark.parametrize("event_type", ["Reboot", "Redeploy"])
@pytest.mark.parametrize("later", ["3s", "40s", "5m"])
def test_a_failed_reboot_is_no_proof_when_a_later_operation_succeeds(
    world, cut_off, vm, event_type, later
):
    event = vm.schedule(event_type, "15m", source="User", happens=False)
    vm.provisioning = "updating"
    event.start()
    world.run("30s")
    end_operation(world, vm, "failed")
    event.complete()
    world.run(later)
    end_operation(world, vm, "succeeded")
    world.run("10m")
    assert not was_fenced(world)


def test_an_operation_that_succeeded_before_the_reboot_ended_is_no_proof(world, cut_off, vm):
    event = vm.schedule("Reboot", "15m", happens=False)
    event.start()
    world.run("10s")
    end_operation(world, vm, "succeeded")
    world.run("30s")
    event.complete()
    world.run("10m")
    assert not was_fenced(world)


@pytest.mark.parametrize(
    "story",
    [
        ["NodeRebootStart", "failed", "NodeRebootEnd", "succeeded"],
        ["NodeRebootStart", "failed", "succeeded", "NodeRebootError"],
        ["NodeRebootStart", "NodeRebootError", "succeeded", "NodeRebootEnd"],
        ["NodeRebootStart", "succeeded", "failed", "NodeRebootEnd"],
    ],
    ids=" ".join,
)
def test_a_failed_repair_by_aks_is_no_proof(world, cut_off, vm, story):
    for step in story:
        if step.startswith("Node"):
            vm.node.aks_reports(step)
        else:
            end_operation(world, vm, step)
        world.run("5s")
    world.run("10m")
    assert not was_fenced(world)


@pytest.mark.parametrize("during", ["an update", "a Redeploy", "our restart"])
def test_a_vm_that_shows_as_stopped_during_an_operation_is_no_proof(world, shop, vm, during):
    if during == "our restart":
        vm.fates["restart"] = ["hang"]
    else:
        world.operator.pause()
    shop.stateful_set("db", on=vm)
    vm.fail("cut_off", fixed_by="nothing")
    world.run("3m")
    if during == "a Redeploy":
        vm.schedule("Redeploy", "10m", happens=False).start()
    else:
        vm.provisioning = "updating" if during == "an update" else "succeeded"
    vm.power = "stopped"
    world.run("10m")
    assert not was_fenced(world)


def test_our_restart_is_still_proof_when_its_repair_has_ended(world, shop, vm):
    world.configure("repair: {ladder: [restart]}")
    db = shop.stateful_set("db", on=vm, chosen_toleration=1800)
    hang(world, vm)
    assert (world.finish(vm).outcome, is_fenced(vm)) == ("handed_over", False)
    world.run("20m")
    assert (is_fenced(vm), bool(db.outages[-1][1])) == (True, True)


# Signs of life.


def post_status(world, node, pod):
    node.conditions["Ready"] = replace(node.conditions["Ready"], last_heartbeat_time=world.now)
    node.touch()


SIGNS = {
    "its Lease": lambda world, node, pod: node.edit(lease_stopped=world.now),
    "its Lease, by a clock that was set back": lambda world, node, pod: node.edit(
        lease_stopped=node.lease_stopped - span("1h")
    ),
    "its status": post_status,
    "a new boot id": lambda world, node, pod: node.edit(boot_id="another"),
    "a new container": lambda world, node, pod: world.kube.workloads.edit(pod, containers=("b/1",)),
}


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("when", ["during the restart", "just before the taint"])
def test_any_sign_of_life_voids_the_proof(world, shop, vm, sign, when):
    (pod,) = shop.stateful_set("db", on=vm, containers=("a/0",)).pods
    vm.fail("cut_off", fixed_by="nothing")
    world.run_until(lambda: vm.calls)

    def show():
        SIGNS[sign](world, vm.node, pod)

    if when == "during the restart":
        world.clock.after("20s", show)
    else:
        world.wire.on("table.get", show, when=lambda _, key: key.startswith("failover|"))
    world.run("8m")
    assert ([call.state for call in vm.calls], was_fenced(world)) == (["succeeded"], False)


def test_a_pod_that_starts_after_our_restart_does_not_run_twice_if_the_lease_is_lost(
    world, shop, vm
):
    shop.stateful_set("db", on=vm, starts_in="1s")
    vm.takes["boot"] = "0s"
    vm.fail("cut_off")
    lease, boot = vm.node.lease_stopped, vm.boot_id
    world.run_until(lambda: vm.calls)
    world.outage("arm", "refuse", lasts="3m")  # so its end is learnt only afterwards
    world.run_until(lambda: vm.boot_id != boot)
    world.run("5s")
    vm.fail("cut_off", fixed_by="nothing")
    vm.node.lease_stopped = lease
    world.run("8m")
    assert not was_fenced(world)


def test_a_node_whose_lease_moves_is_not_dead_whatever_its_status_says(world, shop, vm):
    pods = shop.deployment("web", on=[vm]).pods + shop.stateful_set("db", on=vm).pods
    vm.fail("cut_off", fixed_by="nothing")
    world.run("55s")
    vm.node.lease_stopped = None
    world.run("4m")
    assert (vm.calls, [pod.untouched for pod in pods]) == ([], [True, True])


def test_silence_proves_nothing_while_other_nodes_leases_do_not_get_through(world, shop, vm):
    shop.stateful_set("db", on=vm)
    others = [machine.node for machine in world.machines if machine is not vm]
    vm.fail("cut_off", fixed_by="nothing")
    world.run_until(lambda: vm.calls)
    for node in others:
        node.lease_stopped = world.now
    world.run("8m")
    assert ([call.state for call in vm.calls], was_fenced(world)) == (["succeeded"], False)
    for node in others:
        node.lease_stopped = None
    world.run_until(lambda: is_fenced(vm), within="3m")


# A node that is expected back.


@pytest.mark.parametrize("how", ["our restart", "eventgrid", "condition", "the portal"])
def test_a_planned_reboot_of_135_s_is_no_death(world, shop, terminal, vm, how):
    vm.takes["boot"] = "75s"
    pods = [*shop.deployment("cache", on=[vm], empty_dir=True).pods]
    pods.append(vm.add_pod("bare", workload=None))
    boot = vm.boot_id
    if how == "our restart":
        terminal.repair(vm)
    else:
        pods += shop.deployment("web", on=[vm]).pods + shop.stateful_set("db", on=vm).pods
        if how == "the portal":
            world.arm.operate_as_another(vm, "restart")
        else:
            vm.schedule("Reboot", "1m", via=how)
    world.run("15m")
    assert (vm.boot_id != boot, vm.node.ready) == (True, True)
    assert ([pod.label for pod in pods if pod.gone], failovers(world)) == ([], [])


def test_a_node_that_does_not_come_back_from_a_planned_reboot_is_failed_over(world, shop, vm):
    db = shop.stateful_set("db", on=vm)
    vm.schedule("Reboot", "1m")
    world.run("70s")
    hang(world, vm)
    world.run("20m")
    assert (vm.steps[0], bool(db.outages[-1][1])) == ("restart", True)


@pytest.mark.parametrize("reboot", ["is still to come", "is over", "was cancelled"])
def test_a_reboot_that_is_not_why_the_node_is_quiet_delays_nothing(world, shop, vm, reboot):
    web = shop.deployment("web", on=[vm])
    event = vm.schedule("Reboot", "15m" if reboot == "is still to come" else "1m")
    if reboot == "was cancelled":
        event.cancel()
    world.run("4m")
    began = world.now
    hang(world, vm)
    world.run("3m")
    assert web.outages[-1] == [began, began + span(70)]


# Clocks, and endings.


@pytest.mark.parametrize("seconds", [-3600, -120, 120, 3600])
def test_a_node_whose_clock_is_wrong_is_failed_over_as_soon_and_put_back(world, shop, vm, seconds):
    vm.node.clock_error = span(seconds)
    world.run("2m")
    web, db = shop.deployment("web", on=[vm]), shop.stateful_set("db", on=vm)
    hang(world, vm, fixed_by="redeploy")
    vm.pool.registers_anew = False
    world.run("6m")
    assert (web.downtime, db.downtime) == (span(72), span(156))
    world.run("1h")
    assert (vm.node.bears_our_traces, failover(world).outcome) == (False, "failed_over")


@pytest.mark.parametrize("meanwhile", ["{}", "workloads: {failover: false}"])
def test_the_failover_of_a_deallocated_spot_vm_ends_and_so_does_its_page(
    world, shop, spot, meanwhile
):
    world.add_channels("pagerduty", "oncall")
    world.configure("alerts: {routes: [{channel: oncall, kind: pagerduty, severity: warning}]}")
    spot.pool.deallocates = True
    web = shop.deployment("web", on=[spot], min_available=1)
    spot.schedule("Preempt", "30s")
    world.run_until(lambda: world.rows(FAILOVERS))
    world.configure(meanwhile)
    world.run("1h")
    assert (bool(web.outages[-1][1]), failover(world).outcome) == (True, "failed_over")
    assert "Its VM is off" in told(failover(world))
    assert not world.pagerduty.open


def test_our_taint_is_lifted_from_a_vm_that_is_started_after_its_failover_ended(world, shop, vm):
    shop.stateful_set("db", on=vm)
    vm.stop()
    world.run("30m")
    assert (is_fenced(vm), world.rows(FAILOVERS)) == (True, {})
    vm.start()
    world.run("3m")
    assert (is_fenced(vm), vm.node.bears_our_traces) == (False, False)


def test_the_pods_of_a_parked_node_are_not_listed_for_ever(world, shop, vm):
    vm.stop()
    vm.node.taint("node.cloudprovider.kubernetes.io/shutdown")
    world.run("16m")
    listings = world.wire.watch("kube.pods")
    world.run("5m")
    assert not listings.hits
