"""Whatever ARM answers, an attempt reaches it once, and a refusal never climbs the ladder."""

from datetime import datetime, timedelta

import pytest

from tests.flows.director import ADVERSE, PROMPT, flow
from tests.flows.scene import said
from tests.timeline import has_noted

pytestmark = flow(rules=PROMPT)


def test_a_throttled_call_waits_out_retry_after_and_costs_no_attempt(scene):
    node = scene.node()
    scene.box.fail_arm("restart", node, status=429, retry_after=5)
    scene.box.break_node(node)

    repair = scene.repair(node)

    refused, accepted = scene.box.arm_calls(node)
    assert (refused["status"], accepted["status"]) == (429, 202)
    waited = datetime.fromisoformat(accepted["time"]) - datetime.fromisoformat(refused["time"])
    assert waited >= timedelta(seconds=5)
    assert (repair.cured_by, len(repair.tried)) == ("restart", 1)


def test_a_forbidden_call_ends_the_repair_and_names_the_fix(scene):
    node = scene.node()
    scene.box.fail_arm("restart", node, status=403)
    scene.box.break_node(node)

    assert scene.repair(node).outcome == "handed_over"

    scene.card(f"Node needs a person: {node}", "403", "azd provision")
    scene.held(node, "handed_over")
    assert scene.calls() == ["restart"]


@flow(act=ADVERSE)
def test_a_locked_node_resource_group_ends_the_repair_and_names_the_fix(scene):
    node = scene.node()
    scene.box.break_node(node)

    repair = scene.repair(node)

    assert repair.outcome == "handed_over"
    assert "repair.ladder to [replace]" in said(repair, "RepairHandedOver")
    assert scene.actions() == []


@pytest.mark.parametrize("fault", [{"status": 500}, {"drop": True}], ids=["500", "dropped"])
def test_a_call_that_was_carried_out_despite_its_answer_is_not_sent_again(scene, fault):
    node = scene.node()
    scene.box.fail_arm("restart", node, accept=True, **fault)
    scene.box.break_node(node)

    repair = scene.repair(node)

    assert scene.calls() == ["restart"]
    assert has_noted(repair, "RestartUnconfirmed")
    assert (repair.outcome, repair.cured_by) == ("recovered", "restart")


@flow(rules={"repair": {"unconfirmed_wait": "2s", "attempts": 2}})
def test_calls_that_may_never_have_arrived_do_not_lead_to_a_reimage(scene):
    node = scene.node()
    scene.box.fail_arm("restart", node, drop=True, times=10)
    scene.box.break_node(node)

    assert scene.repair(node).outcome == "handed_over"
    assert scene.calls() == ["restart", "restart"]


@pytest.mark.parametrize("answer", ["NotFound", "ResourceNotFound", "ParentResourceNotFound"])
def test_a_vm_that_goes_in_mid_repair_closes_the_incident(scene, answer):
    node = scene.node(plain_vms=answer == "ResourceNotFound")
    scene.box.fail_arm("restart", node, hang=600)
    scene.box.break_node(node)
    scene.until(scene.calls)

    scene.box.remove_vms(node, keep_node=True)
    if answer == "ParentResourceNotFound":
        scene.box.remove_pool(scene.pool)

    assert scene.repair(node).outcome == "gone"
    scene.held(node, "vm_gone")
    assert scene.calls() == ["restart"]
    scene.kube.delete(f"/api/v1/nodes/{node}")


def test_a_new_vm_with_the_same_instance_id_does_not_inherit_the_repair(scene):
    node = scene.node()
    scene.box.fail_arm("restart", node, hang=600)
    scene.box.break_node(node)
    scene.until(scene.calls)

    with scene.paused():
        scene.box.remove_vms(node, keep_node=True)
        scene.box.add_nodes(scene.pool, [0])
        repair = scene.repair(node)

    assert repair.outcome == "gone"
    assert scene.calls() == ["restart"]
