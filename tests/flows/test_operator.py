"""An operator's word, given on the command line, reaches a running repair."""

import json

from tests.flows.director import PROMPT, flow
from tests.flows.scene import said
from tests.timeline import has_noted

pytestmark = flow(rules=PROMPT)


def await_approval(scene):
    node = scene.node()
    volume = scene.workloads.local_volume(node)
    scene.box.break_node(node, fixed_by="reimage")
    scene.repair(node, lambda repair: repair.hold == "awaiting_approval")
    scene.card(f"Repair needs approval: {node}", volume, f"nodemend approve {node}")
    assert scene.calls() == ["restart"]
    return node


def test_a_node_with_a_local_volume_is_reimaged_once_that_is_approved(scene):
    node = await_approval(scene)

    scene.command("approve", node)

    assert scene.repair(node).cured_by == "reimage"
    assert scene.calls() == ["restart", "reimage"]


def test_a_denied_reimage_goes_to_a_person(scene):
    node = await_approval(scene)

    scene.command("deny", node)

    assert "denied" in said(scene.repair(node), "RepairHandedOver")
    assert scene.calls() == ["restart"]


def test_a_paused_node_is_repaired_only_when_it_is_resumed(scene):
    node = scene.node()
    scene.command("pause", "--node", node, "--reason", "taking a heap dump")
    scene.box.break_node(node)

    assert "taking a heap dump" in scene.held(node, "paused").message
    assert scene.actions() == []

    scene.command("resume", "--node", node)
    assert scene.repair(node).outcome == "recovered"


def test_a_healthy_node_is_drained_and_restarted_on_request(scene):
    node = scene.node()

    shown = scene.command("repair", node, "--reason", "a leaking driver", "--yes")

    repair = scene.repair(node)
    assert "cordoned and drained first" in shown
    assert repair.id in shown
    assert (repair.cured_by, scene.calls()) == ("restart", ["restart"])
    assert has_noted(repair, "DrainStarted")
    assert scene.is_open(node)
    scene.card(f"Repair started: {node}", "a leaking driver", f"nodemend cancel {repair.id}")


def test_a_node_is_drained_on_request_and_opened_by_cancel(scene):
    node = scene.node()

    asked = json.loads(scene.command("drain", node, "--reason", "a look", "--yes", "-o", "json"))
    assert scene.drained(node).id == asked["incident"]
    assert scene.kube.is_cordoned(node)

    scene.command("cancel", asked["incident"])
    assert scene.drain(node).outcome == "cancelled"
    assert (scene.is_open(node), scene.calls()) == (True, [])
