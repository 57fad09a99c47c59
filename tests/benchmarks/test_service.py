"""How the comparison counts a workload's seconds without service."""

import math

from benchmarks.workloads.service import Blackout, Need, Record, Sighting

ANY_POD = Need({}, 1)


def pod(at, uid, *, ready=True, gone=False, **labels):
    return Sighting(at, uid, uid, "node", labels, ready, gone)


def seconds(sightings, *needs, blackouts=()):
    return Record(sightings, blackouts, start=10, end=100).seconds_short_of(needs)


def test_the_gap_between_two_pods_counts_and_the_time_before_the_event_does_not():
    pods = [pod(0, "old", ready=False), pod(5, "old"), pod(20, "old", ready=False), pod(27, "new")]
    assert seconds(pods, ANY_POD) == 7


def test_a_replacement_that_is_ready_first_leaves_no_gap():
    assert seconds([pod(0, "old"), pod(20, "new"), pod(20, "old", gone=True)], ANY_POD) == 0


def test_a_pod_on_a_dead_vm_does_not_serve_whatever_the_api_server_says():
    assert seconds([pod(0, "one")], ANY_POD, blackouts=[Blackout("one", 30, 42)]) == 12


def test_a_ready_pod_that_its_service_no_longer_selects_does_not_serve():
    pods = [pod(0, "old", hash="a"), pod(20, "old"), pod(25, "new", hash="a")]
    assert seconds(pods, Need({"hash": "a"}, 1)) == 5


def test_time_below_two_budgets_at_once_counts_once():
    pods = [pod(0, "one"), pod(0, "two"), pod(20, "one", ready=False), pod(24, "one")]
    assert seconds(pods, Need({}, 2), Need({}, 2)) == 4
    assert seconds(pods, ANY_POD) == seconds(pods) == 0


def test_an_outage_that_outlasts_the_cell_has_no_figure():
    assert seconds([pod(0, "one"), pod(99, "one", gone=True)], ANY_POD) == math.inf
