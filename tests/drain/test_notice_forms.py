"""Notices that are easy to miss: one that another event hides, or one of a rare type."""

import pytest

from shared.model.kube_objects import NodeEvent
from tests.world.clock import span


def test_a_redeploy_that_a_later_freeze_hides_in_the_condition_is_drained_for(world, vm):
    pod = vm.add_pod()
    vm.schedule("Freeze", "3d", via="condition")  # a Friday, which sorts before today's Tuesday
    world.run("5m")
    redeploy = vm.schedule("Redeploy", "10m", via="condition")
    assert vm.node.conditions["VMEventScheduled"].message.startswith("Freeze")
    drain = world.finish(vm)
    assert (drain.event_type, drain.outcome) == ("Redeploy", "drained")
    assert redeploy.not_before - pod.evicted >= span("9m")


@pytest.mark.parametrize(
    ("message", "age"),
    [
        ("Timeout when running plugin check_redeploy.sh", 0),
        ("Scheduled: Tue, 10 Mar 2026 09:00:00 GMT", 0),
        ("Scheduled: Tue, 10 Mar 2026 09:20:00 GMT", "7m"),
    ],
    ids=["a timeout", "over", "no longer repeated"],
)
def test_any_other_event_of_that_name_drains_nothing(world, vm, message, age):
    vm.schedule("Freeze", "3d", via="condition")
    world.run("10m")
    event = NodeEvent(
        node=vm.name, reason="RedeployScheduled", message=message, time=world.now - span(age)
    )
    world.kube.posted.append(("custom-plugin-monitor", event))
    world.run("2m")
    assert world.drains() == []


def test_a_notice_with_the_resource_type_of_the_docs_table_is_taken_too(world, vm):
    event = vm.schedule("Redeploy", via=())
    event.notices["Scheduled"][2]["type"] = "Microsoft.Maintenance/scheduledevents/write"
    event.send("Scheduled")
    world.run("1s")
    assert vm.node.cordoned
