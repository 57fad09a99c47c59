"""A Node, a notice or an exception that the app cannot handle holds back only itself."""

from datetime import datetime

import azure.functions as func
import pytest

from shared.model.errors import Unavailable
from shared.model.kube_objects import MARK, Condition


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


def test_an_error_that_lasts_costs_one_read_and_one_alert_a_day(world, vm):
    world.wire.fail("compute.vm", KeyError("bug"))
    reads = world.wire.watch("table.get", when=lambda _, key: key.startswith("told|")).hits
    vm.fail()
    world.run("30m")
    assert (len(world.alerts("internal_error")), len(reads)) == (1, 1)
    world.skip("24h")
    world.run("10m")
    assert (len(world.alerts("internal_error")), len(reads)) == (2, 2)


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
