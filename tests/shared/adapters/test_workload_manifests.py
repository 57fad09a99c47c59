"""What the API server's JSON says about whether a pod may be moved, or run twice."""

import json
import math

import pytest

from shared.adapters.kube.manifests import decode, decode_page
from shared.adapters.kube.pod_manifests import PodManifest
from shared.adapters.kube.volume_manifests import VolumeManifest
from shared.adapters.kube.workload_manifests import ControllerManifest

UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
MARK = {"hash": "abc", "incident": "drain-1", "cluster": "c", "at": "2026-03-10T09:00:00Z"}


def read(model, metadata=None, **spec):
    manifest = {"metadata": {"name": "x", "namespace": "shop", **(metadata or {})}, "spec": spec}
    return decode(json.dumps(manifest).encode(), model).model()


@pytest.mark.parametrize(
    ("strategy", "safe"),
    [
        ({}, True),
        ({"type": "Recreate"}, False),
        *(({"rollingUpdate": {"maxSurge": surge}}, False) for surge in (0, "0%")),
        *(({"rollingUpdate": {"maxSurge": surge}}, True) for surge in (1, 10, "100%")),
    ],
)
def test_whether_a_deployment_may_have_a_pod_too_many(strategy, safe):
    assert (read(ControllerManifest, strategy=strategy).one_at_a_time is None) == safe


@pytest.mark.parametrize(
    ("modes", "shareable"),
    [
        (["ReadWriteMany"], True),
        (["ReadOnlyMany"], True),
        (["ReadWriteOnce"], False),
        (["ReadWriteOncePod"], False),
        (["ReadWriteOnce", "ReadOnlyMany"], False),
        ([], False),
    ],
)
def test_whether_a_volume_may_be_on_two_nodes(modes, shareable):
    volume = read(VolumeManifest, accessModes=modes, claimRef={"namespace": "shop", "name": "data"})
    assert (volume.claim, volume.shareable) == ("shop/data", shareable)


@pytest.mark.parametrize(
    ("tolerations", "chosen"),
    [
        ([UNREACHABLE | {"tolerationSeconds": 300}], None),
        ([UNREACHABLE | {"tolerationSeconds": 30}], 30),
        ([UNREACHABLE], math.inf),
        # Kubernetes goes by the first that matches, not by the longest.
        ([UNREACHABLE | {"tolerationSeconds": 30}, {"operator": "Exists"}], 30),
        ([UNREACHABLE | {"tolerationSeconds": 300}, UNREACHABLE], None),
        ([UNREACHABLE | {"operator": "Equal", "value": "other"}], None),
        ([{"operator": "Exists"}], math.inf),
        ([{"operator": "Exists", "effect": "NoSchedule"}], None),
    ],
)
def test_the_toleration_that_its_author_chose(tolerations, chosen):
    assert read(PodManifest, tolerations=tolerations).chosen_toleration == chosen


@pytest.mark.parametrize(
    ("key", "value", "protected"),
    [
        ("karpenter.sh/do-not-disrupt", "true", True),
        ("karpenter.sh/do-not-disrupt", "false", False),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", True),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true", False),
    ],
)
def test_the_two_ways_to_ask_not_to_be_disrupted(key, value, protected):
    assert bool(read(PodManifest, {"annotations": {key: value}}).protected_by) == protected


@pytest.mark.parametrize(
    ("workload", "believed"), [("Deployment shop/web", True), ("Deployment bank/web", False)]
)
def test_a_released_pod_speaks_only_of_its_own_namespace(workload, believed):
    mark = json.dumps(MARK | {"workload": workload})
    pod = read(
        PodManifest,
        {"labels": {"nodemend/released": "true"}, "annotations": {"nodemend/released": mark}},
    )
    assert (pod.workload, bool(pod.released)) == (workload if believed else None, believed)


def test_a_pod_that_cannot_be_decoded_is_still_listed_with_its_neighbours():
    odd = {"type": "Ready", "status": "True", "lastTransitionTime": "0000-01-01T00:00:00Z"}
    pods = [
        {"metadata": {"name": "odd"}, "status": {"conditions": [odd]}},
        {"metadata": {"name": "b"}},
    ]
    page = decode_page(json.dumps({"items": pods}).encode(), PodManifest)
    assert [pod.model().name for pod in page.items] == ["odd", "b"]
