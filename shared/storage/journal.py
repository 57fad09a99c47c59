"""Stores a changed incident and tells of it. Each new timeline entry is a log line and a
Kubernetes Event; one with a severity is an alert too, in the same transaction."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from shared import telemetry
from shared.model import phases
from shared.model.alert_rows import OUTBOX, Alert
from shared.model.errors import Unavailable
from shared.model.ids import ClusterId, digest
from shared.model.incidents import (
    CLOSED_DRAINS,
    CLOSED_FAILOVERS,
    CLOSED_REPAIRS,
    DRAINS,
    FAILOVERS,
    REPAIRS,
    Entry,
    Incident,
    Repair,
    closed_key,
)
from shared.model.kinds import Kind
from shared.model.models import NodeEvent
from shared.model.reasons import Outcome, Reason
from shared.services import Services
from shared.table.transaction import Transaction
from shared.workloads import alert_downtime

KINDS: dict[str, tuple[Kind[Any], Kind[Any]]] = {
    "repair": (REPAIRS, CLOSED_REPAIRS),
    "drain": (DRAINS, CLOSED_DRAINS),
    "failover": (FAILOVERS, CLOSED_FAILOVERS),
}

TITLES: dict[str, str] = {
    Reason.REPAIR_STARTED: "Repair started",
    Reason.REPAIR_HELD: "Repair on hold",
    Reason.APPROVAL_NEEDED: "Repair needs approval",
    Reason.EVIDENCE_MISSING: "Evidence could not be saved",
    Reason.REPAIR_RECOVERED: "Node recovered",
    Reason.REPAIR_REPLACED: "Node replaced",
    Reason.REPAIR_HANDED_OVER: "Node needs a person",
    Reason.REPAIR_ENDED: "Repair ended",
    Reason.REPAIR_CANCELLED: "Repair cancelled",
    Reason.FAILOVER_CANCELLED: "Failover cancelled",
    Reason.REPAIR_OBSERVED: "Would repair (observe mode)",
    Reason.DRAIN_STARTED: "Drain started",
    Reason.DRAIN_HELD: "Drain on hold",
    Reason.PODS_BLOCKED: "A budget blocks the drain",
    Reason.DRAIN_FAILING: "Drain is failing",
    Reason.DRAIN_DRAINED: "Node drained",
    Reason.DRAIN_PARTIAL: "Node only partly drained",
    Reason.DRAIN_MISSED: "Drain missed",
    Reason.DRAIN_CANCELLED: "Drain cancelled",
    Reason.DRAIN_OBSERVED: "Would drain (observe mode)",
    Reason.REPLACEMENT_REFUSED: "Replacements cannot be started first",
    Reason.REPLACEMENT_FAILED: "A replacement cannot start",
    Reason.DATA_LOST: "The repair costs data or work",
    Reason.POD_LEFT_RELEASED: "A released pod is left over",
    Reason.PODS_FAILED_OVER: "Pods failed over",
    Reason.PODS_LOST: "Pods lost with their node",
    Reason.FAILOVER_REFUSED: "Pods cannot be failed over",
    Reason.FAILOVER_OBSERVED: "Would fail over (observe mode)",
    Reason.NODE_OUT_OF_SERVICE: "Node taken out of service",
    Reason.PODS_DELETED: "Pods deleted past their budget",
    Reason.UNCORDON_FAILED: "Node could not be uncordoned",
    Reason.EVENT_OVERDUE: "Scheduled event has not ended",
}


def record[I: Incident](services: Services, tx: Transaction, before: I | None, after: I) -> I:
    """Commits the incident, together with whatever else is pending in `tx`."""
    stage(tx, before, after)
    tx.commit()
    announce(services, before, after)
    return after


def stage(tx: Transaction, before: Incident | None, after: Incident) -> None:
    open_kind, closed_kind = KINDS[after.kind]
    tx.put(open_kind, after.key, None if after.closed else after)
    if after.closed:
        tx.put(closed_kind, closed_key(after), after)
    for entry in _new_entries(before, after):
        if entry.severity:
            send(tx, _alert(before, after, entry))


def send(tx: Transaction, alert: Alert) -> None:
    tx.put(OUTBOX, f"{alert.time:%Y%m%d%H%M%S%f}|{alert.id}", alert)


def announce(services: Services, before: Incident | None, after: Incident) -> None:
    cluster, entries = after.cluster_id, _new_entries(before, after)
    about: dict[str, Any] = {
        "kind": after.kind,
        "incident": after.id,
        "node": after.node,
        "pool": after.pool,
    }
    if before is None:
        telemetry.log("incident_opened", cluster, **about, reason=after.cause)
    for entry in entries:
        telemetry.log("incident_step", cluster, **about, reason=entry.reason, message=entry.message)
    if after.closed:
        _measure(after, about)
    post_events(services, cluster, after.pool, after.node, entries)


def post_events(
    services: Services, cluster: ClusterId, pool: str, node: str, entries: Iterable[Entry]
) -> None:
    """Best effort: the timeline is the record, and a dead API server must not stop the work."""
    if services.policy.rules(cluster, pool).mode == "observe":
        return
    with suppress(Unavailable):
        for entry in entries:
            event = NodeEvent(
                node=node, reason=entry.reason, message=entry.message, time=entry.time
            )
            warning = entry.severity in ("warning", "critical")
            services.kube(cluster).post_event(event, warning=warning)


def _new_entries(before: Incident | None, after: Incident) -> list[Entry]:
    if before is None:
        return list(after.timeline)
    if before.timeline is after.timeline:
        return []
    old = set(before.timeline)
    return [entry for entry in after.timeline if entry not in old]


def _alert(before: Incident | None, after: Incident, entry: Entry) -> Alert:
    assert entry.severity
    aside = entry.reason in (Reason.EVENT_OVERDUE, Reason.UNCORDON_FAILED)
    ended = after.outcome != (before and before.outcome) and not aside
    hurts = entry.reason == Reason.REPAIR_HELD and any(each.is_down for each in after.downtimes)
    started = entry.reason in (Reason.REPAIR_STARTED, Reason.DRAIN_STARTED)
    repair = after if isinstance(after, Repair) else None
    alert = Alert(
        id=digest(f"{after.id}/{entry.reason}/{entry.time}"),
        time=entry.time,
        severity="critical" if hurts else entry.severity,
        reason=entry.reason,
        title=TITLES[entry.reason],
        text=entry.message if after.cause in entry.message else f"{after.cause} {entry.message}",
        advice=entry.advice,
        cluster=after.cluster,
        pool=after.pool,
        node=after.node,
        machine=str(after.machine),
        workloads=after.workloads,
        tried=tuple(map(str, repair.tried)) if repair else (),
        clue=repair.clue if repair else "",
        kind=after.kind,
        incident=after.id,
        run=after.run if after.has_run else "",
        phase="started" if started else "ended" if ended else None,
        outcome=after.outcome,
        incident_phase=phases.phase(after),
    )
    return alert_downtime.with_downtime(alert, after.downtimes)


def _measure(incident: Incident, about: dict[str, Any]) -> None:
    assert incident.closed
    repair = incident if isinstance(incident, Repair) else None
    result: dict[str, Any] = {
        "outcome": incident.outcome or "",
        "step": (repair and repair.cured_by) or "none",
    }
    seconds = (incident.closed - incident.opened).total_seconds()
    telemetry.log("incident_closed", incident.cluster_id, **about, **result, seconds=seconds)
    labels = {"cluster": incident.cluster_id.name, **result}
    telemetry.INCIDENTS.add(1, {**labels, "kind": incident.kind})
    if repair and repair.outcome != Outcome.OBSERVED:
        telemetry.REPAIR_DURATION.record(seconds, labels)
