"""What a run shows of itself, and what the dashboard's buttons do to it."""

import json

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
    steps = [(name, given.get("step")) for name, given in run.calls if name != "check_repair"]
    assert steps == [
        ("save_evidence", "restart"),
        ("restart_node", "restart"),
        ("save_evidence", "reimage"),
        ("reimage_node", "reimage"),
        ("save_evidence", "redeploy"),
        ("redeploy_node", "redeploy"),
        ("hand_to_person", None),
    ]
    assert "No step cured the node" in run.result["story"][-1]
    assert max(len(json.dumps(given)) for _, given in run.calls) < 400
    assert list(world.engine.runs) == [run.id]
    assert (run.custom_status["phase"], run.custom_status["place"]) == ("ended", "a person")


def test_each_attempt_and_each_wait_for_approval_shows_by_name(world, vm):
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
    assert [names(run).count(f"{step}_node") for step in LADDER[:3]] == [3 + 5, 3, 3]
    assert [given["step"] for name, given in run.calls if name == "wait_for_approval"] == LADDER[:3]


def test_a_hold_shows_by_name(world, vm):
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.steps)
    world.operator.pause("35m")
    world.run("30m")
    run = run_of(world, world.repair(vm))
    assert (run.calls[-1][0], run.calls[-1][1]["hold"]) == ("repair_on_hold", "paused")
    assert (run.custom_status["phase"], run.custom_status["state"]) == ("on_hold", "paused")
    world.finish(vm)
    assert [name for name in names(run) if name != "check_repair"][-3:] == [
        "save_evidence",
        "reimage_node",
        "close_repair",
    ]


def test_the_status_follows_the_repair_while_its_run_sleeps(world, vm):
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


def test_a_drain_that_evicts_one_pod_after_another_keeps_a_small_history(world, vm):
    budget = Budget("web", allowed=1, refills_in="5s")
    pods = [vm.add_pod(f"web-{number}", budgets=[budget]) for number in range(130)]
    vm.schedule("Redeploy", "15m")
    drain = world.finish(vm)
    run = run_of(world, drain)
    assert (drain.outcome, all(pod.gone for pod in pods)) == ("drained", True)
    assert sum(len(each.history) for each in run.executions) < 100


def test_terminating_a_run_stops_the_next_attempt(world, vm):
    world.configure("app: {sweep_every: 10m}")  # so that it is not the sweep that stops it
    vm.fates["restart"] = ["AllocationFailed"]
    vm.fail()
    world.run("21m10s")
    world.engine.terminate(world.repair(vm).run)
    world.run("11m")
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
