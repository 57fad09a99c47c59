"""The store reads and writes drains. It is the only part of a drain that knows the table can fail.

It keeps each VM's rows in memory, as last read and with our changes on top. A forced drain gives
the table one second, and then goes on from memory. Its changes are written when the table answers
again. An optional drain does nothing that is not stored first.
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import NamedTuple

from drain import claims, drain_rules, event_matching, rebase
from drain.rebase import Received, VmRows
from shared.model.cluster_rows import BOOKMARK, Bookmark, Pause
from shared.model.copying import replace
from shared.model.errors import Conflict, TimedOut, Unavailable
from shared.model.ids import ClusterId, MachineId
from shared.model.incidents import CLOSED_DRAINS, DRAINS, Drain, Entry
from shared.model.reasons import Reason
from shared.model.scheduled_events import VM_EVENTS, VmEvent, VmEvents
from shared.services import Services
from shared.storage import journal
from shared.storage.pauses import read_pauses
from shared.table.transaction import Transaction, retrying
from shared.threads import Threads, within

#: In seconds, how long one reconcile may wait for the table before its evictions.
_FORCED_PATIENCE, _OPTIONAL_PATIENCE = 1.0, 15.0
#: More calls at once would each need a TLS handshake, which costs more than the call.
_CALLS_AT_ONCE = 16
#: The rows of so many VMs stay in memory, so that a late copy of a notice is known as one.
_MOST_RECORDS = 4000
#: Changes that could not be written for this long are dropped.
_GIVE_UP_AFTER = timedelta(days=1)
_TABLE = "Table Storage"


class DrainKey(NamedTuple):
    """A key stands for all events of one type on one VM, so a Preempt never waits for a Freeze."""

    cluster: ClusterId
    #: The machine's key.
    vm: str
    event_type: str


class DrainStore:
    """Holds the record of each key, and makes the other reads and writes that drains need."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.calls = Threads(_CALLS_AT_ONCE, thread_name_prefix="table")
        #: Returns the record of a key. Only the worker that has the key's turn may use it.
        self.record = lru_cache(_MOST_RECORDS)(partial(VmRecord, self))
        self._pauses: Future[list[Pause]] | None = None
        self._bookmarks: dict[ClusterId, str] = {}

    def read_pauses(self) -> Future[list[Pause]]:
        """Starts to read the pauses, or joins the read that is under way."""
        reading = self._pauses
        if reading is None or reading.done():
            reading = self._pauses = self.calls.submit(read_pauses, self.services)
        return reading

    def open_drains(self, cluster: ClusterId) -> list[Drain]:
        """Returns the cluster's open drains as they are stored."""
        return list(self.services.begin(cluster).all(DRAINS).values())

    def closed_drain(self, key: DrainKey, event_key: str) -> Drain | None:
        """Returns the drain of this event, if it is stored as closed."""
        tx = self.services.begin(key.cluster)
        event = event_matching.find(tx.get(VM_EVENTS, key.vm), event_key)
        return tx.get(CLOSED_DRAINS, event.record) if event and event.record else None

    def bookmark(self, cluster: ClusterId) -> str:
        """Returns where the watch on the cluster's nodes got to, or else where it got to here."""
        try:
            stored = within(0.5, _TABLE, lambda: self.services.begin(cluster).get(BOOKMARK))
        except Unavailable:
            return self._bookmarks.get(cluster, "")
        return stored.version if stored else ""

    def save_bookmark(self, cluster: ClusterId, version: str) -> None:
        """Stores where the watch got to."""

        def write() -> None:
            tx = self.services.begin(cluster)
            tx.get(BOOKMARK)
            tx.put(BOOKMARK, "", Bookmark(version))
            tx.commit()

        self._bookmarks[cluster] = version
        within(5, _TABLE, lambda: retrying(write))


@dataclass(eq=False)
class Receipt:
    """A receipt says what became of one notice, to the trigger or the watch that handed it in."""

    received: Received
    #: The key of its event, once the record has taken it.
    event_key: str = ""
    #: Whether it would survive a crash: the table has it, or the mark on its node does.
    is_safe: bool = False
    #: It is set when there is nothing more to wait for, with an error if the notice is not safe.
    done: Future[None] = field(default_factory=Future)


class VmRecord:
    """Holds one key's rows as last read, our changes to them, and the call that is under way.

    A call that outlasts our patience goes on. Its thread changes nothing here: a later reconcile
    picks up its result. So a table that is only slow still gets every change.
    """

    def __init__(self, store: DrainStore, key: DrainKey) -> None:
        self._store, self._services, self._key = store, store.services, key
        self.is_forced = key.event_type in drain_rules.FORCED_EVENTS
        #: The rows as the table last gave or took them, and the same with our changes.
        self.stored = self.rows = VmRows()
        #: The notices that are in `rows` but not yet in the table.
        self.unstored: list[Receipt] = []
        #: Why the last call to the table did not succeed.
        self.error: Unavailable | None = None
        #: Since when there have been changes to write.
        self.unsaved_since: datetime | None = None
        #: The transaction of this reconcile's read, while it can be written through.
        self._tx: Transaction | None = None
        self._has_read = self._skipped_drains = False
        #: When the call under way began, and its future. That gives the step that takes it in.
        self._call: tuple[datetime, Future[Callable[[], None]]] | None = None
        #: Whether this instance goes on with the drains even if their runs do not ask it to.
        self.is_followed = False
        #: When a drain of this key last read its VM from ARM.
        self.vm_read_at: datetime | None = None
        self._full_patience = _FORCED_PATIENCE if self.is_forced else _OPTIONAL_PATIENCE
        self._patience = self._full_patience
        self._unannounced: set[Entry] = set()
        self._unanswered: list[Receipt] = []
        #: By id, the stored drains whose run should look at them now, or needs to be started.
        self._news: dict[str, Drain] = {}

    @property
    def is_current(self) -> bool:
        """Says whether the table has answered in this reconcile, so that `rows` misses nothing."""
        return self._tx is not None

    @property
    def is_saved(self) -> bool:
        """Says whether the table has all of our changes."""
        return self.rows == self.stored and not self.unstored

    @property
    def why_unsaved(self) -> Unavailable | None:
        """Returns why the table may not be as `rows` has it, or None if it is."""
        return None if self.is_current and self.is_saved else self.error or _timed_out()

    @property
    def transaction(self) -> Transaction:
        """Returns the transaction that the next save commits, for a row that must go with it."""
        assert self._tx
        return self._tx

    def drain(self, event_key: str) -> tuple[Drain, VmEvent]:
        """Returns a drain with its event."""
        event = event_matching.find(self.rows.events, event_key)
        assert event, "a drain is always held with its event"
        return self.rows.drains[event_key], event

    def open_drains(self) -> list[str]:
        """Returns the event key of each open drain, with those that have no result yet first."""
        drains = [self.drain(key) for key, drain in self.rows.drains.items() if not drain.closed]
        drains.sort(key=lambda pair: (bool(pair[0].outcome), drain_rules.deadline(pair[1])))
        return [event.key for _, event in drains]

    def events_without_drain(self) -> list[tuple[MachineId, VmEvent]]:
        """Returns the events that a new notice is about, and that may still need a drain.

        That includes a claimed event that goes on although somebody has deleted its drain's row.
        """
        machines = {each.event_key: each.received.notice.machine for each in self.unstored}
        return [
            (machine, event)
            for event in self.rows.events.events
            if (machine := machines.get(event.key)) and event.key not in self.rows.drains
            if event.type == self._key.event_type and not (event.claimed and event.ending)
        ]

    def has_row(self, drain: Drain) -> bool:
        """Says whether the table is known to have this drain."""
        return drain.event in self.stored.drains

    def is_news(self, event: VmEvent) -> bool:
        """Says whether the table has answered, and does not have the event as it is now."""
        return self.is_current and event not in self.stored.events.events

    def add(self, receipt: Receipt) -> None:
        """Takes a notice into the rows in memory."""
        self.rows, receipt.event_key = rebase.absorb(self.rows, receipt.received)
        self.unstored.append(receipt)
        self._unanswered.append(receipt)

    def load(self) -> None:
        """Brings the rows up to date, if the table answers in time."""
        self._tx, self._patience = None, self._full_patience
        with suppress(Conflict):  # a write that lost its race is made again after this read
            self._finish_call()
        if not (self._tx or self._call):
            # A notice for a VM that is new to us needs one row before its cordon, and not two.
            lazy = bool(self.unstored) and not self._has_read
            changed = any(d != self.stored.drains.get(key) for key, d in self.rows.drains.items())
            self._start_call(partial(self._read, lazy=lazy, with_closed=changed))
        if not (self.is_current or self.is_forced):
            raise self.error or _timed_out()

    def pauses(self) -> list[Pause]:
        """Returns the pauses. A forced drain goes by the last known ones if they come late."""
        if self.is_current:
            reading = self._store.read_pauses()
            self._wait(reading, self._patience)
            if not (self.is_forced or reading.done()):
                raise _timed_out()
            if not self.is_forced:
                return reading.result()
        return self._services.caches.pauses

    def change(self, drain: Drain, event: VmEvent) -> Drain:
        """Changes a drain and its event in memory. Returns the drain as it is now held."""
        before = self.rows.drains.get(event.key)
        self._unannounced |= set(drain.timeline) - set(before.timeline if before else ())
        self.rows = self.rows.with_drain(drain, event)
        return self.rows.drains[event.key]

    def save(self, drain: Drain, event: VmEvent, *, may_write: Callable[[], bool]) -> Drain:
        """Changes a drain, and writes it if it can. Raises Conflict if another writer came first.

        The write of a forced drain is put off if the table fails, or unless `may_write`.
        """
        before, drain = self.rows, self.change(drain, event)
        try:
            if self.flush(may_write=may_write):
                return drain
        except Unavailable:
            self.rows = self.rows if self.is_forced else before
            raise
        if not drain.evictions or (self.is_current and self.has_row(drain)):
            return drain
        message = f"{_TABLE} did not answer in time, so the drain went on without it."
        if self.is_current:
            message = "Other nodes were being drained too, so this one began before it was stored."
        late = drain.noted_once(self._services.now(), Reason.STORED_LATE, message)
        return self.change(late, event)

    def flush(self, *, may_write: Callable[[], bool], patiently: bool = False) -> bool:
        """Writes our changes in one transaction, and says whether the table has them now.

        `patiently` gives the table its full time again, for when no eviction is waiting.
        """
        self._patience = self._full_patience if patiently else self._patience
        if self._tx and not self.is_saved and (not self.is_forced or may_write()):
            tx, self._tx = self._tx, None
            self._start_call(partial(self._write, tx, self.stored, self.rows, list(self.unstored)))
            self._tx = tx if self.is_saved else None
        if not (self.is_saved or self.is_forced):
            raise self.error or _timed_out()
        return self.is_saved

    def note_mark(self, event: VmEvent) -> None:
        """Notes that the node's mark now records this event, so that its notices are safe."""
        for receipt in self.unstored:
            if receipt.event_key == event.key and receipt.received.notice.status == "scheduled":
                receipt.is_safe = True

    def refuse_notices(self, event: VmEvent, error: Unavailable) -> None:
        """Has this event's notices sent again, since it is not known whether they need a drain."""
        for receipt in self._unanswered:
            if receipt.event_key == event.key:
                receipt.done.set_exception(error)
        self._unanswered = [each for each in self._unanswered if not each.done.done()]

    def end_turn(self) -> list[Drain]:
        """Answers the notices that have nothing more to wait for. Returns the drains with news."""
        now = self._services.now()
        for receipt in self._unanswered:
            if receipt not in self.unstored or (receipt.is_safe and not self.is_current):
                receipt.done.set_result(None)
            elif self.error and not isinstance(self.error, TimedOut | Conflict):
                receipt.done.set_exception(self.error)
        self._unanswered = [each for each in self._unanswered if not each.done.done()]
        self.unsaved_since = None if self.is_saved else self.unsaved_since or now
        if self.unsaved_since and now - self.unsaved_since > _GIVE_UP_AFTER:
            self.rows, self.unstored = self.stored, []
        news, self._news = list(self._news.values()), {}
        return news

    def _read(self, *, lazy: bool, with_closed: bool) -> Callable[[], None]:
        """Reads the rows, on a thread of the pool."""
        key, tx = self._key, self._services.begin(self._key.cluster)
        events = tx.get(VM_EVENTS, key.vm) or VmEvents()
        skip = lazy and not _claimed(events, key)
        drains = {} if skip else _open_drains(tx, key)
        if any(not (each.ending or each.key in drains) for each in _claimed(events, key)):
            tx.forget(VM_EVENTS, key.vm)  # its drain has closed between the two reads, or is lost
            events = tx.get(VM_EVENTS, key.vm) or VmEvents()
        unreadable = tx.unreadable(DRAINS)
        for event in _claimed(events, key):
            if error := unreadable.get(f"{key.vm}|{event.key}"):
                raise error
            if with_closed and event.record and event.key not in drains:
                closed = tx.get(CLOSED_DRAINS, event.record)
                drains |= {event.key: closed} if closed else {}
        return partial(self._take_read, tx, VmRows(events, drains), skip)

    def _take_read(self, tx: Transaction, theirs: VmRows, skipped_drains: bool) -> None:
        whole = theirs
        for drain in map(claims.upgraded, theirs.drains.values()):
            event = event_matching.find(theirs.events, drain.event)
            if not drain.closed:
                whole = whole.with_drain(*((drain, event) if event else claims.restored(drain)))
        notices = [(receipt.received, receipt.event_key) for receipt in self.unstored]
        self.rows, keys = rebase.rebase(self.stored, self.rows, notices, whole)
        for receipt, key in zip(self.unstored, keys, strict=True):
            receipt.event_key = key
        self.stored, self._tx = theirs, tx
        self._has_read, self._skipped_drains = True, skipped_drains

    def _write(
        self, tx: Transaction, stored: VmRows, rows: VmRows, receipts: list[Receipt]
    ) -> Callable[[], None]:
        """Writes the rows, on a thread of the pool."""
        unchecked = self._skipped_drains and rows.drains and not stored.drains
        if unchecked and _open_drains(tx, self._key):
            raise Conflict("The VM has an open drain already.")
        tx.put(VM_EVENTS, self._key.vm, rows.events)
        for key, drain in rows.drains.items():
            if drain != stored.drains.get(key):
                journal.stage(tx, stored.drains.get(key), drain)
        tx.commit()
        return partial(self._take_write, rows, receipts)

    def _take_write(self, written: VmRows, receipts: list[Receipt]) -> None:
        noticed = {each.event_key for each in receipts if not each.received.marked_by}
        for key, drain in written.drains.items():
            before = self.stored.drains.get(key)
            if not (before and before.closed) and (not before or drain.closed or key in noticed):
                self._news[drain.id] = drain
            if before:  # a write that seemed to fail may have stored entries that are still new
                announced = (each for each in before.timeline if each not in self._unannounced)
                before = replace(before, timeline=tuple(announced))
            journal.announce(self._services, before, drain)
            self._unannounced -= set(drain.timeline)
        for receipt in receipts:
            receipt.is_safe = True
        self.unstored = [each for each in self.unstored if each not in receipts]
        self.stored = written

    def _start_call(self, call: Callable[[], Callable[[], None]]) -> None:
        self._call = self._services.now(), self._store.calls.submit(call)
        self._finish_call()

    def _finish_call(self) -> None:
        """Waits for the call under way while there is patience left, and takes in its result."""
        if not self._call:
            return
        began, future = self._call
        its_time = self._full_patience - (self._services.now() - began).total_seconds()
        self._wait(future, min(self._patience, its_time))
        if not future.done():
            self.error = _timed_out()
            self._call = None if future.cancel() else self._call
            return
        self._call = None
        try:
            take_in = future.result()
        except Conflict as error:
            self.error = error
            raise
        except Unavailable as error:
            self.error = error
        else:
            self.error = None
            take_in()

    def _wait[T](self, future: Future[T], seconds: float) -> None:
        began = self._services.now()
        wait([future], timeout=max(0, seconds))
        self._patience -= (self._services.now() - began).total_seconds()


def _timed_out() -> TimedOut:
    return TimedOut(f"{_TABLE} did not answer in time.")


def _claimed(events: VmEvents, key: DrainKey) -> list[VmEvent]:
    return [event for event in events.events if event.claimed and event.type == key.event_type]


def _open_drains(tx: Transaction, key: DrainKey) -> dict[str, Drain]:
    drains = tx.all(DRAINS, f"{key.vm}|").values()
    return {drain.event: drain for drain in drains if drain.event_type == key.event_type}
