"""We lift our own cordon and taint, and never anybody else's."""

import json

from sandbox.kube.admin import KubeError
from shared.model.kube_objects import REMEDIATOR_TAINT
from tests.flows.director import flow
from tests.flows.notices import later, notice
from tests.flows.scene import AMPLE, said

OURS = {"key": REMEDIATOR_TAINT, "value": "nodemend", "effect": "NoSchedule"}
THEIRS = {"key": REMEDIATOR_TAINT, "effect": "NoSchedule"}


def taints(scene, node):
    return [taint for taint in scene.kube.taints(node) if taint["key"] == REMEDIATOR_TAINT]


def set_cordon(scene, node, on):
    scene.kube.patch_node(node, {"spec": {"unschedulable": on or None}})


def drain(scene, node):
    """Returns the call that ends the event and gives the closed drain."""
    scene.workloads.pods(node)
    scheduled = notice(scene.machines[node], "Redeploy")
    scene.box.deliver(scheduled)
    scene.drained(node)
    assert scene.kube.is_cordoned(node)

    def end():
        scene.box.deliver(later(scheduled, "Completed"))
        return scene.drain(node)

    return end


def test_a_spot_node_is_tainted_for_as_long_as_it_is_cordoned(scene):
    node = scene.node(spot=True)

    end = drain(scene, node)
    assert taints(scene, node) == [OURS]

    end()
    assert scene.is_open(node)
    keys = {taint["key"] for taint in scene.kube.taints(node)}
    assert keys - {"node.kubernetes.io/unschedulable"} == {"kubernetes.azure.com/scalesetpriority"}


@flow(rules={"drain": {"spot_taint": False}})
def test_the_policy_can_switch_the_spot_taint_off(scene):
    node = scene.node(spot=True)

    drain(scene, node)

    assert taints(scene, node) == []


def test_a_taint_that_was_already_there_is_neither_doubled_nor_removed(scene):
    node = scene.node(spot=True)
    scene.kube.patch_node(node, {"spec": {"taints": [*scene.kube.taints(node), THEIRS]}})

    end = drain(scene, node)
    assert taints(scene, node) == [THEIRS]

    end()
    assert taints(scene, node) == [THEIRS]
    assert scene.is_open(node)


def test_a_taint_that_the_server_refuses_does_not_keep_the_cordon_off(scene):
    node = scene.node(spot=True)
    name = f"no-taint-{scene.pool}"
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["nodes"],
        "resourceNames": [node],
    }
    untainted = f"!object.spec.taints.exists(t, t.key == '{REMEDIATOR_TAINT}')"
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": untainted, "reason": "Forbidden"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    group = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    for path, spec in ((f"{group}ies", policy), (f"{group}ybindings", binding)):
        scene.kube.request("POST", path, {"metadata": {"name": name}, "spec": spec})

    def is_refused():
        try:
            scene.kube.patch(f"/api/v1/nodes/{node}?dryRun=All", {"spec": {"taints": [THEIRS]}})
        except KubeError as error:
            return error.status == 403

    scene.until(is_refused)

    drain(scene, node)

    assert taints(scene, node) == []
    assert json.loads(scene.mark(node))["taint"] is False
    assert 403 in [entry["responseStatus"]["code"] for entry in scene.writes("nodes")]


def test_an_operators_earlier_cordon_outlasts_the_drain(scene):
    node = scene.node()
    scene.box.kubectl("cordon", node)

    ended = drain(scene, node)()

    assert "not ours" in said(ended, "NodeLeftCordoned")
    assert scene.kube.is_cordoned(node)
    assert scene.mark(node) is None


def test_an_operator_who_lifts_our_cordon_and_sets_their_own_keeps_it(scene):
    node = scene.node()
    end = drain(scene, node)

    set_cordon(scene, node, False)
    set_cordon(scene, node, True)

    end()
    assert scene.kube.is_cordoned(node)
    assert scene.mark(node) is None


def test_an_operators_uncordon_ends_the_drain_for_that_event(scene):
    node = scene.node(spot=True)
    pod, budget = scene.workloads.guarded_pod(node)
    scheduled = notice(scene.machines[node], "Redeploy")
    scene.box.deliver(scheduled)
    scene.blocked(node)

    scene.box.kubectl("uncordon", node)

    assert "Somebody uncordoned" in said(scene.drain(node), "DrainCancelled")
    scene.kube.delete(budget)
    assert scene.box.deliver([scheduled, later(scheduled, "Started")]) == 202
    scene.scans()
    assert scene.is_open(node)
    assert taints(scene, node) == []
    assert scene.workloads.running(node) == [pod]


@flow(rules={"drain": {"lead_time": f"{AMPLE - 3}s"}}, turn="remediator")
def test_a_node_that_aks_has_cordoned_for_the_same_event_is_drained_all_the_same(scene):
    node = scene.node(spot=True)
    scene.workloads.pods(node, 2)
    scene.box.aks_remediator(nodes=[node])

    scene.box.event(node, "Preempt", AMPLE)

    scene.drained(node)
    scene.until(lambda: taints(scene, node) == [THEIRS])
    assert scene.workloads.running(node) == []

    scene.box.cancel_event(node)
    scene.drain(node)
    scene.until(lambda: scene.is_open(node) and not taints(scene, node))
    scene.box.aks_remediator(False)
