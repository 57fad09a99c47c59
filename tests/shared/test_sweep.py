"""What is left when an orchestration is lost or terminated, and rows that have grown old."""

import pytest

from shared.model.cluster_rows import PAUSES
from shared.model.incidents import CLOSED_REPAIRS
from shared.model.kinds import APP
from shared.model.repair_rows import EVIDENCE
from shared.sweep import MOST_RUNS
from tests.world.clock import span
from tests.world.engine import EngineError
from tests.world.functions import SENDERS
from tests.world.world import told


def test_a_lost_repair_is_resumed_without_repeating_its_call(world, vm):
    vm.fail()
    world.run("5m10s")
    world.engine.lose(world.repair(vm).run)
    repair = world.finish(vm)
    assert (repair.runs, repair.cured_by, vm.steps) == (2, "restart", ["restart"])


def test_a_repair_whose_run_could_not_be_started_is_started_by_the_sweep(world, vm):
    refusal = world.wire.fail(
        "engine.schedule_new_orchestration",
        EngineError(),
        times=1,
        when=lambda name: name == "repair_node",
    )
    vm.fail()
    world.finish(vm)
    assert span("0s") < vm.calls[0].at - refusal.hits[0] <= span("2m")


def test_a_terminated_repair_frees_its_slot_only_when_its_operation_has_ended(world, apps, vm):
    vm.takes["restart"] = "8m"
    vm.fail(fixed_by="nothing")
    apps[1].fail()
    world.run("5m10s")
    world.engine.terminate(world.repair(vm).run)
    world.run_until(lambda: apps[1].calls)
    assert span("0s") <= world.now - vm.calls[0].ended <= span("1m")
    assert "terminated its run" in told(world.repair(vm))
    assert (world.repair(vm).outcome, vm.steps) == ("handed_over", ["restart"])


def test_a_late_write_from_the_run_that_was_replaced_is_rejected(world, vm):
    def lose_it():
        world.engine.lose(world.repair(vm).run)
        world.run("2m")

    world.wire.on("table.commit", lose_it, when=lambda *_: world.host.stack[-1].function in SENDERS)
    vm.fail()
    repair = world.finish(vm)
    assert (repair.runs, len(repair.attempts), vm.steps) == (2, 1, ["restart"])


def test_a_run_that_is_lost_again_and_again_goes_to_a_person(world, vm):
    vm.fail(fixed_by="nothing")
    world.run("5m")
    for _ in range(MOST_RUNS):
        world.engine.lose(world.repair(vm).run)
        world.run("2m")
    assert "lost 5 times" in told(world.repair(vm))
    world.run("7m")  # until the restart that was sent has ended
    assert world.repair(vm).outcome == "handed_over"


def test_an_engine_that_cannot_be_asked_is_not_taken_for_a_lost_run(world, vm):
    vm.fail()
    world.run("5m")
    world.wire.fail(
        "engine.get_orchestration_state", EngineError(), when=lambda run: run.startswith("repair")
    )
    assert world.finish(vm).runs == 1


@pytest.mark.parametrize("end", ["terminate", "lose"])
def test_cordon_and_mark_go_on_in_one_patch_and_come_off_in_one_after_a_killed_run(world, vm, end):
    vm.schedule("Redeploy", "3m")
    world.run("1m")
    getattr(world.engine, end)(world.drain(vm).run)
    world.run("4m")
    assert vm.node.cordoned
    world.finish(vm)
    on, off = world.kube.patches
    assert (on.spec, list(on.annotations)) == ({"unschedulable": True}, ["nodemend/cordon"])
    assert (off.spec, off.annotations) == ({"unschedulable": None}, {"nodemend/cordon": None})


def test_a_cordon_whose_incident_has_ended_is_lifted_when_the_node_is_ready(world, vm):
    world.configure("drain: {overstay_after: 2m}")
    world.operator.pause()
    vm.schedule("Redeploy", "1m")
    world.run("2m")
    vm.fail(fixed_by="nothing")
    world.finish(vm)
    world.run("5m")
    assert vm.node.cordoned
    vm.mend()
    world.run("3m")
    assert not vm.node.bears_our_traces


def test_old_rows_expire_after_ninety_days(world, vm):
    world.operator.pause("1h", pool="spot")
    vm.fail()
    world.finish(vm)

    def days_later(days):
        world.clock.now += span(f"{days}d")
        world.run("2m")
        return len(world.rows(CLOSED_REPAIRS)), len(world.rows(EVIDENCE))

    assert days_later(89) == (1, 1)
    assert world.rows(PAUSES, APP) == {}
    assert days_later(2) == (0, 0)
