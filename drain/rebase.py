"""Puts changes that are not stored yet on top of the rows that the table has now. Pure.

Another instance may have worked on the same drain meanwhile, and may even know it by another id.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce
from typing import Self

from drain import claims, event_matching
from drain.drain_rules import deadline
from shared.model.copying import replace
from shared.model.eviction_progress import EvictionProgress
from shared.model.incidents import MAX_ENTRIES, MAX_PODS, Drain
from shared.model.kube_objects import Node
from shared.model.notices import Notice
from shared.model.reasons import Outcome, Reason
from shared.model.scheduled_events import VmEvent, VmEvents
from shared.policy.schema import Rules

#: The fields of a drain that a pass changes. The rest belong to people and to the sweep.
_PASS_FIELDS = (
    *("node", "pool", "vm_id", "workloads", "evictions", "downtimes", "rebooted_early"),
    *("hold", "hold_message", "outcome", "uncordoned", "closed"),
)


@dataclass(frozen=True, eq=False)
class Received:
    """Holds a notice as this instance received it."""

    notice: Notice
    at: datetime
    #: The rules of the node's pool, or of its cluster if the pool is not known.
    rules: Rules
    #: The Node, if the sender has just seen it. That saves a read before the cordon.
    node: Node | None = None
    #: If the notice was made from a node's mark: the id of the drain that the mark names.
    marked_by: str | None = None


@dataclass(frozen=True, slots=True)
class VmRows:
    """Holds the scheduled events of one VM, and its drains for one type of event."""

    events: VmEvents = field(default_factory=VmEvents)
    #: By the key of their event.
    drains: Mapping[str, Drain] = field(default_factory=dict)
    #: The notices that are in `events` but not yet in the table, each with the key of its event.
    notices: Mapping[Received, str] = field(default_factory=dict)

    def with_drain(self, drain: Drain, event: VmEvent) -> Self:
        """Returns the rows with this drain, and with its event as claimed by it."""
        event = claims.claimed(event, drain)
        drains = {**self.drains, event.key: replace(drain, event=event.key, event_copy=event)}
        return replace(self, events=event_matching.put(self.events, event), drains=drains)

    def drain(self, event_key: str) -> tuple[Drain, VmEvent]:
        """Returns a drain with its event."""
        event = event_matching.find(self.events, event_key)
        assert event, "a drain is always held with its event"
        return self.drains[event_key], event

    def open_drains(self) -> list[tuple[Drain, VmEvent]]:
        """Returns each open drain with its event: those with no result first, then by deadline."""
        drains = (self.drain(key) for key, drain in self.drains.items() if not drain.closed)
        return sorted(drains, key=lambda each: (bool(each[0].outcome), deadline(each[1])))

    def is_on_node(self, received: Received) -> bool:
        """Says whether a notice that the table lacks is on record in the mark on its node."""
        drain = self.drains.get(self.notices.get(received, ""))
        return bool(drain and drain.evictions) and received.notice.status == "scheduled"


def absorb(rows: VmRows, received: Received) -> VmRows:
    """Returns the rows with a notice added."""
    events = rows.events
    # A stored drain's event is newer than any mark of that drain.
    event = claims.event_of(events, received.marked_by) if received.marked_by else None
    if not event:
        notice, within = received.notice, received.rules.drain.own_event_within
        events, event = event_matching.absorb(events, notice, within, received.at)
    return replace(rows, events=events, notices={**rows.notices, received: event.key})


def rebase(base: VmRows, ours: VmRows, theirs: VmRows) -> VmRows:
    """Returns `theirs` with the changes that lead from `base` to `ours`.

    A change to a drain that has not touched its node is dropped, since the next turn decides it
    again.
    """
    if theirs == base:
        return ours
    rows = reduce(absorb, ours.notices, theirs)
    # The table may know an event by another key than we do.
    renamed = {our_key: rows.notices[received] for received, our_key in ours.notices.items()}
    for key, drain in ours.drains.items():
        has_acted = drain.evictions and drain != base.drains.get(key)
        if not (has_acted or _was_deleted(drain, theirs)):
            continue
        _, our_event = ours.drain(key)
        event = (
            claims.event_of(rows.events, drain.id)
            or event_matching.find(rows.events, renamed.get(key, key))
            or our_event
        )
        if drain.closed and our_event.ending:
            event = event_matching.end(event, our_event.ending, drain.closed)
        stored = rows.drains.get(event.key)
        rows = rows.with_drain(_merged(base.drains.get(key), drain, stored), event)
    return rows


def after_write(written: VmRows, ours: VmRows) -> VmRows:
    """Returns our rows once a write has landed. They may have changed while it was under way.

    A drain keeps the id that it was stored with, even if it has since taken one from a mark.
    """
    for key in written.drains.keys() & ours.drains.keys():
        if (stored_id := written.drains[key].id) != ours.drains[key].id:
            drain, event = ours.drain(key)
            ours = ours.with_drain(replace(drain, id=stored_id), event)
    newer = {each: key for each, key in ours.notices.items() if each not in written.notices}
    return replace(ours, notices=newer)


def _was_deleted(drain: Drain, theirs: VmRows) -> bool:
    """Says whether somebody has deleted the drain's row. One that closes also ends its event."""
    event = claims.event_of(theirs.events, drain.id)
    return bool(event and not (event.ending or event.key in theirs.drains))


def _merged(base: Drain | None, ours: Drain, theirs: Drain | None) -> Drain:
    """Joins the work of two instances on one drain. A late pass never makes a result worse."""
    if theirs is None or theirs == base:
        return ours
    left = ours.evictions.left if ours.evictions else ()
    if theirs.closed and not ours.outcome and all(pod.reason == "waiting" for pod in left):
        return theirs  # it ended before our pass had evicted anything
    settled = theirs.outcome in (Outcome.DRAINED, Outcome.CANCELLED) and (
        theirs.closed or theirs.outcome != (base and base.outcome)
    )
    changes = {
        name: getattr(ours, name)
        for name in _PASS_FIELDS
        if (getattr(ours, name) != getattr(base, name) if base else getattr(ours, name))
    }
    if settled:
        kept = ("workloads", "uncordoned", "closed")
        changes = {name: changes[name] for name in kept if name in changes}
    elif ours.evictions and theirs.evictions and "evictions" in changes:
        changes["evictions"] = _merged_evictions(ours.evictions, theirs.evictions)
    if theirs.closed:  # its result may improve, but it is not opened again
        changes |= {"closed": theirs.closed, "outcome": changes.get("outcome") or theirs.outcome}
    # Where both have noted the same step, the one that is stored stands.
    before = set(base.timeline if base else ())
    noted = {entry.reason for entry in theirs.timeline if entry not in before}
    noted |= {Reason.DRAIN_PARTIAL} if settled else set()
    new = [entry for entry in ours.timeline if entry not in before and entry.reason not in noted]
    timeline = sorted((*theirs.timeline, *new), key=lambda entry: entry.time)[-MAX_ENTRIES:]
    reported = _union(theirs.reported, ours.reported)
    return replace(theirs, **changes, timeline=tuple(timeline), reported=reported)


def _merged_evictions(ours: EvictionProgress, theirs: EvictionProgress) -> EvictionProgress:
    """Takes the pods that are left from our pass, and what has been done from both."""
    if not ours.pods_listed:
        return theirs
    return replace(
        ours,
        began=min(ours.began, theirs.began),
        pods=max(ours.pods, theirs.pods),
        committed=ours.committed or theirs.committed,
        released=ours.released or theirs.released,
        moved=_union(theirs.moved, ours.moved),
        losses=_union(theirs.losses, ours.losses),
        lossy=_union(theirs.lossy, ours.lossy),
        deleted=_union(theirs.deleted, ours.deleted),
    )


def _union[T](first: tuple[T, ...], second: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys((*first, *second)))[:MAX_PODS]
