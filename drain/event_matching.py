"""Merges the notices of a VM into its events. They come by two routes, in any order. Pure."""

from datetime import datetime, timedelta
from typing import get_args

from shared.model.copying import replace
from shared.model.ids import digest
from shared.model.notices import REMOVALS, Notice
from shared.model.scheduled_events import Ending, EventStatus, OwnCall, VmEvent, VmEvents

MOST_EVENTS = 50
#: Our clock may differ from Azure's, or from the node's, by this much.
_SKEW = timedelta(seconds=5)
#: An event that is announced later than this after another's time is not that one.
_LASTS = timedelta(minutes=30)
_NODE_LINGERS = timedelta(minutes=1)
_ORDER = get_args(EventStatus)


def absorb(
    known: VmEvents, notice: Notice, own_within: timedelta, now: datetime
) -> tuple[VmEvents, VmEvent]:
    """Adds a notice to the event that it is about, or to a new one. Returns all, and that one."""
    event = _match(known, notice)
    if event is None:
        call = next(
            (call for call in known.calls if _comes_from(call, notice, own_within, now)), None
        )
        known = replace(known, calls=tuple(other for other in known.calls if other is not call))
        event = VmEvent(
            key=_new_key(known, notice),
            type=notice.type,
            event_id=notice.event_id,
            status="scheduled",
            not_before=notice.not_before,
            announced=notice.announced,
            drainer=notice.drainer,
            ours=call is not None,
            ended=call.ended if call else None,
        )
    event = _updated(event, notice, now)
    return put(known, event), event


def put(known: VmEvents, event: VmEvent) -> VmEvents:
    """Returns the events with this one added or replaced. The oldest spare one makes room."""
    events = list(({item.key: item for item in known.events} | {event.key: event}).values())
    if len(events) > MOST_EVENTS:
        spare = next((item for item in events if item.ending or not item.claimed), None)
        events = [item for item in events if item is not spare]
    return replace(known, events=tuple(events))


def find(known: VmEvents | None, key: str) -> VmEvent | None:
    """Returns the event with this key, if there is one."""
    return next((event for event in (known.events if known else ()) if event.key == key), None)


def end(event: VmEvent, ending: Ending, now: datetime) -> VmEvent:
    """Returns the event as ended, unless it has ended already."""
    return event if event.ending else replace(event, ending=ending, ended=now)


def _new_key(known: VmEvents, notice: Notice) -> str:
    """Returns a key for the notice's event that no known event has."""
    key = digest(f"{notice.type}/{notice.event_id}/{notice.not_before}/{notice.announced}", 8)
    # A condition shows an event again once another, which passed for its move, is over.
    while find(known, key):
        key = digest(key, 8)
    return key


def _match(known: VmEvents, notice: Notice) -> VmEvent | None:
    """Returns the known event that the notice is about: by id, by time, or else by likeness."""
    events = [event for event in reversed(known.events) if not _was_only_reset(event, notice)]
    if notice.event_id:
        for event in events:
            if event.event_id == notice.event_id:
                return event
    alike = [
        event
        for event in events
        if event.type == notice.type and not (event.event_id and notice.event_id)
    ]
    same_time = (e for e in alike if notice.not_before and e.not_before == notice.not_before)
    likely = [event for event in alike if _could_be(event, notice)]
    if notice.condition and notice.status == "started":
        # A VM that is away cannot update its condition, which goes on showing the earlier event.
        likely.sort(key=lambda event: event.status == "scheduled" and not event.conditions)
    return next(same_time, None) or next(iter(likely), None)


def _was_only_reset(event: VmEvent, notice: Notice) -> bool:
    """Says whether a condition shows again an event that we took to be cancelled.

    A problem detector that restarts resets its conditions, which looks like a cancellation.
    """
    inferred = event.ending == "canceled" and event.status != "canceled"
    return inferred and notice.condition is not None and notice.announced > event.announced


def _could_be(event: VmEvent, notice: Notice) -> bool:
    """Says whether the notice may be about this event, with which it shares no id or time."""
    if event.cancelled_by_person:  # Azure may still move it, start it and end it
        last = event.not_before or event.announced
        return notice.announced <= (last if notice.status == "scheduled" else last + _LASTS)
    if _only_condition_can_update(event, notice):
        return False
    if _is_shown_by_a_removed_vm(event, notice):
        return True
    if event.not_before and notice.not_before:
        # A condition that waited for the table may be of an event that fell due before this one.
        earlier = notice.condition and notice.not_before < event.announced - _SKEW
        return not (event.ended or earlier) and event.status == "scheduled"  # it has been moved
    if event.ended:
        return notice.announced <= event.ended + (_SKEW if event.ours else timedelta())
    # An event that has started is not scheduled again.
    again = event.status == "started" and notice.status == "scheduled"
    return not (again and notice.announced > event.announced + _SKEW)


def _is_shown_by_a_removed_vm(event: VmEvent, notice: Notice) -> bool:
    """Says whether the notice is from a Node that has outlived the event which removed its VM.

    That Node goes on showing the event as started. No new VM could have got that far so soon.
    """
    removed = event.ended if event.type in REMOVALS and event.ending == "completed" else None
    lingers = notice.condition is not None and notice.status == "started"
    return bool(removed and lingers and notice.announced <= removed + _NODE_LINGERS)


def _only_condition_can_update(event: VmEvent, notice: Notice) -> bool:
    """Says whether this Event Grid notice must leave the event alone.

    A node condition announced the event, so a move or a cancellation from Event Grid may be about
    another one.
    """
    waits = event.conditions and event.status == "scheduled" and not event.ending
    changes = notice.status in ("scheduled", "canceled") and notice.announced > event.announced
    return bool(waits and changes and not notice.condition)


def _is_not_ours(notice: Notice) -> bool:
    """Says whether the notice shows that no call of ours raised its event. Ours name one VM."""
    return notice.source == "platform" or notice.names_others


def _comes_from(call: OwnCall, notice: Notice, within: timedelta, now: datetime) -> bool:
    """Says whether the notice is for the event that our own call to ARM raised."""
    if notice.type != call.event_type or _is_not_ours(notice):
        return False
    if not call.is_announced and notice.source != "user":
        return False
    # A condition that was True already keeps its old time.
    times = (notice.announced, now) if notice.condition else (notice.announced,)
    return any(call.at - _SKEW <= t <= (call.ended or call.at + within) + _SKEW for t in times)


def _updated(event: VmEvent, notice: Notice, now: datetime) -> VmEvent:
    """Returns the event with what the notice adds. An event never goes back in status."""
    if event.ending:
        times = (event.not_before, notice.not_before if event.cancelled_by_person else None)
        latest = max(filter(None, times), default=None)
        return replace(event, event_id=event.event_id or notice.event_id, not_before=latest)
    if notice.status == "canceled" and event.conditions and notice.announced < event.announced:
        return event  # the condition turned True after that, for the next event
    # A condition shows the present, whenever it turned True. Event Grid may be late.
    current = notice.condition is not None or notice.announced >= event.announced
    moved = notice.not_before if current and notice.status == "scheduled" else None
    begins = notice.condition and (event.status, notice.status) == ("scheduled", "started")
    event = replace(
        event,
        event_id=event.event_id or notice.event_id,
        drainer=notice.drainer,
        status=max(event.status, notice.status, key=_ORDER.index),
        not_before=moved or event.not_before or notice.not_before,
        announced=now if begins else max(event.announced, notice.announced),
        started=event.started
        or (notice.announced if notice.status == "started" and not notice.condition else None),
        conditions=tuple(sorted({*event.conditions, *filter(None, [notice.condition])})),
    )
    if _is_not_ours(notice):
        event = replace(event, by_platform=True, ours=False, ended=None)
    elif notice.source == "user" and notice.event_id:
        event = replace(event, user_event_id=notice.event_id)
    if notice.status == "completed" or notice.status == "canceled":
        return end(event, notice.status, now)
    return event
