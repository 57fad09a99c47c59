"""What a run shows of itself, and what the dashboard's buttons do to it."""

import json

import pytest
from durabletask.client import OrchestrationStatus

from shared.model.errors import Throttled
from tests.world.clock import span
from tests.world.pods import Budget

LADDER = ["restart", "reimage", "redeploy", "a person"]


def run_of(world, incident):
    return world.engine.runs[incident.run]


def names(run):
    return [name for name, _ in run.calls]


def test_a_whole_ladder_reads_like_the_rules(world, vm):
    vm.fail(fixed_by="nothing")
    run = run_of(world, world.finish(vm))
    assert [(name, given.get("step")) for name, given in run.calls] == [
        ("check_repair", None),
        ("save_evidence", "restart"),
        ("restart_node", "restart"),
        ("save_evidence", "reimage"),
        ("reimage_node", "reimage"),
        ("save_evidence", "redeploy"),
        ("redeploy_node", "redeploy"),
        ("hand_to_person", None),
    ]
    assert "No step cured the node" in run.children[-1].result["message"]
    assert max(len(json.dumps([given for _, given in run.calls][i])) for i in range(8)) < 400
    assert max(len(json.dumps(child.result)) for child in run.children) < 300
    assert all(child.id.startswith(run.id) for child in run.children)
    assert (run.custom_status["phase"], run.custom_status["place"]) == ("ended", "a person")


def test_failed_attempts_throttling_and_approvals_still_fit_in_twenty_calls(world, vm):
    world.configure("guards: {approval: {steps: [restart, reimage, redeploy]}}")
    world.configure("repair: {time_limit: 3h}")
    vm.fates = {step: ["AllocationFailed"] * 2 for step in LADDER[:3]}
    world.wire.fail("compute.start", Throttled("429", span("30s")), times=5)
    vm.fail(fixed_by="nothing")
    world.run("5m")
    while not world.repair(vm).closed:
        world.run("1m")
        world.operator.answer(vm, approved=True)
    run = run_of(world, world.repair(vm))
    assert len(vm.calls) == 9
    assert (len(run.executions), len(run.calls)) == (1, 11)
    assert [given["step"] for name, given in run.calls if name == "wait_for_approval"] == LADDER[:3]


def test_a_hold_shows_by_name(world, vm):
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.steps)
    world.operator.pause("20m")
    world.run("15m")
    run = run_of(world, world.repair(vm))
    assert (run.calls[-1][0], run.calls[-1][1]["hold"]) == ("repair_on_hold", "paused")
    assert (run.custom_status["phase"], run.custom_status["state"]) == ("on_hold", "paused")
    world.finish(vm)
    assert names(run)[-3:] == ["save_evidence", "reimage_node", "close_repair"]


def test_the_parents_status_follows_its_stage(world, vm):
    vm.fail(fixed_by="reimage")
    world.run("5m")
    run, seen = run_of(world, world.repair(vm)), []
    while not run.result:
        status = run.custom_status
        assert status["ladder"] == LADDER
        assert status["timeline"][-1][9:40] == world.repair(vm).timeline[-1].message[:31]
        seen.append((status["place"], status["phase"]))
        world.run("10s")
    assert list(dict.fromkeys(seen)) == [
        ("restart", "step_running"),
        ("restart", "awaiting_recovery"),
        ("reimage", "step_running"),
        ("reimage", "awaiting_recovery"),
        ("reimage", "confirming_recovery"),
    ]


def test_a_drain_reads_like_the_rules(world, vm):
    vm.add_pod()
    vm.schedule("Redeploy", "30m")
    run = run_of(world, world.finish(vm))
    assert names(run) == [
        "wait_for_drain_time",
        "cordon_and_evict",
        "wait_for_event_end",
        "uncordon_node",
    ]
    assert [alert.incident_phase for alert in world.alerts()] == ["evicting", "awaiting_event_end"]


def test_a_notice_wakes_the_stage_that_is_waiting(world, vm):
    event = vm.schedule("Redeploy", "2h")
    world.run("10s")
    event.move("5m")
    world.run(0)
    assert vm.node.cordoned


def test_a_run_whose_status_keeps_changing_keeps_a_small_history(world, vm):
    budget = Budget("web", allowed=1, refills_in="5s")
    pods = [vm.add_pod(f"web-{number}", budgets=[budget]) for number in range(130)]
    vm.schedule("Redeploy", "15m")
    drain = world.finish(vm)
    run = run_of(world, drain)
    assert (drain.outcome, all(pod.gone for pod in pods)) == ("drained", True)
    assert len(run.executions) > 1
    assert max(len(e.history) for each in (run, *run.children) for e in each.executions) < 400


@pytest.mark.parametrize("which", ["repair_node", "restart_node"])
def test_terminating_a_run_or_its_stage_stops_the_next_attempt(world, vm, which):
    world.configure("app: {sweep_every: 10m}")  # so that it is not the sweep that stops it
    vm.fates["restart"] = ["AllocationFailed"]
    vm.fail()
    world.run("6m10s")
    (stage,) = world.engine.of("restart_node")
    world.engine.terminate(world.engine.of(which)[0].id)
    world.run("30s")
    assert not world.engine.is_running(stage.id)
    world.run("5m")
    assert (world.repair(vm).outcome, vm.steps) == ("handed_over", ["restart"])


def test_terminating_a_drain_stops_its_evictions_at_once(world, vm):
    pod = vm.add_pod(budgets=[Budget("web")])
    vm.schedule("Redeploy")
    world.run("12s")
    world.engine.terminate(world.drain(vm).run)
    pod.budgets[0].allowed = 1
    world.run("5m")
    assert not pod.evicted


def test_a_suspended_run_makes_no_attempt_until_it_is_resumed(world, vm):
    vm.fates["restart"] = ["AllocationFailed"]
    vm.fail()
    world.run("6m10s")
    run = run_of(world, world.repair(vm))
    run.status = OrchestrationStatus.SUSPENDED
    world.run("10m")
    assert vm.steps == ["restart"]
    run.status = OrchestrationStatus.RUNNING
    assert world.finish(vm).cured_by == "restart"
