"""Where Azure and Flex Consumption are more awkward than one would guess."""

import pytest

from shared.model.models import NodeEvent
from tests.world.clock import span
from tests.world.world import World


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


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("GPUXIDErrors", "True"),
        ("KubeletProblem", "True"),
        ("kubernetes.azure.com/NodeHealthy", "False"),
    ],
)
def test_the_conditions_that_aks_sets_are_alerted_on(world, apps, name, bad):
    apps[0].node.set_condition(name, bad)
    apps[1].node.set_condition(name, str(bad == "False"))
    world.run("6m")
    assert [alert.node for alert in world.alerts("alert_only")] == [apps[0].name]


def test_jobs_neither_overlap_nor_pile_up_although_their_timers_forget_everything(world):
    world.wire.stall(
        "kube.nodes", "100s", times=3, when=lambda: world.host.stack[-1].function == "scan_cluster"
    )
    busiest = 0
    for _ in range(20):
        world.host.restart()
        world.run("30s")
        busiest = max(busiest, world.engine.busy)
    assert (busiest, len(world.engine.runs)) == (1, 3)


def test_a_job_that_never_ends_is_replaced(world, vm):
    world.wire.stall(
        "kube.nodes", "1d", when=lambda: world.host.stack[-1].function == "scan_cluster"
    )
    world.run("1m")
    vm.fail()
    world.run("13m")
    assert vm.steps == ["restart"]


def test_a_new_instance_connects_and_reads_the_pauses_before_it_is_asked_anything():
    with World() as world:
        world.operator.pause(drains=True)
        world.run("1s")
        world.host.crash("eventgrid")
        world.run(0)
        caches = world.host.instances["eventgrid"][0].services.caches
        assert (len(caches.pauses), list(caches.clusters)) == (1, [world.id])
