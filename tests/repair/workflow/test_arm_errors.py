"""ARM refuses, throttles or does not answer."""

import pytest

from shared.model.errors import Conflict, Forbidden, NotSent, Refused, Throttled
from tests.timeline import has_noted
from tests.world.clock import span
from tests.world.world import told


def test_a_429_waits_out_retry_after_on_one_durable_timer_and_costs_no_attempt(world, vm):
    throttled = world.wire.fail("compute.start", Throttled("429", span("120s")), times=4)
    vm.fail()
    world.run_until(lambda: throttled.hits)
    history = world.engine.of("repair_node")[0].executions[0].history
    world.run("119s")
    timers = [event.timerCreated for event in history if event.HasField("timerCreated")]
    assert [timer.fireAt.seconds for timer in timers] == [throttled.hits[0].timestamp() + 120]
    repair = world.finish(vm)
    assert vm.calls[0].at == throttled.hits[0] + 4 * span("120s")
    assert (vm.steps, len(repair.tried)) == (["restart"], 1)


def test_a_throttled_poll_is_not_repeated_before_its_time(world, vm):
    world.wire.fail("compute.poll", Throttled("429", span("120s")), times=1)
    polls = world.wire.watch("compute.poll", after=True)
    vm.fail()
    world.finish(vm)
    assert polls.hits[0] == vm.calls[0].at + span("15s") + span("120s")


@pytest.mark.parametrize("error", [Throttled("429", None), Conflict("409"), NotSent("No token")])
def test_a_call_that_arm_never_takes_up_does_not_lead_to_a_harsher_step(world, vm, error):
    world.configure("repair: {time_limit: 10m}")
    harsher = world.wire.watch("compute.start", when=lambda _, step, __: step != "restart")
    refused = world.wire.fail("compute.start", error)
    vm.fail()
    assert world.finish(vm).outcome == "handed_over"
    assert len(refused.hits) > 3
    assert harsher.hits == []


def test_a_403_is_not_retried_and_does_not_climb(world, vm):
    denied = world.wire.fail("compute.start", Forbidden("403: run `azd provision`."))
    vm.fail()
    assert world.finish(vm).outcome == "handed_over"
    world.run("15m")
    assert len(denied.hits) == 1
    assert "azd provision" in world.alerts("RepairHandedOver")[0].text


def test_a_403_on_reading_the_vm_ends_a_running_repair(world, vm):
    vm.fail(fixed_by="nothing")
    world.run("23m")
    world.wire.fail("compute.vm", Forbidden("403: run `azd provision`."))
    assert "azd provision" in told(world.finish(vm, within="15s"))


def test_a_locked_down_group_ends_the_repair_with_the_fix_and_without_a_call(world, vm):
    world.arm.locked = True
    vm.fail()
    assert "repair.ladder to [replace]" in told(world.finish(vm))
    assert vm.calls == []


def test_an_operation_that_cannot_be_polled_is_followed_on_the_vm(world, vm):
    world.wire.fail("compute.poll", Refused("The operation has expired."))
    vm.fail()
    assert world.finish(vm).cured_by == "restart"
    assert vm.steps == ["restart"]


def test_a_call_whose_answer_is_lost_is_not_sent_again(world, vm):
    world.wire.fail("compute.start", after=True, times=1)
    vm.fail()
    repair = world.finish(vm)
    assert vm.steps == ["restart"]
    assert has_noted(repair, "RestartUnconfirmed")
    assert repair.cured_by == "restart"


def test_a_call_that_may_not_have_arrived_is_watched_for_25_minutes_and_is_spent(world, vm):
    lost = world.wire.fail("compute.start", times=1)
    vm.fail()
    repair = world.finish(vm)
    assert vm.calls[0].at == lost.hits[0] + span("25m")
    assert [attempt.state for attempt in repair.attempts] == ["lost", "succeeded"]


def test_the_repair_never_climbs_on_a_call_that_may_not_have_arrived(world, vm):
    world.configure("repair: {attempts: 1}")
    world.wire.fail("compute.start", times=1)
    vm.fail()
    assert "nothing harsher" in told(world.finish(vm))
    assert vm.calls == []


def test_somebody_elses_update_of_the_vm_does_not_pass_for_our_unconfirmed_restart(world, vm):
    world.wire.fail("compute.start", times=1)
    vm.fail()
    world.run("7m")
    vm.changed = world.now  # an extension is updated; the kubelet still reports the same boot
    world.finish(vm)
    assert vm.steps == ["restart"]


def test_the_repair_does_not_climb_while_arm_cannot_be_read(world, vm):
    vm.fail(fixed_by="reimage")
    world.run("5m10s")
    outage = world.wire.fail("compute")
    world.run("20m")
    assert vm.steps == ["restart"]
    outage.remove()
    assert world.finish(vm).cured_by == "reimage"


def test_an_operation_that_anothers_call_preempts_costs_no_attempt(world, vm):
    world.configure("repair: {time_limit: 2h}")  # Azure holds each of the five
    vm.fates["restart"] = ["OperationPreempted"] * 4
    vm.fail()
    repair = world.finish(vm)
    assert (vm.steps, len(repair.tried), repair.cured_by) == (["restart"] * 5, 1, "restart")
