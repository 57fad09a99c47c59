"""Holds an alert, and the rows that record what has been sent."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from shared.model.ids import ClusterId, digest
from shared.model.kinds import Kind
from shared.model.reasons import Outcome, Severity


@dataclass(frozen=True, slots=True, kw_only=True)
class Alert:
    """A message in the outbox. It is written in the same transaction as what it reports."""

    id: str
    time: datetime
    severity: Severity
    reason: str
    title: str
    text: str
    advice: str = ""
    cluster: str
    pool: str = ""
    node: str = ""
    machine: str = ""
    #: Those that a summary is about.
    nodes: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    #: A line for each workload that had no Ready pod.
    downtime: tuple[str, ...] = ()
    #: A line for each time that a workload was below a PodDisruptionBudget.
    below_budget: tuple[str, ...] = ()
    tried: tuple[str, ...] = ()
    clue: str = ""
    kind: str = ""
    incident: str = ""
    run: str = ""
    phase: Literal["started", "ended"] | None = None
    outcome: Outcome | None = None
    #: The incident's phase when the alert was raised.
    incident_phase: str = ""
    #: Set to send to these channels whatever the routes say.
    channels: tuple[str, ...] | None = None
    delivered: tuple[str, ...] = ()


def cluster_alert(
    cluster: ClusterId, now: datetime, severity: Severity, reason: str, title: str, text: str
) -> Alert:
    return Alert(
        id=digest(f"{cluster.key}/{reason}/{now}/{text}"),
        time=now,
        severity=severity,
        reason=reason,
        title=title,
        text=text,
        cluster=str(cluster),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryFailure:
    error: str
    failures: int
    retry_at: datetime


class Delivery(Struct, frozen=True, kw_only=True):
    """Recent posts, for Teams' rate limit, and the destinations that are failing."""

    posts: tuple[datetime, ...] = ()
    troubles: dict[str, DeliveryFailure] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Told:
    """A trouble that was alerted on, so that no instance tells of it again for a day."""

    at: datetime
    text: str
    #: For a row that cannot be read: where it is.
    partition: str = ""
    row: str = ""


OUTBOX = Kind("alert", Alert)  # by time and id
TOLD = Kind("told", Told)  # by a digest of what it is about
DELIVERY = Kind("delivery", Delivery)  # in APP
