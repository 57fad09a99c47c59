"""A problem is something that is wrong now. It is alerted on once, and its page ends with it.

The model is Alertmanager's. The row of a cluster or a node stores the set of its problems. Each
scan works out the set that holds now, and `fire` compares the two. An alert carries its problem,
and a page is resolved when the rows no longer show that problem (shared/alerts/problem_state.py).

A problem that no scan looks for, such as an unexpected error, stays stored for one day.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Self

from shared.model.copying import replace
from shared.model.reasons import Outcome, Reason

if TYPE_CHECKING:
    from shared.model.alert_rows import Alert


class ProblemKind(StrEnum):
    """Lists what can be wrong. The values are stored: add to them, and never change one."""

    # These are in a cluster's snapshot. A breaker's subject is its pool, or WHOLE_CLUSTER.
    BREAKER_OPEN = "breaker"
    NETWORK_FAULT = "network"
    MANY_UNHEALTHY = "many"
    #: The subject is the mass failure's id.
    MASS_FAILURE = "mass_failure"
    GUARDS_UNREADABLE = "unreadable"
    SCANS_FAILING = "blind"
    NODES_HELD = "held"
    CLUSTER_STOPPED = "stopped"
    # These are in a node's history, until the node is healthy. A hold's subject is its reason.
    HOLD = "hold"
    LONG_HOLD = "long_hold"
    #: One of the node's holds is critical, so a workload that goes down later needs no alert.
    CRITICAL_HOLD = "critical_hold"
    #: A summary of held nodes has named the node.
    HELD_WITH_OTHERS = "held_with_others"
    STALE_TAINT = "stale_taint"
    #: A VM that we powered off has not been started in time.
    LEFT_OFF = "left_off"
    REPAIR_OBSERVED = "observed"
    # The subject of these is an incident's id.
    REPAIR = "repair"
    APPROVAL = "approval"
    FAILOVER = "failover"
    DRAIN = "drain"
    #: Our cordon could not be removed. The subject is the node's name.
    CORDON = "cordon"
    #: The subject is PARTITION/KEY.
    UNREADABLE_ROW = "row"
    # These are over when they are alerted on, or have no end that nodemend can see.
    MONITORING_GAP = "monitoring_gap"
    CLOSED_DRAIN = "closed_drain"
    CLOSED_REPAIR_OR_FAILOVER = "closed_repair"
    NEWS = "news"


@dataclass(frozen=True, slots=True)
class Problem:
    """Identifies one problem. The subject tells it from others of its kind in the same row."""

    kind: ProblemKind
    subject: str = ""

    @property
    def key(self) -> str:
        """Returns the problem as a snapshot or a history stores it, such as `breaker:gpu`."""
        return f"{self.kind}:{self.subject}".removesuffix(":")

    @classmethod
    def parse(cls, key: str) -> Self:
        """Returns the problem that has this key. A kind that this release lacks counts as news."""
        kind, _, subject = key.partition(":")
        return cls(ProblemKind(kind) if kind in ProblemKind else ProblemKind.NEWS, subject)


#: Maps each problem that holds now to its alert, or to None if another alert speaks for it.
type CurrentProblems = Mapping[Problem, Alert | None]


def fire(stored: Collection[Problem], current: CurrentProblems) -> "list[Alert]":
    """Returns the alerts of the problems that hold now and are not stored yet.

    Problems that share an alert send it once. The caller stores the new set in the same transaction
    as the alerts, so that a crash neither loses an alert nor repeats one.
    """
    began = {
        alert.id: replace(alert, problem=problem)
        for problem, alert in current.items()
        if alert and problem not in stored
    }
    return list(began.values())


def of_incident(
    kind: str, incident: str, node: str, reason: str, outcome: Outcome | None, *, closed: bool
) -> Problem:
    """Returns the problem that a timeline entry reports, given the incident's state by then."""
    if reason == Reason.UNCORDON_FAILED:
        return Problem(ProblemKind.CORDON, node)
    if kind == "drain":
        return Problem(ProblemKind.CLOSED_DRAIN if closed else ProblemKind.DRAIN, incident)
    # A node that was handed over, or only observed, is still broken when its incident closes.
    if closed and outcome not in (Outcome.HANDED_OVER, Outcome.OBSERVED):
        return Problem(ProblemKind.CLOSED_REPAIR_OR_FAILOVER, incident)
    if kind == "repair" and outcome == Outcome.OBSERVED:
        return Problem(ProblemKind.REPAIR_OBSERVED)
    asks = reason == Reason.APPROVAL_NEEDED
    return Problem(ProblemKind.APPROVAL if asks else ProblemKind(kind), incident)
