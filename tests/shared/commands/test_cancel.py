"""`nodemend cancel`: the real command, against the app on the stepped clock."""

import re

import pytest

from shared.model.incidents import CLOSED_FAILOVERS, FAILOVERS
from tests.world.controllers import Controllers
from tests.world.pods import Budget
from tests.world.world import told


def on_the_card(world, reason):
    return re.search(r"`nodemend cancel (\S+)`", world.alerts(reason)[0].advice)[1]


def test_the_cards_command_stops_a_repair_until_resume(world, terminal, vm):
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.calls)
    command = terminal.cancel(on_the_card(world, "RepairStarted"))
    assert "too late to stop the restart" in command.text
    repair = world.finish(vm)
    assert (repair.outcome, repair.last.state) == ("cancelled", "succeeded")
    assert (
        "ada cancelled it: oops. Already sent: the restart at"
        in world.alerts("RepairCancelled")[0].text
    )
    world.skip("5h")
    world.run("20m")
    assert (vm.steps, "ada cancelled it" in world.verdict(vm).message) == (["restart"], True)
    assert [a.reason for a in world.alerts() if a.node] == ["RepairStarted", "RepairCancelled"]
    terminal.resume(node=vm.name)
    assert world.finish(vm).cured_by == "reimage"


def test_a_later_fault_is_repaired_and_the_old_card_cannot_stop_that(world, terminal, vm):
    vm.fail()
    world.run_until(lambda: vm.calls)
    terminal.cancel(vm.name)
    world.run("20m")
    vm.fail()
    world.run_until(lambda: len(vm.calls) == 2)
    assert terminal.cancel(on_the_card(world, "RepairStarted")).exit_code == 2
    assert world.finish(vm).outcome == "recovered"


def test_a_cancel_between_the_last_read_and_the_call_stops_the_call(world, terminal, vm):
    def intends(_, changes):
        return any('"state":"sending"' in (change.body or "") for change in changes)

    stall = world.wire.stall("table.commit", "2s", when=intends)
    vm.fail()
    world.run_until(lambda: stall.hits)
    assert "Nothing had been sent" in terminal.cancel(vm.name).text
    assert (world.finish(vm).outcome, vm.calls) == ("cancelled", [])


def test_a_repair_that_awaits_approval_can_be_approved_no_longer(world, terminal, vm):
    world.configure("guards: {approval: {steps: [restart]}}")
    vm.fail()
    world.run_until(lambda: world.alerts("ApprovalNeeded"))
    terminal.cancel(vm.name)
    assert not world.operator.answer(vm, approved=True)
    assert (world.finish(vm).outcome, vm.calls) == ("cancelled", [])


def test_our_cordon_is_lifted_even_from_a_node_that_is_still_broken(world, terminal, vm):
    vm.add_pod("db", budgets=[Budget("db")])
    terminal.repair(vm)
    world.run_until(lambda: vm.node.cordoned)
    vm.fail()
    terminal.cancel(vm.name)
    world.outage("kube", lasts="1m")
    assert world.finish(vm).outcome == "cancelled"
    assert (vm.node.bears_our_traces, vm.calls) == (False, [])


def test_a_pool_whose_machine_is_deleted_still_gets_another(world, terminal, apps, vm):
    world.configure("repair: {ladder: [replace]}")
    vm.fail()
    world.run_until(lambda: vm.calls)
    terminal.cancel(vm.name)
    assert world.finish(vm).outcome == "cancelled"
    assert sum(machine.exists for machine in apps) == 10


def test_a_cordon_of_somebody_elses_still_follows_a_reimage(world, terminal, apps, vm):
    apps.registers_anew = True
    vm.node.cordon()
    terminal.repair(vm, step="reimage")
    world.run_until(lambda: vm.calls)
    terminal.cancel(vm.name)
    world.finish(vm)
    assert (len(vm.nodes), vm.node.cordoned) == (2, True)


def test_a_request_that_waits_is_withdrawn(world, terminal, vm):
    world.operator.pause("2m")
    terminal.repair(vm)
    assert "a repair, for ada (a drill)\nRepairs are paused" in terminal.status().text
    assert len(terminal.cancel(vm.name).data["withdrawn"]) == 1
    assert terminal.status().data["requests"] == []
    world.run("5m")
    assert (vm.calls, world.alerts()) == ([], [])


@pytest.mark.parametrize("tainted", [False, True])
def test_a_failover_ends_with_its_repair_and_our_taint_is_lifted(world, terminal, vm, tainted):
    world.configure("workloads: {failover: true}")
    world.arm.longest_hold = "1ms"
    shop = Controllers(world)
    shop.deployment("web", on=[vm])
    shop.stateful_set("db", on=vm)
    vm.fail("hung", fixed_by="nothing")
    world.run_until(lambda: vm.node.bears_our_mark if tainted else vm.calls)
    command = terminal.cancel(world.repair(vm).id)
    assert {each["kind"] for each in command.data["cancelled"]} == {"repair", "failover"}
    patches = len(world.kube.patches)
    world.run("20m")
    (failover,) = world.rows(CLOSED_FAILOVERS).values()
    assert (failover.outcome, "out-of-service" in told(failover)) == ("cancelled", tainted)
    assert (world.rows(FAILOVERS), vm.node.bears_our_mark, vm.steps) == ({}, False, ["restart"])
    assert (len(world.kube.patches) - patches, shop.ran_twice) == (tainted, [])
    if not tainted:  # its database is still stuck
        terminal.resume(node=vm.name)
        world.run_until(lambda: vm.node.bears_our_mark)


def test_a_surged_pod_goes_back_to_its_replica_set(world, terminal, vm):
    world.configure("workloads: {surge: true}")
    shop = Controllers(world)
    web = shop.deployment("web", on=[vm], starts_in="5m")
    vm.schedule("Redeploy")
    world.run_until(lambda: shop.strays)
    assert (
        "does not stop Azure's Redeploy" in terminal.cancel(on_the_card(world, "DrainStarted")).text
    )
    assert world.finish(vm, within="10s").outcome == "cancelled"
    world.run("10s")
    assert (shop.strays, vm.node.bears_our_traces, len(web.pods)) == ([], False, 1)


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("first", ["eventgrid", "condition"])
@pytest.mark.parametrize("notice", ["5m", "18m"])
def test_no_later_notice_and_no_backstop_reopens_a_drain(world, terminal, vm, first, ids, notice):
    pod = vm.add_pod("db", budgets=[budget := Budget("db")])
    event = vm.schedule("Redeploy", notice, via=first, ids=ids)
    world.run("20s")
    terminal.cancel(vm.name)
    budget.allowed, event.via = 1, ("eventgrid", "condition")
    world.finish(vm)
    patches = len(world.kube.patches)
    vm.report()
    world.run("10s")
    event.move("20m")
    event.send("Scheduled")
    world.host.crash("eventgrid")
    world.run("27m")
    assert (world.drain(vm).outcome, pod.evicted) == ("cancelled", None)
    assert (len(world.kube.patches), vm.node.bears_our_traces) == (patches, False)
    vm.schedule("Redeploy", "1m", via=first, ids=ids)
    world.run("5s")
    assert pod.evicted


def test_a_forced_drain_keeps_to_a_cancellation_while_the_engine_is_down(world, terminal, vm):
    pod = vm.add_pod("db", budgets=[budget := Budget("db")])
    vm.schedule("Redeploy")
    world.run("20s")
    world.outage("engine", lasts="4m")
    terminal.cancel(vm.name)
    budget.allowed = 1
    world.run("30s")
    world.outage("table", lasts="2m")
    world.run("10m")
    assert world.drain(vm).closed
    assert (world.drain(vm).outcome, pod.evicted) == ("cancelled", None)


def test_a_requested_drain_is_opened_early_and_cancelling_twice_does_no_harm(world, terminal, vm):
    vm.add_pod()
    terminal.drain(vm)
    world.run("20s")
    assert "the eviction of 1 of 1 pod" in terminal.cancel(vm.name).text
    world.run("1s")
    assert "cancelled already" in terminal.cancel(vm.name).text
    assert (world.finish(vm, within="1m").outcome, vm.node.bears_our_traces) == ("cancelled", False)
