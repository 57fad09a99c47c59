"""Reads the problems in rows that were stored before problems had a type.

The rows are left as they are. A snapshot needs nothing from here, because its keys did not change.
"""

import re
from typing import TYPE_CHECKING

from shared.model.problems import Problem, ProblemKind, of_incident
from shared.model.reasons import Finding, Hold

if TYPE_CHECKING:
    from shared.model.alert_rows import Alert

#: The old key `held` did not say how severe the alert was. Taking it as critical repeats none.
_MARKS = {"": ProblemKind.CRITICAL_HOLD, "summary": ProblemKind.HELD_WITH_OTHERS}
_OF_A_CLUSTER: dict[str, ProblemKind] = {
    Hold.BREAKER_OPEN: ProblemKind.BREAKER_OPEN,
    Hold.NETWORK_FAULT: ProblemKind.NETWORK_FAULT,
    Finding.MANY_UNHEALTHY: ProblemKind.MANY_UNHEALTHY,
    Hold.UNREADABLE: ProblemKind.GUARDS_UNREADABLE,
    Finding.SCAN_FAILED: ProblemKind.SCANS_FAILING,
    Finding.NODES_HELD: ProblemKind.NODES_HELD,
    Hold.CLUSTER_STOPPED: ProblemKind.CLUSTER_STOPPED,
    Finding.MONITORING_GAP: ProblemKind.MONITORING_GAP,
}
#: An old alert names its unreadable row only in its text. No release writes this text any more.
_ROW = re.compile(r"Row (?P<row>\S+) .* It is in partition (?P<partition>\S+),", re.DOTALL)


def of_node_key(key: str) -> Problem:
    """Returns the problem for a key in `NodeHistory.alerted`, in its old or its present form."""
    code, _, rest = key.partition(":")
    if code == "held":
        return Problem(_MARKS[rest]) if rest in _MARKS else Problem(ProblemKind.HOLD, rest)
    return Problem(ProblemKind.LONG_HOLD, key) if code in Hold else Problem.parse(key)


def of_old_alert(alert: "Alert") -> Problem:
    """Returns the problem of an alert that was stored without one, in the outbox or in a page."""
    reason, closed = alert.reason, alert.incident_phase == "ended"
    if alert.kind in ("repair", "drain", "failover"):
        return of_incident(
            alert.kind, alert.incident, alert.node, reason, alert.outcome, closed=closed
        )
    if reason == Finding.UNREADABLE_ROW and (match := _ROW.match(alert.text)):
        return Problem(ProblemKind.UNREADABLE_ROW, f"{match['partition']}/{match['row']}")
    if alert.node and (reason in Hold or reason == Finding.STALE_TAINT):
        return Problem(ProblemKind.HOLD, reason) if reason in Hold else Problem.parse(reason)
    kind = _OF_A_CLUSTER.get(reason)
    return Problem(kind) if kind else Problem(ProblemKind.NEWS, alert.id)
