"""A scheduled event, by either route, is one drain; when it is over the node is opened again."""

import json
from datetime import datetime, timedelta

import pytest

from tests.flows.director import ADVERSE, flow
from tests.flows.notices import later, notice
from tests.flows.scene import AMPLE, said
from tests.timeline import has_noted


@pytest.mark.parametrize(
    "via",
    [
        "eventgrid",
        pytest.param("condition", id="watched condition"),
        pytest.param("condition", id="polled condition", marks=flow(act=ADVERSE)),
    ],
)
def test_a_redeploy_empties_the_node_which_is_uncordoned_afterwards(scene, via):
    node = scene.node()
    scene.workloads.pods(node, 3)

    scene.box.event(node, "Redeploy", AMPLE, via=via)

    assert scene.drained(node).via == via
    assert scene.workloads.running(node) == []
    assert scene.kube.is_cordoned(node)

    scene.box.start_event(node)
    assert scene.drain(node).outcome == "drained"
    assert scene.is_open(node)
    assert scene.calls() == []


def test_a_reboot_before_a_redeploy_leaves_the_node_cordoned(scene):
    node = scene.node()
    scene.box.event(node, "Redeploy", AMPLE)
    scene.drained(node)

    scene.box.event(node, "Reboot", 0)

    scene.drain(node, lambda drain: has_noted(drain, "EventStillDue"))
    scene.scans()
    assert scene.kube.is_cordoned(node)


@pytest.mark.parametrize("lag", [0, pytest.param(0.7, marks=flow(alone=True))])
def test_an_event_that_comes_by_both_routes_is_one_drain_and_one_cordon(scene, lag):
    node = scene.node(spot=True)
    scene.workloads.pods(node)
    if lag:
        scene.box.outage("tables", "lag", 4, delay=lag)

    scene.box.event(node, "Preempt", AMPLE, via="both")

    scene.until(lambda: [event for event in scene.vm_events(node) if len(event.conditions) == 2])
    scene.drained(node)
    scene.until(lambda: scene.runs(node))  # it starts once the drain is stored
    assert len(scene.vm_events(node)) == len(scene.runs(node)) == 1
    done = (w for w in scene.writes("nodes") if w["responseStatus"]["code"] == 200)
    cordon, *handovers = (w["requestObject"] for w in done)
    assert cordon["spec"]["unschedulable"] is True
    # If the table is slow, each route names a drain, and the mark then passes to the stored one.
    assert not any(patch["spec"] for patch in handovers)
    for patch in (cordon, *handovers):
        assert json.loads(patch["metadata"]["annotations"]["nodemend/cordon"])["events"]
        assert patch["metadata"]["resourceVersion"]


def test_a_notice_that_comes_again_after_its_event_has_ended_cordons_nothing(scene):
    node = scene.node()
    scheduled = notice(scene.machines[node], "Redeploy")
    scene.box.deliver(scheduled)
    scene.drained(node)
    scene.box.deliver(later(scheduled, "Completed"))
    drain = scene.drain(node)

    assert scene.box.deliver([scheduled, later(scheduled, "Started")]) == 202

    assert scene.incidents() == [drain]
    assert scene.is_open(node)


@flow(rules={"drain": {"lead_time": "10m"}})
def test_a_drain_starts_at_its_lead_time_and_no_sooner(scene):
    node = scene.node()

    event = scene.box.event(node, "Terminate", 605, via="eventgrid")

    scene.drained(node)
    cordoned = datetime.fromisoformat(scene.writes("nodes")[0]["requestReceivedTimestamp"])
    assert cordoned >= datetime.fromisoformat(event["not_before"]) - timedelta(minutes=10)


@pytest.mark.parametrize("kind", ["Freeze", "Reboot"])
def test_a_freeze_or_a_reboot_changes_nothing(scene, kind):
    node = scene.node()
    pods = scene.workloads.pods(node)

    scene.box.event(node, kind, 1)

    scene.until(lambda: [event for event in scene.vm_events(node) if event.ending])
    assert scene.incidents() == []
    assert scene.writes() == []
    assert scene.workloads.running(node) == pods


@pytest.mark.parametrize("via", ["eventgrid", "condition"])
def test_a_cancelled_event_stops_the_evictions_and_lifts_the_cordon(scene, via):
    node = scene.node()
    pod, budget = scene.workloads.guarded_pod(node)
    scene.box.event(node, "Redeploy", AMPLE, via=via)
    scene.blocked(node)

    scene.box.cancel_event(node)

    assert scene.drain(node).outcome == "cancelled"
    assert scene.is_open(node)
    scene.kube.delete(budget)
    scene.scans()
    assert scene.workloads.running(node) == [pod]


@pytest.mark.parametrize("keep_node", [False, True], ids=["Node gone", "Node lingers"])
def test_a_notice_that_comes_after_the_vm_has_gone_is_missed_not_drained(scene, keep_node):
    node = scene.node(spot=True)
    scene.workloads.pods(node)
    scene.box.remove_vms(node, keep_node=keep_node)

    assert scene.box.deliver(notice(scene.machines[node], "Preempt", -5)) == 202

    drain = scene.drain(node)
    if keep_node:
        scene.kube.delete(f"/api/v1/nodes/{node}")
    assert drain.outcome == "missed"
    scene.card(f"Drain missed: {node}", said(drain, "DrainMissed"))
