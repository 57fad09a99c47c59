"""Decides when a scan must come back before its timer does, so that no failover starts late.

It is pure. A cluster in which no node has gone quiet, or failover is off, gets no further scan.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from repair.failover.silence import CHECKS_LAG, GRACE
from repair.scan import quiet_nodes
from repair.scan.assess import Assessment
from repair.scan.scan_facts import Facts
from shared.model.kube_objects import Node
from shared.model.node_history import NodeHistory

#: The least time between two scans that look for the same thing.
_SOON = timedelta(seconds=2)
#: For this long after a failover fell due, scans come this often if it could not begin.
_EAGER_FOR, _EAGER_EVERY = timedelta(minutes=1), timedelta(seconds=5)


def next_scan(facts: Facts, found: Assessment) -> datetime | None:
    """Returns the first time at which another scan could let a failover begin, if there is one."""
    if not (facts.unconfirmed or any(history.silence for history in found.histories.values())):
        return None
    nodes = (node for node in facts.nodes if facts.rules(node.pool).workloads.failover)
    return min((at for node in nodes for at in _times_for(node, facts, found)), default=None)


def _times_for(node: Node, facts: Facts, found: Assessment) -> Iterator[datetime]:
    """Yields the time at which this node calls for a scan, if it does."""
    now, history = facts.now, found.histories.get(node.name)
    if beat := quiet_nodes.stopped_lease(node, facts):
        if not facts.is_exempt(node):
            yield max(beat + GRACE + CHECKS_LAG / 2, now + _SOON)
    elif dead := facts.dead.get(node.name):
        is_held = dead.replaceable(now) and node.name not in found.may_fail_over
        if now < dead.due and dead.to_remove:
            yield dead.due
        elif is_held and now < dead.due + _EAGER_FOR:
            yield now + _EAGER_EVERY  # Azure's report on its host may be about to come
    elif history and history.silence and _is_one_check_short(node, history, facts):
        after = facts.rules(node.pool).workloads.failover_after
        assert history.fault
        if now < history.fault.since + after + _EAGER_FOR:
            yield max(history.silence.heard + after, now + _SOON)


def _is_one_check_short(node: Node, history: NodeHistory, facts: Facts) -> bool:
    """Says whether the next scan could find the quiet node dead, and with pods to free."""
    quiet, checks = history.silence, facts.rules(node.pool).health.checks
    if not (quiet and history.fault) or quiet.emptied or quiet.rests_until or facts.is_exempt(node):
        return False
    return any(symptom.checks + 1 >= checks for symptom in history.symptoms.values())
