"""Lists, patches, evictions and the watch, mostly against a real API server."""

import json
from copy import replace
from unittest import mock

import pytest

from drain.controller import controller
from drain.intake.conditions import ConditionReader
from shared.adapters.kube import pagination
from shared.adapters.kube.http import Api
from shared.model.cluster_rows import BOOKMARK, Bookmark
from shared.model.errors import Conflict
from shared.model.scheduled_events import VM_EVENTS
from tests.shared.adapters.server import Answer

pytestmark = pytest.mark.sandbox
EXPIRED = {"kind": "Status", "code": 410, "message": "too old resource version: 1 (800)"}


@pytest.fixture
def kube(services, cluster):
    return services.kube(cluster)


@pytest.fixture
def queries(kube):
    """Gives the query of each request of one kind since the last time."""
    with mock.patch.object(kube.http, "send", wraps=kube.http.send) as send:

        def since(request):
            found = [c.kwargs for c in send.call_args_list if c.args[0] is request]
            send.reset_mock()
            return found

        yield since


@pytest.fixture
def watch(services, cluster):
    """Holds the watch for a moment. A Freeze is only recorded, so it needs no Durable client."""

    def hold():
        ConditionReader(controller(services, None, cluster)).watch(seconds=1.4)
        return services.begin(cluster).get(BOOKMARK).version

    return hold


def set_bookmark(services, cluster, version):
    tx = services.begin(cluster)
    tx.get(BOOKMARK)
    tx.put(BOOKMARK, "", Bookmark(version))
    tx.commit()


def recorded(services, cluster, node):
    known = services.begin(cluster).get(VM_EVENTS, services.kube(cluster).node(node).machine.key)
    return [event.type for event in known.events] if known else []


def test_nodes_are_listed_in_pages_each_with_its_lease(kube, add_nodes, queries, monkeypatch):
    monkeypatch.setattr(pagination, "PAGE", 2)
    names = add_nodes(5)

    nodes = kube.nodes(leases=True)

    assert [node.name for node in nodes] == sorted(names)
    assert all(node.lease_renewed and node.machine and node.ready for node in nodes)
    assert [query["limit"] for query in queries(Api.list_node)] == [2, 2, 2]


def test_a_nodes_pods_are_paged_and_chosen_by_the_server(
    box, kube, add_nodes, queries, monkeypatch
):
    monkeypatch.setattr(pagination, "PAGE", 2)
    node, other = add_nodes(2)
    own = box.add_pods(node, 5)
    box.add_pods(other, 5)

    assert [pod.name for pod in kube.pods(node)] == sorted(own)

    assert len(queries(Api.list_pod_for_all_namespaces)) == 3


def test_a_list_gives_its_connection_back(kube, add_nodes):
    add_nodes()
    for _ in range(3):
        kube.nodes()
    pools = kube.http.connect().api_client.rest_client.pool_manager
    assert [pools.pools[key].num_connections for key in pools.pools.keys()] == [1]  # noqa: SIM118


def test_a_patch_of_a_node_that_has_changed_since_it_was_read_is_refused(box, kube, add_nodes):
    (name,) = add_nodes()
    stale = kube.node(name)
    box.kube.patch_node(name, {"metadata": {"labels": {"changed": "yes"}}})

    with pytest.raises(Conflict):
        kube.patch_node(stale, {}, {"unschedulable": True})

    assert not box.kube.is_cordoned(name)


def test_an_eviction_spares_a_new_pod_of_the_same_name(box, kube, add_nodes):
    (node,) = add_nodes(pods=1)
    (pod,) = kube.pods(node)
    predecessor = replace(pod, uid="00000000-0000-4000-8000-000000000000")

    (answer,) = kube.evict([(predecessor, 30)], 60)

    assert answer.outcome == "gone"
    assert kube.pods(node) == [pod]


def without_version_checks(asked):
    """A watch first asks for one node, to see that its bookmark is not from another etcd."""
    return [query for query in asked if str(query.get("limit")) != "1"]


def test_the_watch_resumes_from_its_bookmark_and_misses_nothing_in_between(
    box, services, cluster, add_nodes, watch, queries
):
    (node,) = add_nodes()
    set_bookmark(services, cluster, "")
    bookmark = box.wait_for(watch, timeout=120)
    queries(Api.list_node)
    box.event(node, "Freeze", 600, via="condition")
    box.cancel_event(node)  # so a list would show nothing of it

    box.wait_for(lambda: watch() and recorded(services, cluster, node), timeout=120)

    asked = without_version_checks(queries(Api.list_node))
    assert asked[0]["resource_version"] == bookmark
    assert all("watch" in query for query in asked)
    assert recorded(services, cluster, node) == ["Freeze"]


@pytest.mark.parametrize(
    "refusal",
    [Answer(410, EXPIRED), Answer(200, json.dumps({"type": "ERROR", "object": EXPIRED}) + "\n")],
    ids=["as the answer", "in the stream"],
)
def test_the_watch_lists_again_when_its_bookmark_is_too_old(
    box, services, cluster, add_nodes, watch, serve, refusal
):
    """A young API server has forgotten nothing, so another one says 410 in its place."""
    (node,) = add_nodes()
    box.event(node, "Freeze", 600, via="condition")
    listing = {"metadata": {"resourceVersion": "900"}, "items": [box.kube.node(node)]}

    def answer(request):
        if "watch" not in request.query:
            return Answer(200, listing)
        if request.query["resourceVersion"] == "1":
            return refusal
        server.closing.wait(int(request.query["timeoutSeconds"]))
        return Answer(200, "")

    server = serve(answer)
    set_bookmark(services, cluster, "1")

    with mock.patch.object(services, "kube", return_value=server.kube()):
        box.wait_for(lambda: watch() == "900", timeout=120)

    asked = without_version_checks(request.query for request in server.requests)
    versions = [query.get("resourceVersion") for query in asked]
    assert versions[:2] == ["1", None]
    assert set(versions[2:]) <= {"900"}
    assert recorded(services, cluster, node) == ["Freeze"]


def test_several_nodes_are_read_in_one_call_whatever_else_is_asked_for(box, kube, add_nodes):
    first, second, _ = add_nodes(3)
    asked = [first, "no-such-node", "a name), x in (y", "x" * 200, second]

    box.wait_for(lambda: len(kube.nodes_named(asked)) == 2)

    assert {name: node.uid for name, node in kube.nodes_named(asked).items()} == {
        name: kube.node(name).uid for name in (first, second)
    }
    assert kube.nodes_named(["not valid", "nor this"]) == {}
