"""Finds monitoring gaps, and leaves them out of every wait. It is pure.

A time in which a node could not be seen, or could not report, is no evidence against it.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from shared.model.cluster_rows import NO_SCAN, MonitoringGap, Snapshot
from shared.model.copying import replace
from shared.model.kube_objects import Node
from shared.model.node_history import Fault
from shared.policy.schema import MINUTE, Health, Policy, Rules

#: A kubelet renews its Lease every 10 s, and the Lease lasts this long.
STALE = timedelta(seconds=40)
_KEPT_FOR = timedelta(days=1)
_MOST = 30


def longest_gap(policy: Policy) -> timedelta:
    """Returns the longest time between two scans that is no gap. One scan may be late or lost."""
    return max(2.5 * policy.app.scan_every, MINUTE)


def since_last_scan(last: Snapshot, policy: Policy, now: datetime) -> MonitoringGap | None:
    """Returns the gap since the last scan, if scans failed or are late or the cluster was off."""
    if last.stopped:
        return MonitoringGap(last.tried, now)
    if last.at and (last.error or now - last.at > longest_gap(policy)):
        return MonitoringGap(last.at, now)
    return None


def before_first_scan(
    last: Snapshot, policy: Policy, began: datetime, now: datetime
) -> MonitoringGap | None:
    """Returns the gap before the first scan that sees the nodes, if tries failed or it was slow."""
    if last is not NO_SCAN:
        return MonitoringGap(last.tried, now) if last.error and not last.at else None
    return MonitoringGap(began, now) if now - began > longest_gap(policy) else None


def most_cannot_report(nodes: Iterable[Node], rules: Rules, now: datetime) -> MonitoringGap | None:
    """Returns a gap if the Leases of most nodes have just gone stale together.

    If that lasts beyond guards.shared_fault_within, it is left to the breaker. A node with an
    exempt taint was parked on purpose, and does not count.
    """
    recent = [
        node.lease_renewed
        for node in nodes
        if node.lease_renewed
        and now - node.lease_renewed < STALE + rules.guards.shared_fault_within
        and not (node.taints and any(map(node.has_taint, rules.guards.exempt_taints)))
    ]
    stale = [renewed for renewed in recent if now - renewed > STALE]
    return MonitoringGap(min(stale), now) if len(stale) > max(1, len(recent) / 2) else None


def merged(*gaps: MonitoringGap | None) -> tuple[MonitoringGap, ...]:
    """Returns the gaps in order, with those that overlap joined and the oldest dropped."""
    joined: list[MonitoringGap] = []
    for gap in sorted(filter(None, gaps), key=lambda gap: gap.start):
        if joined and gap.start <= joined[-1].end:
            joined[-1] = MonitoringGap(joined[-1].start, max(joined[-1].end, gap.end))
        else:
            joined.append(gap)
    return tuple(gap for gap in joined[-_MOST:] if joined[-1].end - gap.end < _KEPT_FOR)


def seen_for(start: datetime, length: timedelta, gaps: Sequence[MonitoringGap]) -> datetime:
    """Returns the time at which `length` has passed since `start`, not counting the gaps."""
    end = start + length
    for gap in gaps:
        if gap.start < end and gap.end > start:
            end += gap.end - max(gap.start, start)
    return end


def reports_due(gaps: Sequence[MonitoringGap], rules: Health) -> datetime | None:
    """Returns the time by which every working kubelet will have reported after the last gap."""
    return gaps[-1].end + rules.report_within if gaps else None


def explains(time: datetime, gaps: Sequence[MonitoringGap], rules: Health) -> bool:
    """Says whether a time lies in a gap, or in the time that kubelets get to report after one."""
    return any(gap.start <= time <= gap.end + rules.report_within for gap in gaps)


def postponed(fault: Fault | None, gaps: Sequence[MonitoringGap], rules: Health) -> Fault | None:
    """Returns the fault with its repair postponed by the gaps that fall in its wait."""
    if fault is None or fault.kind == "flapping" or not gaps:
        return fault
    start = fault.since - rules.silent_after if fault.kind == "silent" else fault.since
    return replace(fault, due=seen_for(start, fault.due - start, gaps))
