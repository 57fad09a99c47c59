"""What a notice calls for: a record, a new drain, or a word to the one that is open. Pure."""

from datetime import datetime

from drain import rules
from shared.model.copying import replace
from shared.model.ids import ClusterId
from shared.model.incidents import Drain, closed_key, incident_id
from shared.model.models import Node, Verdict
from shared.model.notices import Notice
from shared.model.reasons import Reason
from shared.model.scheduled_events import VmEvent


def needs_node(event: VmEvent) -> bool:
    """Its pool decides which rules apply."""
    return not (event.claimed or event.ours) and (not event.ending or was_missed(event))


def claimed(event: VmEvent, drain: Drain) -> VmEvent:
    return replace(event, claimed=True, record=closed_key(drain))


def was_missed(event: VmEvent) -> bool:
    """The first that we hear of it is that it has happened. Its drain only says so."""
    return event.ending == "completed" and event.type in rules.FORCED_EVENTS


def new_drain(
    cluster: ClusterId,
    notice: Notice,
    event: VmEvent,
    node: Node | None,
    verdict: Verdict,
    now: datetime,
) -> Drain | None:
    if not needs_node(event) or verdict.action == "none":
        return None
    return drain_for(cluster, notice, event, node, verdict, now)


def drain_for(
    cluster: ClusterId,
    notice: Notice,
    event: VmEvent,
    node: Node | None,
    verdict: Verdict,
    now: datetime,
) -> Drain:
    assert notice.machine
    name = node.name if node else notice.machine.usual_name
    drain = Drain(
        id=incident_id("drain", cluster, name, now, event.key),
        cluster=str(cluster),
        node=name,
        pool=node.pool if node else "",
        machine=notice.machine,
        opened=now,
        cause=rules.cause(event),
        event=event.key,
        event_type=event.type,
        via="condition" if notice.condition else "eventgrid",
    )
    waits = verdict.action == "wait"
    return drain.noted(now, Reason.DRAIN_SCHEDULED, verdict.message) if waits else drain
