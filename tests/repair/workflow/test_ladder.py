"""Restart, reimage, redeploy, a person: at the default durations."""

import pytest

from tests.world.clock import at, span
from tests.world.functions import SENDERS
from tests.world.world import told

LADDER = ["restart", "reimage", "redeploy"]


@pytest.mark.parametrize("cure", LADDER)
def test_the_repair_climbs_only_as_far_as_the_cure(world, vm, cure):
    vm.fail(fixed_by=cure)
    repair = world.finish(vm)
    assert vm.steps == LADDER[: LADDER.index(cure) + 1]
    assert (repair.outcome, repair.cured_by) == ("recovered", cure)
    assert world.engine.runs[repair.run].result["curedBy"] == cure


def test_each_step_gets_ten_minutes_and_then_a_person_hears_all_that_was_tried(world, vm):
    vm.fail(fixed_by="nothing")
    repair = world.finish(vm)
    restart, reimage, redeploy = vm.calls
    assert reimage.at - restart.ended == span("10m")
    assert redeploy.at - reimage.ended == span("10m")
    assert repair.closed - redeploy.ended == span("10m")
    (alert,) = world.alerts("RepairHandedOver")
    assert alert.severity == "critical"
    assert [attempt.split()[0] for attempt in alert.tried] == LADDER


def test_a_windows_node_is_never_redeployed(world, windows):
    windows.fail(fixed_by="redeploy")
    repair = world.finish(windows)
    assert windows.steps == ["restart", "reimage"]
    assert repair.outcome == "handed_over"
    assert "never redeployed" in told(repair)


def test_a_windows_vm_is_not_redeployed_even_if_its_node_says_linux(world, windows):
    world.configure("repair: {ladder: [redeploy]}")
    windows.node.label("kubernetes.io/os", "linux")
    windows.fail()
    assert world.finish(windows).outcome == "handed_over"
    assert windows.calls == []


def test_a_plain_vm_is_repaired_too(world):
    vm = world.add_pool("plain", 3, scale_set=False)[1]
    vm.fail()
    assert world.finish(vm).cured_by == "restart"


def test_a_pool_may_have_a_ladder_of_its_own(world, vm):
    world.configure("pools: {apps: {repair: {ladder: [redeploy, restart]}}}")
    vm.fail()
    world.finish(vm)
    assert vm.steps == ["redeploy"]


def test_a_failed_operation_is_attempted_three_times_and_then_the_repair_climbs(world, vm):
    vm.fates["restart"] = ["InternalExecutionError"] * 5
    vm.fail()
    repair = world.finish(vm)
    assert vm.steps == ["restart"] * 3 + ["reimage"]
    assert vm.calls[1].at - vm.calls[0].ended == span("30s")
    assert repair.cured_by == "reimage"


def test_a_reimage_that_keeps_failing_ends_with_a_person_who_gets_the_error_code(world, windows):
    windows.fates["reimage"] = ["VMExtensionProvisioningError"] * 5
    windows.fail("cut_off", fixed_by="nothing")
    repair = world.finish(windows)
    assert windows.steps == ["restart"] + ["reimage"] * 3
    assert repair.outcome == "handed_over"
    assert repair.attempts[-1].error == "VMExtensionProvisioningError"
    assert "VMExtensionProvisioningError" in world.alerts("RepairHandedOver")[0].tried[-1]


def test_a_slow_boot_within_the_ten_minutes_is_not_reimaged(world, vm):
    vm.takes["boot"] = "4m"
    vm.fail()
    repair = world.finish(vm)
    assert vm.steps == ["restart"]
    assert repair.closed == vm.calls[0].ended + span("5m")


def test_a_node_that_comes_back_at_the_end_of_its_ten_minutes_gets_its_minute(world, vm):
    vm.takes["boot"] = "9m50s"
    vm.fail()
    assert world.finish(vm).cured_by == "restart"
    assert vm.steps == ["restart"]


def test_a_brief_recovery_is_the_same_incident_and_keeps_its_attempts(world, vm):
    vm.fail()
    world.run_until(lambda: vm.calls and vm.node.ready)
    world.run("20s")
    vm.fail(fixed_by="reimage")
    world.finish(vm)
    assert [attempt.step for attempt in world.repair(vm).attempts] == ["restart", "reimage"]


def test_a_drop_between_two_looks_restarts_the_minute(world, vm):
    vm.fail()
    world.run_until(lambda: vm.calls and vm.node.ready)
    world.run("47s")
    vm.fail()
    world.run("5s")
    vm.mend()
    back = world.now
    assert world.finish(vm).closed >= back + span("1m")


@pytest.mark.parametrize("moment", ["kube.local_volumes", "compute.serial_log", "aks.cluster"])
def test_a_fresh_read_cancels_a_reimage_that_was_already_decided(world, vm, moment):
    vm.fail(fixed_by="nothing")
    world.run("15m50s")

    def in_the_repair(*_):
        return world.host.stack[-1].run.startswith("repair")

    world.wire.on(moment, vm.mend, when=in_the_repair)
    assert world.finish(vm).outcome == "recovered"
    assert vm.steps == ["restart"]


def test_a_node_that_recovers_while_the_last_guard_is_read_is_not_touched(world, vm):
    vm.fail()
    world.wire.on("aks.cluster", vm.mend, when=lambda *_: world.host.stack[-1].function in SENDERS)
    assert world.finish(vm).outcome == "recovered"
    assert vm.calls == []


def test_a_step_gets_no_credit_without_a_new_boot(world, vm):
    vm.fates["restart"] = ["no_reboot"]
    vm.fail()
    world.run("8m")
    vm.mend()
    repair = world.finish(vm)
    assert (vm.steps, repair.outcome, repair.cured_by) == (["restart"], "recovered", None)


def test_the_credit_stays_with_the_step_that_rebooted_the_node(world, vm):
    vm.fates["reimage"] = ["AllocationFailed"]
    vm.fail(fixed_by="nothing")
    world.run_until(lambda: "reimage" in vm.steps)
    vm.mend()
    assert world.finish(vm).cured_by == "restart"


def test_a_ready_node_has_not_recovered_while_our_operation_still_runs(world, vm):
    vm.fail("hung")
    world.run("8m")
    vm.mend()
    repair = world.finish(vm)
    assert repair.closed > vm.calls[0].ended > at("20m")


def test_the_repair_never_climbs_while_a_hung_vm_holds_the_restart_back(world, vm):
    vm.fail("hung", fixed_by="reimage")
    world.run_until(lambda: len(vm.calls) == 2)
    restart, reimage = vm.calls
    assert restart.ended - restart.at == span("16m")
    assert reimage.at - restart.ended == span("10m")


def test_a_node_that_registers_again_with_a_new_uid_is_the_same_repair(world, vm):
    world.configure("repair: {ladder: [reimage, redeploy]}")
    vm.fail(fixed_by="redeploy")
    world.finish(vm)
    assert len({node.uid for node in vm.nodes}) == 2
    assert world.repair(vm).cured_by == "redeploy"


def test_no_attempt_starts_after_an_hour(world, vm):
    vm.takes.update(restart="25m", reimage="20m")
    vm.fail(fixed_by="redeploy")
    repair = world.finish(vm)
    assert vm.steps == ["restart", "reimage"]
    assert "repair.time_limit" in told(repair)


def test_every_step_is_a_kubernetes_event_and_the_run_shows_where_it_stands(world, vm):
    vm.fail()
    world.run("5m30s")
    status = world.engine.runs[world.repair(vm).run].custom_status
    assert (status["step"], status["attempt"]) == ("restart", 1)
    assert status["deadline"] == "2026-03-10T10:05:00Z"
    world.finish(vm)
    assert [event.reason for event in world.kube.events(node=vm.name)] == [
        "RepairStarted",
        "EvidenceSaved",
        "RestartStarted",
        "StepHeld",
        "RestartEnded",
        "RepairRecovered",
    ]
