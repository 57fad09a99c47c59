"""Picks the Nodes and their Leases out of what kubectl printed."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from cli.dumps.objects import (
    MEANINGFUL,
    check_ascii,
    check_spelling,
    decode,
    field,
    name_of,
    objects_in,
)
from cli.unusable import Unusable
from shared.adapters.kube.manifests import LeaseManifest, NodeManifest
from shared.model.kube_objects import Node
from shared.model.text import counted, listing, plain

LEASE_NAMESPACE = "kube-node-lease"
_EXPECTED = "Expected the output of `kubectl get nodes -o json` or `-o yaml`."
_STATUSES = ("True", "False", "Unknown")


def nodes_in(documents: Iterable[Any]) -> list[Node]:
    """Returns the Nodes in these documents, each with the time of its Lease."""
    manifests: dict[str, NodeManifest] = {}
    renewed: dict[str, datetime] = {}
    kinds: Counter[str] = Counter()
    for kind, item in objects_in(documents, _EXPECTED):
        kinds[kind] += 1
        if kind == "Node":
            manifest = decode(item, NodeManifest, f"Node {name_of(item) or kinds[kind]}")
            if not (name := manifest.metadata.name):
                raise Unusable(f"Node {kinds[kind]} has no metadata.name.")
            if manifests.setdefault(name, manifest) is not manifest:
                raise Unusable(f"node {plain(name)} appears twice. Give one snapshot at a time.")
        elif kind == "Lease" and field(item, "metadata", "namespace") == LEASE_NAMESPACE:
            lease = decode(item, LeaseManifest, f"Lease {name_of(item) or kinds[kind]}")
            if time := lease.spec.renew_time:
                renewed[lease.metadata.name] = max(time, renewed.get(lease.metadata.name, time))
    if kinds and not manifests:
        others = listing([counted(count, plain(kind, 40)) for kind, count in kinds.items()])
        raise Unusable(f"it holds no Node, only {others}. {_EXPECTED}")
    return [node_of(manifest, renewed.get(name)) for name, manifest in manifests.items()]


def newest_heartbeat(nodes: Iterable[Node]) -> datetime | None:
    """Returns the latest heartbeat of any node, which is about when the dump was made."""
    times = (
        time
        for node in nodes
        for time in (node.lease_renewed, *(c.last_heartbeat_time for c in node.conditions.values()))
    )
    return max(filter(None, times), default=None)


def node_of(manifest: NodeManifest, renewed: datetime | None) -> Node:
    """Returns the Node, and refuses one whose conditions have been misspelt by hand."""
    name = plain(manifest.metadata.name)
    try:
        node = manifest.model(renewed)
    except msgspec.DecodeError as error:
        raise Unusable(f"Node {name}: metadata.managedFields: {error}.") from None
    for condition in node.conditions.values():
        check_spelling(condition.type, f"Node {name} has the condition")
        if "Ready" not in node.conditions:
            check_ascii(condition.type, f"Node {name} has no Ready condition, and has")
        if condition.type in MEANINGFUL.values() and condition.status not in _STATUSES:
            found = f"{condition.type} is {condition.status[:60]!r}"
            raise Unusable(f"Node {name}: {found}; allowed: True, False or Unknown.")
    return node
