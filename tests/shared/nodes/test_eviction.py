import json
from copy import replace
from datetime import timedelta

import msgspec
import pytest

from shared.adapters.kube.manifests import NodeManifest
from shared.adapters.kube.pod_manifests import PodManifest
from shared.adapters.kube.volume_manifests import VolumeManifest
from shared.model.kube_objects import MARK, REMEDIATOR_TAINT, Mark, Pod
from shared.nodes import eviction_rules, marks
from shared.nodes.drain_plan import Planner
from shared.workloads.known import Workloads
from shared.workloads.storage import Loss
from tests.builders import NOW, node

FORCED_EVENTS = eviction_rules.EvictionOptions(
    why="", forced=True, deadline=NOW, min_grace=timedelta(seconds=30)
)
POD = Pod(namespace="shop", name="web-1", uid="u", workload="Deployment shop/web")


def decoded(model, **manifest):
    return msgspec.json.decode(json.dumps({"metadata": {"name": "x"}, **manifest}), type=model)


@pytest.mark.parametrize(
    ("own", "left", "floor", "given"),
    [
        (60, 600, 30, 60),
        (600, 120, 30, 120),
        (600, 10, 30, 30),
        (10, -5, 30, 10),
        (30, 25.9, 1, 25),
        (30, -5, 1, 1),
        (0, 600, 30, 1),
        (30, 0, 0.5, 1),
    ],
)
def test_grace_is_cut_to_the_time_left_but_not_below_the_floor(own, left, floor, given):
    options = replace(
        FORCED_EVENTS, deadline=NOW + timedelta(seconds=left), min_grace=timedelta(seconds=floor)
    )
    assert eviction_rules.grace(replace(POD, grace=own), options, NOW) == given


def owned_by(kind):
    return {"ownerReferences": [{"kind": kind, "name": "web", "controller": True}]}


@pytest.mark.parametrize(
    ("manifest", "hard", "optional"),
    [
        ({"metadata": owned_by("ReplicaSet")}, "evict", "evict"),
        ({"metadata": owned_by("DaemonSet")}, "stays", "stays"),
        ({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}, "stays", "stays"),
        ({"status": {"phase": "Succeeded"}}, "stays", "stays"),
        ({"status": {"phase": "Failed"}}, "stays", "stays"),
        ({}, "evict", "spared"),
        (
            {"metadata": owned_by("Job"), "spec": {"volumes": [{"name": "data", "emptyDir": {}}]}},
            "evict",
            "spared",
        ),
        ({"metadata": {"deletionTimestamp": "2026-03-10T09:00:00Z"}}, "terminating", "terminating"),
    ],
)
def test_which_pods_go(manifest, hard, optional):
    pod = decoded(PodManifest, **manifest).model()

    def fate(options):
        why = Planner(options, None, NOW).plan([pod], Workloads())[pod.uid].why
        return "stays" if pod.stays else why.code if why else "evict"

    assert (
        fate(FORCED_EVENTS),
        fate(replace(FORCED_EVENTS, forced=False, spares=frozenset(Loss))),
    ) == (hard, optional)


def mark_in(patch):
    return patch[0][MARK] and msgspec.json.decode(patch[0][MARK], type=Mark)


@pytest.mark.parametrize(
    ("before", "spec", "owned"),
    [
        (node(), {"unschedulable", "taints"}, (True, True)),
        (node(unschedulable=True), {"taints"}, (False, True)),
        (node(taints=[REMEDIATOR_TAINT]), {"unschedulable"}, (True, False)),
    ],
)
def test_the_mark_claims_only_what_we_add(before, spec, owned):
    patch = marks.cordon_patch(before, "a", taint=True)
    assert (set(patch[1]), mark_in(patch)) == (spec, Mark(("a",), *owned))


@pytest.mark.parametrize(
    ("mark", "taints", "spec"),
    [
        (Mark(("a",), True, True), [marks.OUR_TAINT], {"unschedulable": None, "taints": []}),
        (Mark(("a",), False, False), [REMEDIATOR_TAINT], {}),
        (Mark(("a",), False, True), [REMEDIATOR_TAINT], {}),  # AKS has put its own in our place
        (Mark(("a", "b"), True, True), [marks.OUR_TAINT], {}),
    ],
)
def test_only_our_own_cordon_and_taint_are_lifted(mark, taints, spec):
    assert marks.uncordon_patch(node(unschedulable=True, mark=mark, taints=taints), "a")[1] == spec


@pytest.mark.parametrize("mark", [None, Mark(("b",), True, True)])
def test_a_node_that_we_do_not_hold_is_not_patched(mark):
    assert marks.uncordon_patch(node(unschedulable=True, mark=mark), "a") is None


@pytest.mark.parametrize(
    ("text", "manager", "ours"),
    [
        ('{"holders": ["a"], "cordon": true, "taint": false}', "nodemend", True),
        ('{"holders": ["a"], "cordon": true, "taint": false}', "kubectl", False),
        ("mine now", "nodemend", False),
    ],
)
def test_a_cordon_is_ours_only_while_we_manage_the_field(text, manager, ours):
    fields = [{"manager": manager, "fieldsV1": {"f:spec": {".": {}, "f:unschedulable": {}}}}]
    metadata = {"annotations": {MARK: text}, "managedFields": fields}
    mark = decoded(NodeManifest, metadata=metadata).model().mark
    assert bool(mark and mark.cordon) == ours


@pytest.mark.parametrize(
    ("source", "key", "value", "local"),
    [
        ("local", "kubernetes.io/hostname", "apps-0", True),
        ("local", "kubernetes.io/hostname", "apps-1", False),
        ("csi", "topology.localdisk.example/node", "apps-0", True),
        ("hostPath", "zone", "1", True),
        ("csi", "zone", "1", False),
    ],
)
def test_which_volumes_are_local(source, key, value, local):
    options = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]
    spec = {source: {}, "nodeAffinity": {"required": {"nodeSelectorTerms": options}}}
    assert decoded(VolumeManifest, spec=spec).lives_on(node(labels={"zone": "1"})) == local
