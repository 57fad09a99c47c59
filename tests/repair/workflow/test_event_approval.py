"""nodemend approves the event of its own restart or redeploy, and no other."""

import pytest

from shared.model.errors import Gone
from tests.world.clock import span
from tests.world.controllers import Controllers
from tests.world.world import told


@pytest.fixture(autouse=True)
def approving(world):
    world.configure("repair: {approve_own_events: true}")


def until_sent(world, vm, kind="hung", **options):
    vm.fail(kind, **options)
    world.run_until(lambda: vm.calls)
    return vm.calls[0]


@pytest.mark.parametrize(("step", "takes"), [("restart", "1m"), ("redeploy", "5m")])
def test_the_step_of_a_node_that_is_down_is_not_held(world, vm, step, takes):
    world.configure(f"repair: {{ladder: [{step}]}}")
    call = until_sent(world, vm)
    repair = world.finish(vm)
    assert world.arm.approved == [call.event]
    assert call.ended - call.at <= span(takes) + span(5)
    assert f"Approved the event {call.event.id}" in told(repair)


def test_a_drained_nodes_condition_is_enough_to_know_the_event(world, vm):
    world.configure("health: {conditions: {KernelDeadlock: {action: repair}}}")
    world.arm.own_events_via = ("condition",)
    web = Controllers(world).deployment("web", on=[vm])
    call = until_sent(world, vm, "KernelDeadlock")
    world.finish(vm)
    assert (world.arm.approved, web.all_pods[0].gone) == ([call.event], True)


def test_it_is_off_by_default_and_the_card_says_why_the_step_waits(world, vm):
    world.configure("repair: {approve_own_events: false}")
    call = until_sent(world, vm)
    repair = world.finish(vm)
    assert (world.arm.approved, call.ended - call.at) == ([], span("16m"))
    text = world.alerts("RepairStarted")[0].text
    assert "hold the restart for 15m" in text
    assert "repair.approve_own_events" in text
    assert told(repair).count("Azure holds the restart until") == 1
    assert world.alerts("StepHeld") == []


def test_the_hold_gets_a_card_of_its_own_if_a_workload_is_down(world, vm):
    world.arm.own_events_via = ("condition",)  # which a hung VM cannot write
    Controllers(world).stateful_set("db", on=vm)
    until_sent(world, vm)
    world.finish(vm)
    (alert,) = world.alerts("StepHeld")
    assert ("Its id is not known" in alert.text, world.arm.approved) == (True, [])


def test_without_the_right_a_person_is_told_once(world, vm):
    world.arm.may_approve_events = False
    calls = world.wire.watch("compute.approve_event")
    until_sent(world, vm)
    assert world.finish(vm).outcome == "recovered"
    (alert,) = world.alerts("StepHeld")
    assert ("NODEMEND_ALLOW_APPROVE_EVENTS" in alert.advice, len(calls.hits)) == (True, 1)


@pytest.mark.parametrize("error", [None, Gone("InvalidScheduledEventId")])
def test_an_approval_that_gets_no_answer_is_sent_again(world, vm, error):
    world.wire.fail("compute.approve_event", error, times=2)
    call = until_sent(world, vm)
    world.finish(vm)
    assert (world.arm.approved, world.alerts("StepHeld")) == ([call.event], [])


def test_an_event_that_names_another_vm_is_not_approved(world, apps, vm):
    vm.shares_next_event_with = [apps[1]]
    until_sent(world, vm)
    world.finish(vm)
    assert world.arm.approved == []


@pytest.mark.parametrize("via", ["eventgrid", "condition"])
def test_azures_own_event_at_the_same_moment_is_not_approved(world, vm, via):
    world.arm.own_events_via = ()
    until_sent(world, vm, "not_ready")
    vm.schedule("Reboot", "15m", via=via)
    world.run("14m")
    assert world.arm.approved == []


def test_a_users_event_that_was_raised_before_our_call_is_not_approved(world, vm):
    world.arm.own_events_via = ()
    until_sent(world, vm, "not_ready")
    vm.schedule("Reboot", "12m", source="User", via="condition")  # shown three minutes late
    world.run("11m")
    assert world.arm.approved == []


def test_a_node_that_has_come_back_is_drained_before_the_approval(world, vm):
    world.arm.own_events_via = ("condition",)
    web = Controllers(world).deployment("web", on=[vm], stops_in=25, chosen_toleration=3600)
    until_sent(world, vm, "cut_off")
    left = []
    world.arm.on_approval = lambda _: left.append([pod for pod in web.pods if pod.node == vm.name])
    vm.mend()
    world.run("3m")
    assert left == [[]]


@pytest.mark.parametrize("how", ["pause", "cancel", "skip", "observe"])
def test_a_repair_that_a_person_has_stopped_is_not_hurried(world, terminal, vm, how):
    trap = world.wire.fail("compute.approve_event")
    until_sent(world, vm)
    match how:
        case "pause":
            world.operator.pause()
        case "cancel":
            terminal.cancel(vm.name)
        case "skip":
            vm.node.label("nodemend/skip")
        case _:
            world.configure("mode: observe")
    trap.remove()
    world.run("14m")
    assert world.arm.approved == []
