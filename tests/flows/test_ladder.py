"""A broken node is taken up the ladder, one step at a time, as far as it needs."""

import pytest

from sandbox import Pace
from shared.model.repair_rows import HANDOVERS
from tests.flows.director import PROMPT, flow
from tests.flows.scene import said

pytestmark = flow(rules=PROMPT)


def test_a_restart_cures_a_node_and_kubectl_describe_tells_each_step(scene):
    node = scene.node()
    scene.box.break_node(node, fixed_by="restart")

    repair = scene.repair(node)

    assert (repair.outcome, repair.cured_by) == ("recovered", "restart")
    assert scene.calls() == ["restart"]
    assert scene.kube.is_ready(node)
    callers = {r["caller"] for r in scene.box.arm_requests() if r["node"] == node}
    assert callers == {"nodemend-remediator"}
    scene.until(lambda: "RepairRecovered" in [e["reason"] for e in scene.kube.events(node)])
    events = scene.box.kubectl("describe", "node", node).partition("\nEvents:")[2]
    for reason in ("RepairStarted", "RestartStarted", "RestartEnded", "RepairRecovered"):
        assert reason in events


def test_a_reimaged_node_is_followed_to_its_new_uid(scene):
    node = scene.node()
    uid = scene.kube.node(node)["metadata"]["uid"]
    scene.box.break_node(node, fixed_by="reimage")

    repair = scene.repair(node)

    assert (repair.outcome, repair.cured_by) == ("recovered", "reimage")
    assert scene.calls() == ["restart", "reimage"]
    assert scene.kube.node(node)["metadata"]["uid"] != uid
    assert "RestartStarted" in scene.box.kubectl("describe", "node", node)


@pytest.mark.parametrize("plain_vms", [False, True], ids=["scale set", "plain VM"])
def test_a_redeploy_cures_a_node_and_its_own_events_start_no_drain(scene, plain_vms):
    node = scene.node(plain_vms=plain_vms)
    scene.box.break_node(node, fixed_by="redeploy")

    repair = scene.repair(node)

    assert (repair.outcome, repair.cured_by) == ("recovered", "redeploy")
    assert scene.calls() == ["restart", "reimage", "redeploy"]
    scene.until(lambda: [e for e in scene.vm_events(node) if e.type == "Redeploy" and e.ending])
    assert scene.incidents("drain") == []
    assert scene.writes("nodes") == []


def test_a_windows_node_is_never_redeployed_and_stays_with_a_person(scene):
    node = scene.node(os="Windows")
    scene.box.break_node(node, fixed_by="redeploy")

    repair = scene.repair(node)

    assert repair.outcome == "handed_over"
    scene.card(f"Node needs a person: {node}", "1. restart", "2. reimage", "Windows")
    scene.held(node, "handed_over")
    assert scene.calls() == ["restart", "reimage"]

    scene.box.heal(node)
    scene.until(lambda: scene.row(HANDOVERS, repair.key) is None)


@flow(rules={"repair": {"ladder": ["reimage"]}})
def test_a_step_that_keeps_failing_gets_three_attempts_and_its_error_reaches_a_person(scene):
    node = scene.node()
    scene.box.fail_arm("reimage", node, times=10, poll_error="VMExtensionProvisioningError")
    scene.box.break_node(node, fixed_by="reimage")

    repair = scene.repair(node)

    assert repair.outcome == "handed_over"
    assert scene.calls() == ["reimage"] * 3
    assert "VMExtensionProvisioningError" in said(repair, "ReimageFailed")
    scene.card(f"Node needs a person: {node}", "VMExtensionProvisioningError")


def test_a_node_with_the_autoscalers_taint_is_left_alone_with_the_reason(scene):
    node = scene.node()
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    scene.kube.patch_node(node, {"spec": {"taints": [taint]}})
    scene.box.break_node(node)

    verdict = scene.held(node, "exempt_taint")

    scene.until(lambda: verdict.message in [e["message"] for e in scene.kube.events(node)])
    scene.scans()
    assert scene.actions() == []


def test_an_operators_cordon_outlives_the_node_that_a_reimage_replaces(scene):
    node = scene.node()
    scene.box.kubectl("cordon", node)
    old = scene.kube.node(node)["metadata"]["uid"]
    scene.box.break_node(node, fixed_by="reimage")

    assert scene.repair(node).cured_by == "reimage"

    new = scene.kube.node(node)
    assert (new["metadata"]["uid"] != old, new["spec"].get("unschedulable")) == (True, True)


@flow(rules={"repair": {"approve_own_events": True}})
def test_the_event_that_holds_our_restart_of_a_hung_node_is_approved(scene):
    node = scene.node(pace=Pace(restart_hold=900))

    scene.box.break_node(node, kind="hung")

    assert scene.repair(node).outcome == "recovered"
    calls = {(call["operation"], call["status"]) for call in scene.box.arm_calls(node)}
    assert calls == {("restart", 202), ("approve", 200)}
