"""Watches a node that has gone quiet for any sign of life. It is pure.

A kubelet stamps what it writes with its own clock, which may be wrong. So its stamps are compared
only with each other, and the times come from the control plane's clock and from ours.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from repair.health.monitoring_gaps import STALE
from shared.model.copying import replace
from shared.model.ids import digest
from shared.model.kube_objects import Node, Pod
from shared.model.node_history import Fault, NodeHistory
from shared.model.signs_of_life import SignsOfLife, Silence

#: The time from a node's last heartbeat until Kubernetes says that it is Unknown.
GRACE = timedelta(seconds=50)
#: It checks every 5 s, and so can be that late both to see a heartbeat and to miss the next.
CHECKS_LAG = timedelta(seconds=10)


def last_heartbeat(node: Node, fault: Fault | None) -> datetime | None:
    """Returns the time at which the node went quiet, or None if it still reports.

    A node that reports, even that it is not Ready, can stop its own pods.
    """
    ready, beat = node.conditions.get("Ready"), node.lease_renewed
    if not (fault and ready and beat):
        return None
    if ready.status == "Unknown" and (given_up := ready.last_transition_time):
        # The control plane wrote that time. The Lease's own is used only where it agrees.
        usual, second = given_up - GRACE, timedelta(seconds=1)
        return beat if usual - CHECKS_LAG - second <= beat <= given_up + second else usual
    return min(beat, fault.since) if fault.kind == "silent" else None


def needs_watching(node: Node, history: NodeHistory, now: datetime) -> bool:
    """Says whether the node is quiet, and its pods are to be read in this scan.

    A deallocated node soon has none, and then costs a scan no more reads.
    """
    known = history.silence
    is_settled = (
        known and (known.emptied or is_resting(known, now)) and is_unbroken(known, node, ())
    )
    return last_heartbeat(node, history.fault) is not None and not is_settled


def is_resting(silence: Silence | None, now: datetime) -> bool:
    """Says whether a dead node's pods are left unread for now."""
    return bool(silence and silence.rests_until and now < silence.rests_until)


def signs_of_life(node: Node, pods: Iterable[Pod]) -> SignsOfLife:
    """Returns the last Lease, Node status and pod statuses that the node's kubelet wrote.

    A kubelet writes them separately, so any one of them may arrive without the others.
    """
    ready, written = node.conditions.get("Ready"), set()
    for pod in pods:
        if pod.containers:
            written.add(f"{pod.uid} runs {pod.containers}")
        if pod.ready:  # Kubernetes itself only ever makes a pod unready
            written.add(f"{pod.uid} is Ready since {pod.ready_since}")
    return SignsOfLife(
        node_uid=node.uid,
        boot_id=node.boot_id,
        lease=node.lease_renewed,
        status=ready.last_heartbeat_time if ready else None,
        pods=tuple(sorted(digest(each, 8) for each in written)),
    )


def is_unbroken(silence: Silence, node: Node, pods: Iterable[Pod]) -> bool:
    """Says whether the kubelet has written nothing new. Pods can be deleted without its help."""
    then, now = silence.signs, signs_of_life(node, pods)
    return replace(now, pods=then.pods) == then and set(now.pods) <= set(then.pods)


def watched(
    before: Silence | None, node: Node, pods: Sequence[Pod], quiet_since: datetime, now: datetime
) -> Silence:
    """Brings the record of a node's silence up to date. Any sign of life starts it afresh."""
    if before and is_unbroken(before, node, pods):
        return replace(before, confirmed=True)
    heard = now if before else min(quiet_since, now)
    return Silence(signs=signs_of_life(node, pods), seen=now, heard=heard)


def others_are_heard(nodes: Iterable[Node], but: Node, now: datetime) -> bool:
    """Says whether heartbeats get through. If they do not, one node's silence means nothing.

    It goes by most of the nodes that Kubernetes takes to be up, so one wrong clock cannot sway it.
    """
    fresh = [
        abs(now - node.lease_renewed) <= STALE
        for node in nodes
        if node.name != but.name and node.lease_renewed and node.status("Ready") != "Unknown"
    ]
    return sum(fresh) > len(fresh) / 2
