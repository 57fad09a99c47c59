"""A new instance gets ready for its first notice."""

import pytest

from shared.warmup import warm_up

pytestmark = pytest.mark.sandbox


def test_a_warm_instance_reaches_its_cluster_without_asking_arm(box, services, cluster, add_nodes):
    (node,) = add_nodes()
    warm_up(services)
    asked = len(box.arm_requests())

    assert services.cluster(cluster, cached=True).owns(services.kube(cluster).node(node).machine)
    assert len(box.arm_requests()) == asked


def test_a_failure_while_warming_does_not_outlast_it(box, services, cluster, add_nodes):
    (node,) = add_nodes()
    box.fail_arm("credentials", status=500)
    warm_up(services)

    assert box.arm_requests()[-1]["status"] == 500
    assert services.kube(cluster).node(node).ready
