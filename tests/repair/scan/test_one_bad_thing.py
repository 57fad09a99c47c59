"""A row, a Node, a notice or an exception that cannot be handled holds back only itself."""

from datetime import datetime

import azure.functions as func
import pytest

from shared.model.errors import Unavailable
from shared.model.ids import digest
from shared.model.models import MARK, Condition
from tests.world.world import CLUSTER, World

#: By kind: its key, given the machine that it is about; and whether other repairs go on.
ROWS = {
    "node": (lambda vm: digest(vm.name), True),
    "repair": (lambda vm: vm.id.key, True),
    "handover": (lambda vm: vm.id.key, True),
    "events": (lambda vm: vm.id.key, True),
    "health": (lambda vm: vm.id.key, True),
    "pause": (lambda vm: f"||{vm.name}", True),
    "snapshot": (lambda vm: "", False),
    "ledger": (lambda vm: "", False),
}
HARMLESS = {"bookmark": "", "inventory": "", "address": "", "drain": "x|y"}


def spoil(world, kind, key):
    partition = "_app" if kind == "pause" else CLUSTER.key
    world.table.write(partition, f"{kind}|{key}", "{}", format=2)
    return lambda: world.table.get(partition, f"{kind}|{key}").format == 2


@pytest.mark.parametrize("kind", [*ROWS, *HARMLESS])
def test_an_unreadable_row_is_kept_and_told_of_and_holds_only_what_it_is_about(kind):
    with World({"apps": 10, "spot": 2}) as world:
        about, other, orphan = world.pools["apps"][:3]
        key, others_go_on = ROWS.get(kind, (lambda _: HARMLESS[kind], True))
        is_kept = spoil(world, kind, key(about))
        world.configure("guards: {max_in_flight: 2}")
        pods = [machine.add_pod() for machine in world.pools["spot"]]
        for machine, via in zip(world.pools["spot"], ("eventgrid", "condition"), strict=True):
            machine.schedule("Preempt", "30s", via=via)
        about.fail()
        other.fail()
        orphan.node.annotate(MARK, '{"holders":["drain-x"],"cordon":true,"taint":false}')
        orphan.node.cordon("nodemend")
        world.run("10m")

        assert all(pod.evicted for pod in pods)
        assert (bool(about.calls), bool(other.calls)) == (kind in HARMLESS, others_go_on)
        assert not orphan.node.cordoned
        assert is_kept()
        (alert,) = world.alerts("unreadable_row")
        assert f"{kind}|{key(about)}" in alert.text
        assert any(f"{kind}|" in post.text for post in world.teams.posts)


def test_a_running_repair_whose_row_turns_unreadable_keeps_its_place(world, apps):
    apps[0].fail(fixed_by="nothing")
    world.run_until(lambda: apps[0].calls, "10m")
    spoil(world, "repair", apps[0].id.key)
    apps[1].fail()
    world.run("15m")
    assert (apps[1].calls, world.verdict(apps[1]).reason) == ([], "max_in_flight")


def test_a_running_drain_whose_row_turns_unreadable_keeps_its_place(world, apps):
    world.configure("drain: {events: {reboot: drain}}")
    apps[0].schedule("Reboot", "9m", happens=False)
    world.run_until(lambda: apps[0].node.cordoned, "9m")
    spoil(world, "drain", world.drain(apps[0]).key)
    apps[1].schedule("Reboot", "9m", happens=False)
    world.run("8m")
    assert (apps[1].node.cordoned, world.drain(apps[1]).hold) == (False, "max_optional")


def test_another_clusters_unreadable_pause_holds_nothing_here(world, vm):
    spoil(world, "pause", "other-1||")
    vm.fail()
    assert world.finish(vm).outcome == "recovered"


def test_a_vm_whose_own_row_is_unreadable_is_drained_and_uncordoned_all_the_same(world, vm):
    spoil(world, "events", vm.id.key)
    pod = vm.add_pod()
    vm.schedule("Redeploy")
    world.run("9m")
    assert (pod.gone, vm.node.cordoned) == (True, True)
    world.run("10m")
    assert not vm.node.bears_our_traces


def test_a_cordon_is_left_whose_incident_cannot_be_read(world, vm):
    vm.schedule("Redeploy", "3m", happens=False)
    world.run("10s")
    spoil(world, "drain", world.drain(vm).key)
    world.run("1h")
    assert vm.node.cordoned


def test_a_node_that_cannot_be_decoded_is_passed_over_and_told_of_and_still_drained(world, apps):
    odd, broken = apps[:2]
    odd.fail()
    odd.node.conditions["Odd"] = Condition("Odd", "True", "", "", None, "0000-01-01T00:00:00Z")
    odd.node.touch()
    broken.fail()
    world.run("10m")
    assert (odd.steps, broken.steps) == ([], ["restart"])
    assert [alert.node for alert in world.alerts("unreadable_node")] == [odd.name]
    pod = odd.add_pod()
    odd.schedule("Terminate", via="eventgrid")
    world.run("2s")
    assert pod.evicted


def test_an_unexpected_error_in_one_notice_stops_no_other_and_is_told_once(world):
    first, second = world.pools["spot"]
    pod = second.add_pod()
    world.wire.fail("table.get", KeyError("bug"), when=lambda _, key: first.id.key in key)
    first.schedule("Preempt", "10m", via="condition")
    world.run("3m")
    second.schedule("Preempt", "30s", via="condition")
    world.run("1s")
    assert pod.evicted
    assert [alert.node for alert in world.alerts("internal_error")] == [first.name]


@pytest.mark.parametrize("error", [Unavailable("It timed out."), KeyError("bug")])
def test_the_sweep_goes_on_past_a_node_that_it_cannot_read(world, apps, error):
    for machine in apps[:2]:
        machine.node.annotate(MARK, '{"holders":["drain-x"],"cordon":true,"taint":false}')
        machine.node.cordon("nodemend")
    world.wire.fail("kube.node", error, when=lambda name: name == apps[0].name)
    world.run("5m")
    assert [machine.node.cordoned for machine in apps[:2]] == [True, False]


def test_an_unexpected_error_about_one_vm_stops_no_other_repair(world, apps):
    world.wire.fail("compute.vm", KeyError("bug"), when=lambda machine: machine == apps[0].id)
    for machine in apps[:2]:
        machine.fail()
    world.run("6m")
    assert [machine.steps for machine in apps[:2]] == [[], ["restart"]]
    assert len(world.alerts("internal_error")) == 1


@pytest.mark.parametrize(
    ("time", "event_id"),
    [(None, "\ud800"), (datetime.min, "1"), (datetime.max, "1"), ("yesterday", "1")],  # noqa: DTZ901
)
def test_an_event_with_a_lone_surrogate_or_an_absurd_time_is_acknowledged(
    world, spot, time, event_id
):
    kind, now, resource = spot.schedule("Preempt", "30s", via=()).notices["Scheduled"]
    resource["properties"]["EventId"] = event_id
    about = {"id": event_id, "subject": "", "topic": "", "data_version": "1"}
    event = func.EventGridEvent(
        **about, data={"resourceInfo": resource}, event_type=kind, event_time=time or now
    )
    for function in ("on_scheduled_event", "on_health_event"):
        world.clock.soon(world.host.invoke, function, event)
    world.run("1s")
    assert (world.drains(), world.alerts()) == ([], [])
