"""Faults that slipped between the guards, or past everybody's notice."""

from copy import replace
from datetime import timedelta

import msgspec
import pytest

from repair.guards import caps
from shared.model.records import EVIDENCE, Ledger, Started
from tests.world.clock import at
from tests.world.world import World, told

KURED = "weave.works/kured-reboot-in-progress"


@pytest.mark.parametrize(
    ("listed", "step", "asks"),
    [
        ("reimage, redeploy", "replace", True),
        ("reimage", "redeploy", True),
        ("redeploy", "reimage", True),
        ("replace", "reimage", False),
        ("reimage", "restart", False),
    ],
)
def test_asking_before_one_wipe_covers_every_step_that_destroys_as_much(
    world, vm, listed, step, asks
):
    world.configure(
        f"{{repair: {{ladder: [{step}]}}, guards: {{approval: {{steps: [{listed}]}}}}}}"
    )
    vm.fail()
    world.run("6m")
    assert (vm.steps, bool(world.alerts("ApprovalNeeded"))) == ([] if asks else [step], asks)


def test_kureds_mark_on_a_dead_node_holds_it_only_for_the_time_of_a_reboot(world, vm):
    vm.node.annotate(KURED)
    vm.fail()
    world.run_until(lambda: vm.calls)
    assert vm.calls[0].at == at("30m")


@pytest.mark.parametrize(
    "mark",
    [
        lambda node: node.annotate(
            "kubernetes.azure.com/azure-cluster-autoscaler-scale-down-disabled-reason", "upgrade"
        ),
        lambda node: node.label("kubernetes.azure.com/upgrade-status", "Quarantined"),
        lambda node: node.taint("karpenter.sh/disrupted"),
    ],
)
def test_a_hold_on_anothers_mark_is_told_of_and_then_ends(world, vm, mark):
    world.configure("guards: {max_hold: 10m}")
    mark(vm.node)
    vm.fail()
    world.run_until(lambda: vm.calls)
    assert [alert.time for alert in world.alerts()] == [at("5m"), at("15m"), at("25m")]
    assert vm.calls[0].at == at("25m")


def test_an_operation_that_anothers_call_preempts_costs_no_attempt(world, vm):
    vm.fates["restart"] = ["OperationPreempted"] * 4
    vm.fail()
    repair = world.finish(vm)
    assert (vm.steps, len(repair.tried), repair.cured_by) == (["restart"] * 5, 1, "restart")


def test_a_vm_that_reuses_a_preempted_instance_id_is_not_called_evicted(world, spot):
    spot.schedule("Preempt", "30s")
    world.run("5m")
    successor = spot.pool.add()
    world.run("5m")
    successor.fail(fixed_by="nothing")
    world.run_until(lambda: successor.calls, "6m")
    successor.remove()
    assert world.finish(successor).outcome == "gone"


@pytest.mark.parametrize("away", [0, "1m"])
def test_the_fault_follows_a_machine_that_keeps_registering_anew(world, vm, away):
    vm.fail()
    for _ in range(4):
        world.run("2m")
        if not vm.calls:
            vm.node.delete()
            world.run(away)
            vm.register()
    assert vm.steps == ["restart"]
    assert len(vm.nodes) > 1


def test_a_new_vm_behind_the_same_name_does_not_answer_for_the_old_ones_fault(world, vm):
    vm.fail()
    world.run("4m")
    vm.remove(node_lingers=0)
    world.run(0)
    successor = vm.pool.add()
    successor.fail()
    world.run("4m50s")
    assert world.repairs() == []


def test_a_large_failure_under_the_breaker_is_one_summary():
    with World({"apps": 100}) as world:
        for machine in world.pools["apps"][:15]:
            machine.fail(fixed_by="nothing")
        world.run("6m")
        (alert,) = world.alerts("many_unhealthy")
        assert "15 of 100 nodes" in alert.text
        assert world.arm.calls


@pytest.mark.parametrize("moment", [False, True], ids=["before", "after"])
def test_evidence_is_saved_although_the_app_dies_as_it_asks_for_it(world, vm, moment):
    def asking(_, changes):
        return any('"evidence_asked":1' in (change.body or "") for change in changes)

    crash = world.wire.crash("table.commit", after=moment, when=asking)
    vm.fail()
    world.finish(vm)
    (evidence,) = world.rows(EVIDENCE).values()
    assert crash.hits[0] <= evidence.time <= vm.calls[0].at


def test_evidence_that_cannot_be_saved_is_said_to_be_missing(world, vm):
    world.wire.fail("table", when=lambda *_: world.host.stack[-1].function == "save_evidence")
    vm.fail()
    assert "No evidence could be saved before the restart" in told(world.finish(vm))
    assert len(world.alerts("EvidenceMissing")) == 1


def test_the_ledger_fits_its_row_whatever_the_policy_allows(world, vm):
    vm.fail()
    repair = world.finish(vm)
    started = Started(
        machine="m" * 16, vm_id="v" * 36, pool="p" * 63, at=world.now + timedelta(microseconds=1)
    )
    full = Ledger(repairs=(replace(started, ended=started.at),) * 5000)
    ledger = caps.with_start(full, repair, world.host.policy)
    assert len(msgspec.json.encode(ledger)) < 2**19
    assert ledger.repairs[-1].machine == repair.key
