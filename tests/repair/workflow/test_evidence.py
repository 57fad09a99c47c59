"""What is saved before a repair destroys it."""

import pytest

from shared.model.kube_objects import NodeEvent
from shared.model.repair_rows import EVIDENCE
from tests.world.clock import at
from tests.world.wire import Crash, Hang
from tests.world.world import told

PANIC = "Kernel panic - not syncing: Fatal exception"


def saved(world):
    return list(world.rows(EVIDENCE).values())


def test_a_pause_after_the_restart_stops_the_reimage_and_the_evidence_is_already_saved(world, vm):
    vm.add_pod("web-1")
    vm.fail(fixed_by="reimage")
    before_the_call = []
    world.wire.on("compute.start", lambda: before_the_call.extend(saved(world)))
    world.run("8m")
    world.operator.pause()
    world.run("12m")
    assert vm.steps == ["restart"]
    (evidence,) = before_the_call
    assert any(line.startswith("Ready=False") for line in evidence.sections["conditions"])
    assert evidence.sections["pods"] == ("shop/web-1 Running Deployment shop/web",)
    assert "PowerState/running" in evidence.sections["instance_view"]


def test_it_is_saved_again_before_a_reimage_but_not_for_each_attempt(world, vm):
    vm.fates["restart"] = ["InternalExecutionError"] * 3
    vm.fail()
    world.finish(vm)
    assert [evidence.before for evidence in saved(world)] == ["restart", "reimage"]


def test_the_card_quotes_the_telling_line_and_no_secret_is_kept(world, vm):
    vm.serial_log = f"boot\nGET https://store.invalid/a?sig=hunter2\n{PANIC}\nrebooting"
    vm.fail()
    world.finish(vm)
    world.run("1m")
    assert PANIC in world.teams.posts[-1].text
    assert not any("hunter2" in (change.body or "") for change in world.table.changes)


def test_a_huge_log_is_cut_to_its_tail(world, vm):
    vm.serial_log = "\n".join(f"line {number}" for number in range(100_000))
    vm.fail()
    world.run("5m")
    log = saved(world)[0].sections["serial_log"]
    assert (len(log), log[-1]) == (250, "line 99999")


@pytest.mark.parametrize("error", [None, Hang()], ids=["fails", "hangs"])
def test_a_source_that_gives_nothing_is_named_and_does_not_delay_the_repair(world, vm, error):
    world.configure("repair: {evidence_timeout: 1ms}")  # this one wait is in real time
    vm.serial_log = PANIC
    world.wire.fail("compute.serial_log", error)
    vm.fail()
    world.run("5m")
    assert vm.calls[0].at == at("5m")
    assert list(saved(world)[0].missing) == ["serial_log"]


def test_evidence_that_cannot_be_stored_does_not_block_the_repair(world, vm):
    world.wire.fail("table", when=lambda *_: world.host.stack[-1].function == "save_evidence")
    vm.fail()
    assert world.finish(vm).cured_by == "restart"
    assert saved(world) == []


def test_evidence_is_saved_after_a_crash(world, vm):
    world.wire.fail("compute.serial_log", Crash(), times=1)
    vm.fail()
    world.finish(vm)
    assert saved(world)[0].time <= vm.calls[0].at


def report(world, vm, reason, message):
    event = NodeEvent(node=vm.name, reason=reason, message=message, time=world.now)
    world.kube.posted.append(("kernel-monitor", event))


def test_the_empty_cd_drive_is_not_blamed(world, vm):
    vm.serial_log = (
        "[ 7200.1] I/O error, dev sr0, sector 8 op 0x0:(READ) flags 0x0\n"
        "[ 7300.2] INFO: task jbd2/sda1-8:312 blocked for more than 122 seconds.\n"
    )
    vm.fail("hung")
    assert world.finish(vm).clue == "INFO: task jbd2/sda1-8:312 blocked for more than 122 seconds."


def test_a_cause_is_found_behind_more_events_than_are_saved_and_keeps_no_secret(world, vm):
    report(world, vm, "SystemOOM", "System OOM encountered, victim process: token=hunter2")
    for _ in range(60):
        report(world, vm, "CoreDNSUnreachable", "timeout")
    vm.fail("hung")
    clue = world.finish(vm).clue
    assert clue.startswith("SystemOOM")
    assert "hunter2" not in clue


def test_what_our_own_restart_sets_off_is_no_cause(world, vm):
    vm.fail("hung", fixed_by="reimage")
    world.run_until(lambda: vm.calls)
    world.run("1m")
    report(world, vm, "KernelOops", "BUG: kernel NULL pointer dereference, address: 00000008")
    assert world.finish(vm).clue == ""
    assert "KernelOops" in saved(world)[1].sections["events"][-1]


def test_resource_health_is_saved_and_names_the_cause(world, vm):
    vm.fail("hung")
    properties = {
        "targetResourceId": str(vm.id),
        "occurredTime": world.now.isoformat(),
        "annotationName": "VirtualMachineStorageOffline",
        "context": "Platform Initiated",
        "reason": "Remote disk disconnected",
    }
    annotated = "Microsoft.ResourceNotifications.HealthResources.ResourceAnnotated"
    resource = {"id": str(vm.id), "properties": properties}
    world.grid.publish("on_health_event", (annotated, world.now, resource))
    clue = world.finish(vm).clue
    assert clue == "Resource Health: VirtualMachineStorageOffline: Remote disk disconnected"
    assert "VirtualMachineStorageOffline" in saved(world)[0].sections["resource_health"][0]


def test_a_serial_log_that_aks_leaves_off_is_not_reported_as_a_failure(world, vm):
    vm.fail()
    assert not any("Missing" in entry.message for entry in world.finish(vm).timeline)
    assert "AKS leaves boot diagnostics off" in saved(world)[0].missing["serial_log"]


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
