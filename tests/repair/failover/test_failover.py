"""A dead node's pods are freed early, and one that must not run twice only on proof."""

import pytest

from shared.model.errors import Forbidden
from tests.repair.failover.dead_nodes import failover, hang, is_fenced, with_failover
from tests.world.clock import at
from tests.world.controllers import OUT_OF_SERVICE
from tests.world.world import told

shop = pytest.fixture(with_failover)


def test_kubernetes_alone_takes_350_s_and_never_and_the_cards_say_so(world, shop, vm):
    world.configure("workloads: {failover: false}")
    web, db = shop.deployment("web", on=[vm]), shop.stateful_set("db", on=vm)
    hang(world, vm)
    world.finish(vm)
    assert (web.made[1], db.outages[-1][1], is_fenced(vm)) == (at(350), None, False)
    lines = world.alerts("RepairHandedOver")[0].downtime
    assert lines[1] == "Deployment shop/web: 6m"
    assert lines[0].startswith("StatefulSet shop/db: still down, after")


# What it must not do.


def test_a_node_that_still_reports_is_left_to_stop_its_own_pods(world, shop, vm):
    pods = shop.deployment("web", on=[vm]).pods + shop.stateful_set("db", on=vm).pods
    vm.fail("not_ready", fixed_by="nothing")
    world.run("4m50s")
    assert (vm.calls, [pod.untouched for pod in pods]) == ([], [True, True])
    world.finish(vm)
    assert not is_fenced(vm)


@pytest.mark.parametrize(
    "why",
    [{"strategy": "its strategy is Recreate"}, {"never_twice": True}, {"chosen_toleration": 900}],
)
def test_a_pod_that_must_not_run_twice_or_chose_to_wait_is_not_replaced(world, shop, vm, why):
    (pod,) = shop.deployment("web", on=[vm], **why).pods
    vm.fail("cut_off", fixed_by="nothing")
    world.run("5m")
    assert (pod.untouched, vm.calls) == (True, [])


def test_a_stateful_set_that_chose_to_wait_gets_neither_an_early_restart_nor_the_taint(
    world, shop, vm
):
    shop.stateful_set("db", on=vm, chosen_toleration=1200)
    hang(world, vm)
    world.run("5m")
    assert vm.calls == []
    world.run("10m")
    assert (vm.steps, is_fenced(vm)) == (["restart"], False)


@pytest.mark.parametrize("fate", ["hang", "AllocationFailed"])
def test_no_proof_no_taint(world, shop, vm, fate):
    world.configure("repair: {ladder: [restart]}")
    shop.stateful_set("db", on=vm)
    vm.fates["restart"] = [fate] * 3
    vm.fail("cut_off", fixed_by="nothing")
    assert (world.finish(vm).outcome, is_fenced(vm)) == ("handed_over", False)


def test_an_operation_that_is_no_reboot_is_no_proof(world, shop, vm):
    world.operator.pause()
    shop.stateful_set("db", on=vm)
    vm.fail("cut_off", fixed_by="nothing")
    world.run("2m")
    vm.changed = world.now  # as a disk detach leaves it
    vm.schedule("Freeze", "10s")
    vm.node.aks_reports("NodeRebootStart")
    world.run("10m")
    assert not is_fenced(vm)


def test_a_restart_is_no_proof_once_the_node_has_been_heard_from(world, shop, vm):
    shop.stateful_set("db", on=vm, starts_in="1s")
    vm.fail("cut_off")
    world.run_until(lambda: vm.calls)
    world.outage("arm", "refuse", lasts="5m")  # so its end is learnt only afterwards
    world.run("2m")
    vm.fail("cut_off", fixed_by="nothing")
    world.run("8m")
    assert (vm.steps, is_fenced(vm)) == (["restart"], False)


def test_a_heartbeat_at_the_last_moment_stops_the_taint(world, shop, vm):
    shop.stateful_set("db", on=vm)
    vm.fail("cut_off", fixed_by="nothing")
    world.run_until(lambda: vm.calls)

    def back():
        vm.up = True
        vm.mend()

    trap = world.wire.on("table.get", back, when=lambda _, key: key.startswith("failover|"))
    world.run("5m")
    assert trap.hits[0] >= vm.calls[0].ended
    assert not any(patch.spec.get("taints") for patch in world.kube.patches)


def test_only_a_restart_is_brought_forward(world, shop, apps):
    world.configure("{guards: {max_in_flight: 2}, pools: {system: {repair: {ladder: [reimage]}}}}")
    wiped, failing = world.pools["system"][0], apps[0]
    failing.fates["restart"] = ["AllocationFailed"] * 3
    failing.takes["restart"] = "5s"
    for number, machine in enumerate((wiped, failing)):
        shop.stateful_set(f"db{number}", on=machine)
        hang(world, machine)
    world.run("5m40s")
    assert (wiped.steps, failing.steps) == ([], ["restart"] * 3)


@pytest.mark.parametrize("hold", ["pause", "breaker", "network", "skip", "observe"])
def test_the_holds_apply_to_all_that_we_start(world, shop, apps, vm, hold):
    pods = shop.deployment("web", on=[vm]).pods + shop.stateful_set("db", on=vm).pods
    vm.fail("cut_off")
    match hold:
        case "pause":
            world.operator.pause()
        case "skip":
            vm.node.label("nodemend/skip")
        case "observe":
            world.configure("mode: observe")
        case _:
            world.configure("guards: {max_unhealthy: 100%}" if hold == "network" else "{}")
            for other in apps[1:3]:
                other.fail("cut_off" if hold == "network" else "not_ready")
    world.run("5m")
    assert (vm.calls, all(pod.untouched for pod in pods), is_fenced(vm)) == ([], True, False)
    if hold == "observe":
        assert "shop/web-1: have it replaced now" in told(failover(world))
        assert "shop/db-0: restart the VM" in told(failover(world))
    else:
        assert (
            "Its pods are not failed over" in world.verdict(vm).message
            or world.verdict(vm).action == "hold"
        )


def test_an_early_restart_waits_for_approval(world, shop, vm):
    world.configure("guards: {approval: {steps: [restart]}}")
    shop.stateful_set("db", on=vm)
    hang(world, vm)
    world.run("10m")
    assert (vm.calls, world.repair(vm).hold, is_fenced(vm)) == ([], "awaiting_approval", False)


def test_a_node_that_names_anothers_stopped_vm_is_not_taken_to_be_off(world, shop, apps, vm):
    shop.stateful_set("db", on=vm)
    apps[1].stop()
    apps[1].node.delete()
    vm.node.edit(provider_id=f"azure://{apps[1].id}")
    vm.fail("cut_off", fixed_by="nothing")
    world.run("10m")
    assert not is_fenced(vm)


# Proof that is not ours.


@pytest.mark.parametrize("how", ["stopped", "gone", "restarted", "restarted by AKS"])
def test_no_hold_keeps_pods_on_a_vm_that_is_proved_off(world, shop, apps, vm, how):
    world.operator.pause()
    db = shop.stateful_set("db", on=vm)
    for machine in apps[:4]:  # which opens the breaker, as a network fault
        machine.fail("cut_off", fixed_by="nothing")
    world.run("3m")
    if how == "stopped":
        vm.stop()
        vm.node.taint("node.cloudprovider.kubernetes.io/shutdown")
    elif how == "gone":
        vm.remove(node_lingers="1h")
    elif how == "restarted":
        world.arm.operate_as_another(vm, "restart")
    else:
        world.arm.own_events_via = ()
        vm.node.aks_reports("NodeRebootStart")
        world.arm.operate_as_another(vm, "restart")
        world.clock.after("70s", vm.node.aks_reports, "NodeRebootEnd")
    world.run("4m")
    assert (is_fenced(vm), bool(db.outages[-1][1]), world.arm.calls) == (True, True, [])


# Afterwards.


def test_our_taint_is_lifted_when_the_node_is_back_even_if_failover_is_off_by_then(world, shop, vm):
    shop.stateful_set("db", on=vm)
    hang(world, vm, fixed_by="redeploy")
    vm.pool.registers_anew = False
    world.run_until(lambda: is_fenced(vm))
    world.configure("workloads: {failover: false}")
    assert world.finish(vm).cured_by == "redeploy"
    assert (is_fenced(vm), vm.node.bears_our_traces) == (False, False)
    assert (failover(world).outcome, failover(world).timeline[-2].reason) == (
        "failed_over",
        "NodeBackInService",
    )


def test_a_taint_that_is_not_ours_is_left(world, shop, vm):
    shop.stateful_set("db", on=vm)
    vm.stop()
    vm.node.taint(OUT_OF_SERVICE, "nodeshutdown")
    world.run("5m")
    vm.start()
    world.run("10m")
    assert (is_fenced(vm), world.kube.patches) == (True, [])


def test_without_the_right_to_delete_a_person_is_told(world, shop, vm):
    shop.deployment("web", on=[vm], min_available=1)
    world.wire.fail("kube.delete_pod", Forbidden("403"))
    hang(world, vm)
    world.run("5m")
    (alert,) = world.alerts("FailoverRefused")
    assert "NODEMEND_ALLOW_DELETE_PODS" in alert.advice
