"""What `./dev bench --only failover` counts as nodemend's own time."""

import math
from dataclasses import replace

from benchmarks import audit
from benchmarks.failover.timeline import Timeline

FENCED = Timeline(hang=1, due=60, acted=62, approved=63, fenced=123, freed=127, serving=177)


def test_idle_time_is_each_wait_for_a_move_that_was_due():
    assert (FENCED.down, FENCED.idle) == (176, 2 + 1 + 4)
    assert Timeline(hang=1, due=60, acted=62, serving=72).idle == 2


def test_a_move_that_came_early_makes_up_for_no_other():
    assert replace(FENCED, due=100).idle == 1 + 4


def test_a_move_that_never_came_counts_for_ever():
    assert replace(FENCED, fenced=math.inf, freed=math.inf).idle == math.inf


def test_a_refused_eviction_or_a_dry_run_frees_no_pod():
    def eviction(second, code, query=""):
        pod = {"resource": "pods", "subresource": "eviction", "namespace": "shop", "name": "web"}
        return {
            "verb": "create",
            "objectRef": pod,
            "requestURI": f"/api/v1/namespaces/shop/pods/web/eviction{query}",
            "responseStatus": {"code": code},
            "requestReceivedTimestamp": f"1970-01-01T00:00:0{second}Z",
        }

    log = [eviction(1, 429), eviction(2, 201, "?dryRun=All"), eviction(3, 201), eviction(4, 201)]
    assert audit.removals(log) == {("shop", "web"): 3}
