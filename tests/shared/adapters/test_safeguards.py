"""Cordons on a real API server whose admission control refuses a node's labels and taints.

A ValidatingAdmissionPolicy stands in for AKS's deployment safeguards, with their message. The real
ones are a Gatekeeper webhook.
"""

from contextlib import contextmanager

import pytest

from sandbox.kube.control_plane import APP_USER
from sandbox.kube.paths import item
from shared.adapters.kube.http import Api, Refusal
from shared.model.errors import Denied
from shared.model.kube_objects import MARK, NO_LOAD_BALANCERS, REMEDIATOR_TAINT
from shared.nodes import cordon, marks

pytestmark = pytest.mark.sandbox

MESSAGE = "Tainting or labelling individual nodes is not recommended."
ANY_TAINT = {"key": "probe", "effect": "NoSchedule"}
UNCHANGED = {
    "label": "object.metadata.labels == oldObject.metadata.labels",
    "taint": "object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([])",
    "cordon": "object.spec.?unschedulable == oldObject.spec.?unschedulable",
}


@contextmanager
def admission(box, resource, name, expression, is_enforced):
    """Denies the app's writes to the named object unless the expression holds."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": [resource]}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
            "matchConditions": [
                {"name": "app", "expression": f"request.userInfo.username == '{APP_USER}'"}
            ],
            "validations": [{"expression": expression, "message": MESSAGE, "reason": "Forbidden"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    group = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    manifests = [group | {"kind": kind, "spec": spec} for kind, spec in specs.items()]
    for manifest in manifests:
        box.kube.create(manifest)
    box.wait_for(is_enforced)
    yield
    for manifest in manifests:
        box.kube.delete(item(manifest))
    box.wait_for(lambda: not is_enforced())


@pytest.fixture
def kube(services, cluster):
    return services.kube(cluster)


@pytest.fixture
def node(add_nodes):
    return add_nodes(pods=1)[0]


def safeguards(box, kube, node, refused):
    def is_enforced():
        flipped = {"unschedulable": not box.kube.is_cordoned(node), "taints": [ANY_TAINT]}
        probe = {"metadata": {"labels": {"probe": ""}}, "spec": flipped}
        answer = kube.http.attempt(Api.patch_node, node, probe, dry_run="All")
        return isinstance(answer, Refusal)

    return admission(box, "nodes", node, " && ".join(map(UNCHANGED.get, refused)), is_enforced)


def traces(box, name):
    """Returns what is really on the node."""
    node = box.kube.node(name)
    found = {
        "cordon": node["spec"].get("unschedulable"),
        "taint": any(each["key"] == REMEDIATOR_TAINT for each in node["spec"].get("taints", ())),
        "label": NO_LOAD_BALANCERS in node["metadata"]["labels"],
        "mark": MARK in node["metadata"].get("annotations", {}),
    }
    return {trace for trace in found if found[trace]}


def cordon_in_full(kube, node):
    return cordon.cordon(kube, kube.node(node), "drain-1", taint=True, label=True)


@pytest.mark.parametrize("refused", [("taint", "label"), ("label",)], ids="+".join)
def test_a_node_is_cordoned_and_uncordoned_without_what_is_refused(box, kube, node, refused):
    with safeguards(box, kube, node, refused):
        note = marks.left_out_note(cordon_in_full(kube, node))
        assert traces(box, node) == {"cordon", "taint", "label", "mark"} - set(refused)
        assert note.startswith(f"Left out {marks.in_words(refused)}. AKS's deployment safeguards")
        assert note.endswith(MESSAGE)

        cordon.uncordon(kube, kube.node(node), "drain-1")
        assert traces(box, node) == set()


def test_safeguards_that_come_later_keep_the_taint_and_label_on_but_not_the_cordon(box, kube, node):
    cordon_in_full(kube, node)
    with safeguards(box, kube, node, ("taint", "label")):
        for _ in range(2):
            with pytest.raises(Denied, match=r"not remove the taint .* and the label .* AKS's"):
                cordon.uncordon(kube, kube.node(node), "drain-1")
            assert traces(box, node) == {"taint", "label", "mark"}

    cordon.uncordon(kube, kube.node(node), "drain-1")
    assert traces(box, node) == set()


def test_a_denied_cordon_is_not_taken_for_a_missing_role(box, kube, node):
    with safeguards(box, kube, node, ("cordon",)), pytest.raises(Denied) as denial:
        cordon_in_full(kube, node)
    assert ("azd" in str(denial.value), traces(box, node)) == (False, set())


def test_a_denied_eviction_is_told_in_the_policys_own_words(box, kube, node):
    (pod,) = kube.pods(node)

    def is_enforced():
        return kube.would_evict([pod], 60)[0].outcome != "accepted"

    with admission(box, "pods/eviction", pod.name, "false", is_enforced):
        (answer,) = kube.evict([(pod, 1)], 60)

    assert (answer.outcome, kube.pods(node)) == ("denied", [pod])
    assert answer.detail.startswith("ValidatingAdmissionPolicy")
    assert answer.detail.endswith(MESSAGE)
