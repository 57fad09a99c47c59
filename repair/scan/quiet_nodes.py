"""Finds the nodes that have gone quiet, or are about to, though they may look Ready. It is pure."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import islice

from repair.failover.failover_rules import DeadNode
from repair.failover.silence import CHECKS_LAG, GRACE, last_heartbeat
from repair.health.monitoring_gaps import STALE
from repair.scan.scan_facts import Facts
from shared.model.cluster_rows import Snapshot
from shared.model.copying import replace
from shared.model.kube_objects import Node
from shared.model.node_history import NodeHistory

#: This keeps the snapshot's row small.
_MOST_NODES = 500
#: A kubelet renews its Lease every 10 s, so one this old has missed a renewal.
_LATE = timedelta(seconds=20)
#: Nodes that one fault takes out have their last heartbeats, and their verdicts, this close.
_TOGETHER = timedelta(seconds=15)
#: A failover waits no longer than this for other nodes to be confirmed.
_MOST_PATIENCE = timedelta(seconds=30)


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
        elif beat and (facts.now - beat >= _LATE or "silent" in symptoms):
            late[node.name] = beat
            has_stopped = facts.before.late_leases.get(node.name) == beat
            if (has_stopped and facts.now - beat > STALE) or "silent" in symptoms:
                silent[node.name] = beat
    # Kubernetes marks the pods of a node that is not Ready, so those nodes matter less.
    return replace(snapshot, late_leases=_first(late), quiet=_first(silent | not_ready))


def unconfirmed(facts: Facts) -> dict[str, datetime]:
    """Returns the nodes whose Lease has just stopped, or whose fault has had too few checks."""
    found = {}
    for node in facts.nodes:
        history = facts.histories.get(node.name)
        fault = history.fault if history else None
        if fault and fault.kind == "not_ready":
            if not fault.confirmed:
                found[node.name] = last_heartbeat(node, fault) or fault.since
        elif beat := stopped_lease(node, facts):
            found[node.name] = beat
    return found


def stopped_lease(node: Node, facts: Facts) -> datetime | None:
    """Returns the last heartbeat of a Ready node that Kubernetes is about to call Unknown."""
    beat = node.lease_renewed
    if not (beat and _LATE <= facts.now - beat <= GRACE + CHECKS_LAG + _TOGETHER and node.ready):
        return None
    return beat if facts.before.late_leases.get(node.name, beat) == beat else None


def is_beside_unconfirmed(since: datetime, facts: Facts) -> bool:
    """Says whether a node that is not confirmed yet began to fail at about this time."""
    return any(abs(other - since) <= _TOGETHER for other in facts.unconfirmed.values())


def waits_for_neighbours(dead: DeadNode, facts: Facts) -> bool:
    """Says whether a dead node's failover waits for nodes that went quiet together with it.

    The first node of a network fault would otherwise pass for a lone failure.
    """
    return facts.now < dead.due + _MOST_PATIENCE and is_beside_unconfirmed(dead.since, facts)


def _first(times: Mapping[str, datetime]) -> dict[str, datetime]:
    """Returns as many of the nodes as the snapshot keeps."""
    return dict(islice(times.items(), _MOST_NODES))
