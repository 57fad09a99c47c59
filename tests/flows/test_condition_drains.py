"""A condition's rule drains a node on the real control plane, and never its pool's last one."""

import json

from tests.flows.director import flow

RULES = {
    "health": {
        "conditions": {"GPUMissing": {"action": "drain", "after": "1s"}},
        "cordon": {"max_nodes": "100%", "lift_after": "2s"},
    },
}


@flow(rules=RULES)
def test_a_node_is_drained_for_its_condition_and_opened_when_that_has_cleared(scene):
    first, last = scene.nodes(2)
    scene.workloads.deployment("web", nodeSelector={"kubernetes.io/hostname": first})
    scene.box.break_node(first, condition="GPUMissing")
    assert scene.drained(first).evictions.pods == 1
    assert scene.kube.is_cordoned(first)

    scene.box.break_node(last, condition="GPUMissing")
    scene.held(last, "last_nodes")
    assert scene.is_open(last)

    explained = json.loads(scene.command("explain", "--live", "-o", "json"))["nodes"]
    actions = {each["name"]: each["action"] for each in explained}
    assert (actions[first], actions[last]) == ("drain", "hold")

    scene.box.heal(last, first)
    assert scene.drain(first).outcome == "drained"
    assert (scene.is_open(first), scene.calls()) == (True, [])
    scene.card(f"Cordon lifted: {first}", "GPUMissing")
