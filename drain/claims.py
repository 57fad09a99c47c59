"""Decides which drain a scheduled event has. Pure.

An event is claimed by one drain. The claim is in the VM's row of events, and a forced drain also
puts it in the mark on its node. The mark is the only record while the row cannot be written.
"""

from datetime import datetime

from drain import drain_rules, event_matching
from shared.model.copying import replace
from shared.model.eviction_progress import EvictionProgress
from shared.model.ids import ClusterId, MachineId
from shared.model.incidents import Drain, closed_key, incident_id
from shared.model.kube_objects import MarkedEvent, Node
from shared.model.notices import FORCED_EVENTS, Notice
from shared.model.reasons import Reason
from shared.model.scheduled_events import VmEvent, VmEvents, undated_event
from shared.model.verdicts import Verdict


def may_need_drain(event: VmEvent) -> bool:
    """Says whether the event gets a drain if the policy for its node's pool asks for one."""
    return not event.ours and (not event.ending or was_missed(event))


def is_called_off(event: VmEvent, node: Node | None, known: VmEvents) -> bool:
    """Says whether a person has cancelled our part in an external drain, under this same cordon."""
    since = node.cordoned_at if node and event.drainer else None
    cancelled = (each.ended for each in known.events if each.drainer and each.cancelled_by_person)
    return any(since and at and at >= since for at in cancelled)


def was_missed(event: VmEvent) -> bool:
    """Says whether a forced event has happened already. Its drain only reports that."""
    return event.ending == "completed" and event.type in FORCED_EVENTS


def claimed(event: VmEvent, drain: Drain) -> VmEvent:
    """Returns the event as claimed by this drain."""
    return replace(event, claimed=True, record=closed_key(drain))


def event_of(known: VmEvents, drain_id: str) -> VmEvent | None:
    """Returns the event that the drain with this id has claimed, if there is one."""
    return next((each for each in known.events if each.record.endswith(f"|{drain_id}")), None)


def new_drain(
    cluster: ClusterId,
    machine: MachineId,
    event: VmEvent,
    node: Node | None,
    verdict: Verdict,
    now: datetime,
) -> Drain:
    """Returns a new drain for the event. Its Node may be missing, or may not have been read."""
    name = node.name if node else machine.usual_name
    drain = Drain(
        id=incident_id("drain", cluster, name, now, event.key),
        cluster=str(cluster),
        node=name,
        pool=node.pool if node else "",
        machine=machine,
        opened=now,
        cause=drain_rules.cause(event),
        event=event.key,
        event_type=event.type,
        via="external" if event.drainer else "condition" if event.conditions else "eventgrid",
        drainer=event.drainer,
    )
    waits = verdict.action == "wait"
    return drain.noted(now, Reason.DRAIN_SCHEDULED, verdict.message) if waits else drain


def notice_of(node: Node, marked: MarkedEvent) -> Notice:
    """Returns the notice that an event in a node's mark stands for."""
    return Notice(
        machine=node.machine,
        type=marked.type,
        status="started" if marked.started else "scheduled",
        event_id=marked.event_id,
        not_before=marked.deadline,
        announced=marked.announced,
        condition=marked.condition,
    )


def unknown_mark(node: Node | None, event: VmEvent, known: VmEvents) -> MarkedEvent | None:
    """Returns the node's mark for this event, if it names a drain that `known` does not have.

    Another instance has then cordoned the node, and has not stored its drain yet.
    """
    for marked in node.mark.events if node and node.mark else ():
        if marked.event_id and event.event_id:
            same = marked.event_id == event.event_id
        else:
            same = marked.deadline == drain_rules.deadline(event)
        if same and marked.type == event.type and not event_of(known, marked.incident):
            return marked
    return None


def adopted(drain: Drain, node: Node, marked: MarkedEvent, now: datetime) -> Drain:
    """Returns our new drain as the one that the mark names, so that the event gets only one."""
    cordoned = EvictionProgress(
        began=now, node_uid=node.uid, boot_id=marked.boot_id, pods_listed=False
    )
    return replace(drain, id=marked.incident, evictions=cordoned)


def with_its_event(drain: Drain, known: VmEvents) -> tuple[Drain, VmEvent]:
    """Returns a stored open drain with its event, even if somebody has deleted the VM's events.

    It then goes by its own copy. With no copy either, it evicts nothing more, since the event's
    time is not known.
    """
    if not drain.event_copy:
        drain = _upgraded(drain)
    if event := event_matching.find(known, drain.event) or drain.event_copy:
        return drain, event
    lost = None if drain.until else "The stored record of its scheduled event was deleted."
    event = undated_event(drain.event, drain.event_type, drain.opened)
    return replace(drain, stopped=drain.stopped or lost), event


def _upgraded(drain: Drain) -> Drain:
    """Fills in the typed fields of a row that was stored before they existed, from its timeline."""
    reasons = {entry.reason for entry in drain.timeline}
    once = (Reason.DRAIN_FAILING, Reason.EVENT_OVERDUE, Reason.STORED_LATE)
    return replace(
        drain,
        reported=tuple(reason for reason in once if reason in reasons),
        rebooted_early=Reason.EVENT_STILL_DUE in reasons,
    )
