"""A large cluster's Nodes are kept, and what is kept is always what a list would give."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from shared.adapters.kube import nodes
from shared.model.errors import Unavailable
from shared.model.ids import MachineId
from tests.shared.adapters.server import Answer

GROUP = "/subscriptions/00000000-0000-4000-8000-000000000000/resourceGroups/g"
VMS = f"{GROUP}/providers/Microsoft.Compute/virtualMachines"


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(nodes, "KEEP_FROM", 2)
    nodes.KnownNodes._kept.clear()


def node(name, version):
    spec = {"providerID": f"azure://{VMS}/vm-{name}"}
    return {"metadata": {"name": name, "resourceVersion": str(version)}, "spec": spec}


class Cluster:
    """Nodes a and b at version 10, until a test says otherwise."""

    def __init__(self, serve):
        self.version, self.nodes, self.changes = 10, {"a": 1, "b": 2}, []
        self.server = serve(self._answer)
        self.kube = self.server.kube()

    def _answer(self, request):
        if "watch" in request.query:
            lines = (json.dumps({"type": kind, "object": item}) for kind, item in self.changes)
            return Answer(body="".join(f"{line}\n" for line in lines))
        items = [node(*each) for each in self.nodes.items()][: int(request.query["limit"])]
        rest = len(self.nodes) - len(items)
        metadata = {"resourceVersion": str(self.version), "remainingItemCount": rest}
        return Answer(body={"metadata": metadata, "items": items})

    def read(self):
        return {each.name: int(each.version) for each in self.kube.nodes()}

    @property
    def listings(self):
        return sum(request.query.get("limit", "1") != "1" for request in self.server.requests)


def test_only_the_changes_up_to_the_present_version_are_read(serve):
    cluster = Cluster(serve)
    cluster.read()
    cluster.version, cluster.nodes = 20, {"a": 11, "c": 13}
    cluster.changes = [
        ("MODIFIED", node("a", 11)),
        ("DELETED", node("b", 12)),
        ("ADDED", node("c", 13)),
        ("ADDED", node("later", 21)),
    ]

    assert (cluster.read(), cluster.listings) == (cluster.nodes, 1)


@pytest.mark.parametrize(
    ("version", "changes"),
    [
        pytest.param(20, [], id="a silent watch"),
        pytest.param(20, [("MODIFIED", node("a", 11))], id="a watch that stops short"),
        pytest.param(20, [("ERROR", {"code": 410})], id="a version that is too old"),
        pytest.param(5, [], id="a cluster made anew"),
        pytest.param(20, [("DELETED", node("a", 11)), ("BOOKMARK", node("", 20))], id="a miscount"),
    ],
)
def test_what_was_kept_is_not_trusted_after(serve, version, changes):
    cluster = Cluster(serve)
    cluster.read()
    cluster.version, cluster.nodes, cluster.changes = version, {"a": 3, "b": 4}, changes

    assert (cluster.read(), cluster.listings) == (cluster.nodes, 2)


def test_an_instance_keeps_only_so_many(serve, monkeypatch):
    monkeypatch.setattr(nodes, "MOST_KEPT", 3)
    clusters = Cluster(serve), Cluster(serve)
    for cluster in clusters * 3:
        cluster.read()

    assert [cluster.listings for cluster in clusters] == [1, 3]


def test_many_vms_are_looked_for_in_one_listing(serve, monkeypatch):
    monkeypatch.setattr(nodes, "_NAMES_FOR", 600)
    cluster = Cluster(serve)
    machines = [MachineId.parse(f"{VMS}/vm-{name}") for name in ("b", *range(99))]

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(cluster.kube.name_of, machines)) == ["b", *[None] * 99]

    assert len(cluster.server.requests) == 1


@pytest.mark.parametrize(
    ("now", "changes", "listings"),
    [
        pytest.param("ab", [], 1, id="a quiet cluster"),
        pytest.param("abc", [("ADDED", node("c", 11))], 1, id="a Node that the watch shows"),
        pytest.param("abc", [], 2, id="a Node that it does not show"),
        pytest.param("ac", [("ERROR", {"code": 410})], 2, id="a version that is too old"),
    ],
)
def test_a_vm_is_looked_for_again_in_what_changed(serve, now, changes, listings):
    cluster = Cluster(serve)
    cluster.read()
    cluster.version, cluster.nodes, cluster.changes = 20, dict.fromkeys(now, 11), changes

    found = cluster.kube.name_of(MachineId.parse(f"{VMS}/vm-c"))

    assert (found, cluster.listings) == ("c" if "c" in now else None, listings)


def test_a_scan_does_not_take_the_silence_that_a_look_for_a_vm_took(serve):
    cluster = Cluster(serve)
    cluster.read()
    cluster.version, cluster.nodes = 20, {"a": 11, "b": 12}
    cluster.kube.name_of(MachineId.parse(f"{VMS}/vm-c"))

    assert cluster.read() == cluster.nodes


def test_a_listing_that_fails_does_not_say_that_a_vm_has_no_node(serve):
    with pytest.raises(Unavailable):
        serve(lambda _: Answer(500)).kube().name_of(MachineId.parse(f"{VMS}/vm-a"))


@pytest.mark.sandbox
def test_a_real_api_servers_changes_add_up_to_its_list(box, services, cluster, add_nodes):
    kube, names = services.kube(cluster), add_nodes(3, lease_seconds=None)
    kube.nodes()
    box.kube.patch_node(names[0], {"spec": {"unschedulable": True}})
    box.remove_vms(names[1])
    add_nodes(1, lease_seconds=None)
    box.wait_for(lambda: kube.node(names[1]) is None)

    def without_a_listing():
        with mock.patch.object(nodes, "list_nodes", wraps=nodes.list_nodes) as listing:
            found = kube.nodes()
        return not listing.called and found == kube.nodes_and_version()[0]

    box.wait_for(without_a_listing, timeout=60)
