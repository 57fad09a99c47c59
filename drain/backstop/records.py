"""A drain apart from its row: the mark on its node, and what was done without the table. Pure."""

from collections.abc import Sequence
from datetime import datetime

from drain import rules
from drain.intake import claims, merge
from shared.model.copying import replace
from shared.model.ids import ClusterId
from shared.model.incidents import MAX_ENTRIES, Drain, EvictionProgress, PodLeft, incident_id
from shared.model.models import MarkedEvent, Node
from shared.model.notices import Notice
from shared.model.reasons import Outcome, Reason
from shared.model.scheduled_events import VmEvent, VmEvents
from shared.policy.schema import Rules

_MARK = "mark"


def notice_of(node: Node, marked: MarkedEvent) -> Notice:
    return Notice(
        machine=node.machine,
        type=marked.type,
        status="scheduled",
        event_id=marked.event_id,
        not_before=marked.deadline,
        announced=marked.announced,
        condition=marked.condition,
        source=_MARK,
    )


def from_notice(
    cluster: ClusterId,
    notice: Notice,
    known: VmEvents,
    node: Node | None,
    policy: Rules,
    now: datetime,
) -> tuple[Drain, VmEvent]:
    """If the node bears the mark of a drain for this event, it is that drain."""
    _, event = merge.absorb(known, notice, policy.drain.own_event_within, now)
    drain = claims.drain_for(cluster, notice, event, node, rules.judge(event, policy, now), now)
    marks = node.mark.events if node and node.mark else ()
    marked = next((each for each in marks if _is_for(each, event)), None)
    if not (node and marked):
        return drain, event
    # Until a pass lists them, no pod is known to have left.
    unknown = PodLeft(
        pod="Its pods", uid="", reason="waiting", detail="only the cordon is on record"
    )
    progress = EvictionProgress(
        began=now, node_uid=node.uid, boot_id=marked.boot_id, left=(unknown,)
    )
    return replace(drain, id=marked.incident, evictions=progress), event


def own_event(known: VmEvents, drain: Drain) -> VmEvent | None:
    """The event that the table already has this drain for."""
    return next((each for each in known.events if each.record.endswith(f"|{drain.id}")), None)


def for_event(done: Drain, own: VmEvent | None, event: VmEvent) -> Drain:
    """Notices that the table takes for another event make another drain: an id has one row."""
    if own and own.key != event.key:
        done = replace(
            done, id=incident_id("drain", done.cluster_id, done.node, done.opened, event.key)
        )
    return replace(done, event=event.key)


def with_notices(
    known: VmEvents,
    done: Drain,
    event: VmEvent,
    notices: Sequence[Notice],
    policy: Rules,
    now: datetime,
) -> tuple[VmEvents, VmEvent]:
    """The stored events with these notices taken in, and the one of them that the drain is for."""
    own = own_event(known, done)
    event = own or merge.find(known, event.key) or event
    for notice in notices:
        if not (own and notice.source == _MARK):  # the mark may be older than what is stored
            known, event = merge.absorb(known, notice, policy.drain.own_event_within, now)
    return known, event


def caught_up(
    stored: Drain | None,
    done: Drain,
    event: VmEvent,
    policy: Rules,
    now: datetime,
    *,
    in_storm: bool = False,
) -> Drain | None:
    """The row, with what was done while it could not be written. None if no drain is called for."""
    acted = done.outcome is not None or done.has_noted(Reason.DRAIN_STARTED)
    if stored is None:
        wanted = claims.needs_node(event) and rules.judge(event, policy, now).action != "none"
        if not (wanted or (acted and not event.claimed)):
            return None
        drain = done
    elif not acted:
        return stored
    else:
        drain = _merged(stored, done)
    if drain.evictions is None or drain.has_noted(Reason.STORED_LATE):
        return drain
    message = "Table Storage did not answer in time, so the drain went on without it."
    if in_storm:
        message = "Many VMs were preempted at once, so the drain began before it was stored."
    return drain.noted(now, Reason.STORED_LATE, message)


def _merged(stored: Drain, done: Drain) -> Drain:
    """Several instances may each have done a part. A result is never made worse by a late one."""
    settled = stored.outcome in (Outcome.DRAINED, Outcome.CANCELLED)
    told = {entry.reason for entry in stored.timeline} | (
        {Reason.DRAIN_PARTIAL} if settled else set()
    )
    new = [entry for entry in done.timeline if entry.reason not in told]
    timeline = sorted((*stored.timeline, *new), key=lambda entry: entry.time)[-MAX_ENTRIES:]
    drain = replace(stored, workloads=stored.workloads or done.workloads, timeline=tuple(timeline))
    if settled:
        return drain
    return replace(
        drain,
        evictions=done.evictions,
        outcome=done.outcome or stored.outcome,
        downtimes=done.downtimes or stored.downtimes,
    )


def _is_for(marked: MarkedEvent, event: VmEvent) -> bool:
    by_id = marked.event_id is not None and marked.event_id == event.event_id
    return marked.type == event.type and (by_id or marked.deadline == rules.deadline(event))
