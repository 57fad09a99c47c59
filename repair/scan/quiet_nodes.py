"""Finds the nodes whose pods cannot be taken to serve, though they may look Ready. It is pure."""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice

from repair.failover.silence import last_heartbeat
from repair.health.monitoring_gaps import STALE
from repair.scan.assess import Facts
from shared.model.cluster_rows import Snapshot
from shared.model.copying import replace
from shared.model.node_history import NodeHistory

#: This keeps the snapshot's row small.
_MOST_NODES = 500


def with_quiet_nodes(
    snapshot: Snapshot, histories: Mapping[str, NodeHistory], facts: Facts
) -> Snapshot:
    """Adds the nodes that are not Ready, and those whose Lease is late and has not moved.

    A Lease that is late but moves is that of a node whose clock is slow.
    """
    late: dict[str, datetime] = {}
    silent: dict[str, datetime] = {}
    not_ready: dict[str, datetime] = {}
    for node in facts.nodes:
        history, beat = histories.get(node.name), node.lease_renewed
        symptoms = history.symptoms if history else {}
        if history and "not_ready" in symptoms:
            since = symptoms["not_ready"].since
            not_ready[node.name] = min(since, last_heartbeat(node, history.fault) or since)
        elif beat and (facts.now - beat > STALE or "silent" in symptoms):
            late[node.name] = beat
            if facts.before.late_leases.get(node.name) == beat or "silent" in symptoms:
                silent[node.name] = beat
    # Kubernetes marks the pods of a node that is not Ready, so those nodes matter less.
    return replace(snapshot, late_leases=_first(late), quiet=_first(silent | not_ready))


def _first(times: Mapping[str, datetime]) -> dict[str, datetime]:
    """Returns as many of the nodes as the snapshot keeps."""
    return dict(islice(times.items(), _MOST_NODES))
