"""The tally by which the demo, the flows and the benchmark judge whether a workload was down."""

import pytest

from sandbox import SandboxFailure
from sandbox.kube.serving import Tally


def pod(uid, ready="True", app="web", **metadata):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return {"metadata": {"uid": uid, "labels": {"app": app}, **metadata}, "status": status}


def test_a_pod_serves_from_when_it_is_ready_until_its_deletion_begins():
    tally = Tally([pod("a"), pod("b"), pod("other", app="api")], at=0)

    tally.add({"type": "MODIFIED", "object": pod("a", deletionTimestamp="now")}, at=1)
    tally.add({"type": "ADDED", "object": pod("c", ready="False")}, at=2)
    tally.add({"type": "DELETED", "object": pod("b")}, at=3)
    tally.add({"type": "MODIFIED", "object": pod("c")}, at=7)

    assert (tally.counts("web"), tally.seconds_down("web", now=9)) == ([2, 1, 0, 1], 4)
    assert (tally.counts("api"), tally.seconds_down("api", now=9)) == ([1], 0)


def test_a_workload_that_never_served_was_down_all_along():
    assert Tally([], at=2).seconds_down("web", now=9) == 7


def test_a_history_with_a_gap_proves_nothing():
    with pytest.raises(SandboxFailure, match="missed changes"):
        Tally([pod("a")], at=0).add({"type": "ERROR", "object": {"code": 410}}, at=1)
