"""Finishes what a lost or terminated orchestration left behind, and expires old rows."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from shared import telemetry
from shared.alerts.error_alerts import alert_once_a_day, isolated
from shared.durable import runs
from shared.durable.messages import SUPERSEDED, Progress, Ticket
from shared.durable.runs import Ending, Engine
from shared.model.alert_rows import DAILY_ALERTS, cluster_alert
from shared.model.cluster_rows import PAUSES, SNAPSHOT
from shared.model.copying import replace
from shared.model.errors import Conflict, Gone, Refused, Unreadable
from shared.model.ids import ClusterId, digest
from shared.model.incident_alerts import TITLES
from shared.model.incidents import (
    CLOSED_DRAINS,
    CLOSED_FAILOVERS,
    CLOSED_REPAIRS,
    DRAINS,
    REPAIRS,
    Entry,
    Incident,
)
from shared.model.kinds import APP, Kind
from shared.model.models import Node, Pod
from shared.model.node_history import HISTORIES, HOST_HEALTH
from shared.model.outages import LONG_OUTAGES, OUTAGES
from shared.model.problems import Problem, ProblemKind
from shared.model.reasons import Reason
from shared.model.repair_rows import EVIDENCE, HANDOVERS
from shared.model.scheduled_events import VM_EVENTS
from shared.nodes import cordon, marks, surge_patches
from shared.services import Services
from shared.storage import journal
from shared.table.transaction import Transaction

MOST_RUNS = 5
_TERMINATED = "Somebody terminated its run."
_CARRIES_ON = {
    Ending.LOST: "Its run was lost; resuming.",
    Ending.OTHER_VERSION: "Another version of nodemend started its run. A new run carries on.",
}
#: For whoever stored an incident to start its run.
_TO_START = timedelta(seconds=5)
_EXPIRING: tuple[Kind[Any], ...] = (
    *(
        CLOSED_REPAIRS,
        CLOSED_DRAINS,
        CLOSED_FAILOVERS,
        OUTAGES,
        LONG_OUTAGES,
        EVIDENCE,
        VM_EVENTS,
        HOST_HEALTH,
        HANDOVERS,
        DAILY_ALERTS,
    ),
)


def sweep(services: Services, client: Engine, cluster: ClusterId) -> None:
    tx = services.begin(cluster)
    for incident in _open_incidents(tx):
        with isolated(services, cluster, "resume", incident.node):
            _resume(services, client, tx, incident)
    for name in _marked(services, tx, cluster):
        with isolated(services, cluster, "uncordon", name):
            _uncordon_orphans(services, cluster, name)
    with isolated(services, cluster, "settle"):
        _settle_strays(services, cluster)
    with isolated(services, cluster, "expiry"):
        _expire(services, cluster)


def _marked(services: Services, tx: Transaction, cluster: ClusterId) -> Sequence[str]:
    try:
        snapshot = tx.get(SNAPSHOT)
    except Unreadable:
        return [node.name for node in services.kube(cluster).nodes() if node.mark]
    return snapshot.marked if snapshot else ()


def stop(services: Services, ticket: Ticket) -> Progress:
    """Terminating one stage of a run counts as terminating the run."""
    tx = services.begin(ticket.cluster_id)
    incident = tx.get(REPAIRS, ticket.key) or tx.get(DRAINS, ticket.key)
    if incident is None or incident.run != ticket.run:
        return SUPERSEDED
    if not incident.stopped:
        stopped = replace(incident, stopped=_TERMINATED)
        message = f"{_TERMINATED} It winds down."
        journal.record(
            services, tx, incident, stopped.noted(services.now(), Reason.RUN_RESUMED, message)
        )
    return Progress(message=_TERMINATED)


def _open_incidents(tx: Transaction) -> list[Incident]:
    return [*tx.all(REPAIRS).values(), *tx.all(DRAINS).values()]


def _resume(services: Services, client: Engine, tx: Transaction, incident: Incident) -> None:
    """A new run takes over from the stored incident, and the old one can no longer write."""
    now = services.now()
    if now - (incident.resumed or incident.opened) < _TO_START:
        return
    if not (ending := runs.ending(client, incident)):
        return
    stopped = incident.stopped
    if ending == Ending.TERMINATED:
        stopped = _TERMINATED
    elif incident.runs >= MOST_RUNS:
        stopped = stopped or f"Its run was lost {MOST_RUNS} times."
    resumed = replace(incident, runs=incident.runs + 1, resumed=now, stopped=stopped)
    message = f"{stopped} A new run winds it down." if stopped else _CARRIES_ON[ending]
    journal.record(services, tx, incident, resumed.noted(now, Reason.RUN_RESUMED, message))
    runs.start(client, resumed)
    if ending == Ending.OTHER_VERSION:
        runs.wake(client, incident)  # so that the old run fails now, and not at its next timer


def _uncordon_orphans(services: Services, cluster: ClusterId, name: str) -> None:
    kube = services.kube(cluster)
    node = kube.node(name)
    if not (node and node.mark):
        return
    # Read after the node, so that no holder is missed that was stored before it marked it.
    tx = services.begin(cluster)
    history = None
    with suppress(Unreadable):
        history = tx.get(HISTORIES, digest(name))
    broken = not node.ready or bool(history and history.fault and history.fault.repairable)
    if broken and node.unschedulable:
        return
    holders = {incident.id for incident in _open_incidents(tx)} | _not_stored_yet(
        services, tx, cluster, node
    )
    unreadable = (*tx.unreadable(REPAIRS), *tx.unreadable(DRAINS))
    if node.machine and any(key.startswith(node.machine.key) for key in unreadable):
        return  # that incident may be a holder
    for orphan in sorted(set(node.mark.holders) - holders):
        released = cordon.release(kube, node, orphan)
        reason, message = marks.release_note(node, released)
        telemetry.log("mark_lifted", cluster, node=name, incident=orphan, message=message)
        entry = Entry(time=services.now(), reason=reason, message=f"{orphan} has ended. {message}")
        journal.post_events(services, cluster, node.pool, name, [entry])
        node = released


def _not_stored_yet(
    services: Services, tx: Transaction, cluster: ClusterId, node: Node
) -> set[str]:
    """A drain that began without the table has only its mark, until its event is over."""
    assert node.mark
    known = None
    with suppress(Unreadable):
        known = tx.get(VM_EVENTS, node.machine.key) if node.mark.events and node.machine else None
    ended = [event for event in (known.events if known else ()) if event.ending]
    limit = services.policy.rules(cluster, node.pool).drain.overstay_after
    return {
        marked.incident
        for marked in node.mark.events
        if services.now() < marked.deadline + limit
        and not any(
            event.type == marked.type and event.ended and event.ended >= marked.announced
            for event in ended
        )
    }


def _settle_strays(services: Services, cluster: ClusterId) -> None:
    """Pods that were released for an incident that has ended, or that a crash has lost."""
    kube = services.kube(cluster)
    if not (pods := surge_patches.released(kube)):
        return
    # Read after the pods, as in `_uncordon_orphans`.
    tx = services.begin(cluster)
    live = {incident.id for incident in _open_incidents(tx)}
    for pod in pods:
        assert pod.released
        if pod.released.incident in live or pod.released.cluster != cluster.key:
            continue
        with isolated(services, cluster, "settle", pod.node):
            node = kube.node(pod.node)
            if not (node and node.mark and _not_stored_yet(services, tx, cluster, node)):
                _settle(services, cluster, pod)


def _settle(services: Services, cluster: ClusterId, pod: Pod) -> None:
    try:
        done = surge_patches.settle(services, cluster, [pod])
        telemetry.log("pod_settled", cluster, node=pod.node, pod=pod.label, message=done[pod.label])
    except (Conflict, Gone):
        return
    except Refused as error:
        reason = Reason.POD_LEFT_RELEASED
        text = f"{pod.label} was released for a replacement, and has no owner. {error}"
        alert = cluster_alert(cluster, services.now(), "warning", reason, TITLES[reason], text)
        advice = f"If it is not needed: `kubectl delete pod -n {pod.namespace} {pod.name}`."
        alert_once_a_day(
            services,
            Problem(ProblemKind.NEWS, f"released/{pod.uid}"),
            replace(alert, node=pod.node, advice=advice),
        )


def _expire(services: Services, cluster: ClusterId) -> None:
    now, retention = services.now(), services.policy.app.retention
    # Finding old rows means reading past all the others, so it is done rarely.
    last = services.caches.expired.get(cluster)
    if last and now - last < min(retention, timedelta(hours=6)):
        return
    tx = services.begin(cluster)
    in_use = {incident.machine.key for incident in _open_incidents(tx)}
    for kind in _EXPIRING:
        for key, _ in tx.each(kind, written_before=now - retention):
            if key not in in_use:
                tx.put(kind, key, None)
                tx.commit_if_full()
    tx.commit()
    tx = services.begin(APP)
    for key, pause in tx.all(PAUSES).items():
        if pause.until < now:
            tx.put(PAUSES, key, None)
            tx.commit_if_full()
    tx.commit()
    services.caches.expired[cluster] = now
