"""The work queue gives each key to one worker at a time, and puts the most urgent work first.

When many VMs are about to go, the order matters. A pod that is evicted before every such node is
cordoned may start on one of them, and writing 200 rows takes longer than cordoning 200 nodes. So
within a cluster, cordons go first, then evictions by deadline, then writes.

Every wait is bounded, and grows with the number of keys that have urgent work. One notice waits
for nothing. Of 200, each eviction waits up to 10 s for the cordons, and each write up to 60 s for
the evictions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import partial
from threading import Lock
from typing import Protocol

from shared.threads import Threads

#: A worker may wait a minute for its evictions, so no key should have to wait for a thread.
_MOST_WORKERS = 2000
_SECOND = timedelta(seconds=1)
_NEVER = datetime.max.replace(tzinfo=UTC)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
#: Notices for many VMs do not arrive in the same moment. This is how long the next one is
#: waited for: so much for each other key that has urgent work, up to the limit.
_LULL_EACH, _LONGEST_LULL = 0.02 * _SECOND, 0.15 * _SECOND


class Priority(IntEnum):
    """Names what a key is about to do. The lowest number is the most urgent."""

    CORDON = 0
    EVICT = 1
    #: Anything else. It waits for no other work, and holds none up.
    CHECK = 2
    #: Asks for a place under drain.max_optional. Two at once would only make each other retry.
    ADMIT = 3
    WRITE = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class _Order:
    """Says what the work of one priority waits for, within its cluster."""

    #: It waits while other keys have work of these priorities.
    after: tuple[Priority, ...] = ()
    #: That work counts as stuck once no key has begun or ended it for this long.
    stuck_after: timedelta = timedelta()
    #: It waits at most this long for each key that has urgent work, and `longest` in all.
    wait_each: timedelta = timedelta()
    longest: timedelta = timedelta()
    #: So many keys may do it at once, until one has waited for `longest`.
    at_once: int = _MOST_WORKERS


_ORDER = {
    Priority.CORDON: _Order(),
    Priority.EVICT: _Order(
        after=(Priority.CORDON,), stuck_after=_SECOND, wait_each=_SECOND / 10, longest=10 * _SECOND
    ),
    Priority.CHECK: _Order(),
    Priority.ADMIT: _Order(at_once=1, longest=10 * _SECOND),
    Priority.WRITE: _Order(
        after=(Priority.CORDON, Priority.EVICT),
        stuck_after=5 * _SECOND,
        wait_each=0.3 * _SECOND,
        longest=60 * _SECOND,
        at_once=8,
    ),
}
_URGENT = (Priority.CORDON, Priority.EVICT, Priority.WRITE)


class Key(Protocol):
    """A key names a piece of work. Only the keys of one cluster wait for each other."""

    @property
    def cluster(self) -> Hashable:
        """Returns the cluster that the work is in."""


class Clock(Protocol):
    """The queue gets the time and its alarm from the app's services."""

    def now(self) -> datetime:
        """Returns the present time."""

    def call_later(self, seconds: float, work: Callable[[], None]) -> Callable[[], None]:
        """Runs `work` after that long, and returns the call that cancels it."""


@dataclass(eq=False)
class _Item[M, R]:
    """Holds all that the queue knows of one key. It is only touched under the queue's lock."""

    #: The log context of the invocation that last added the key.
    context: Context
    #: From when on a worker is wanted, at each priority that somebody has asked for.
    wanted: dict[Priority, datetime] = field(default_factory=dict)
    messages: list[M] = field(default_factory=list)
    #: The futures that the next worker's result goes to.
    waiters: list[Future[R]] = field(default_factory=list)
    last_result: R | None = None
    deadline: datetime = _NEVER
    #: The priority that its worker began at, and the one that it has now. None without a worker.
    began_as: Priority | None = None
    doing: Priority | None = None
    #: While its worker waits to go on at the priority `doing`: since when, and its signal.
    blocked: tuple[datetime, Future[None]] | None = None
    write_refused_since: datetime | None = None

    def work(self, now: datetime) -> Priority | None:
        """Returns the priority that it works at, or else the most urgent one that is due."""
        if self.doing is not None:
            return self.doing
        return min((each for each, at in self.wanted.items() if at <= now), default=None)


@dataclass
class _Load:
    """Counts one cluster's keys by priority: all that have such work, and those that do it now."""

    keys: Counter[Priority | None] = field(default_factory=Counter)
    running: Counter[Priority | None] = field(default_factory=Counter)

    @property
    def urgent(self) -> int:
        """Returns the number of keys that have something to cordon, to evict or to write."""
        return sum(self.keys[priority] for priority in _URGENT)


@dataclass
class Turn[K: Key, M]:
    """A turn is one worker's time with one key. The worker says through it what it is doing."""

    queue: "WorkQueue[K, M, object]"
    key: K
    #: What was added with the key since its last turn.
    messages: list[M]
    #: Calls to make once the key is free again, because they may be slow and nothing needs them.
    afterwards: list[Callable[[], None]] = field(default_factory=list)

    def begin(self, priority: Priority, deadline: datetime | None = None) -> int:
        """Waits until work of this priority may go on. Returns how many keys have urgent work."""
        return self.queue._begin(self.key, priority, deadline)

    def may_write(self) -> bool:
        """Says whether a write would now delay no other key's cordon or evictions."""
        return self.queue._may_write(self.key)

    def come_back(self, at: datetime, priority: Priority) -> None:
        """Asks for another turn at that time."""
        self.queue._add(self.key, priority, at, [], None)


class WorkQueue[K: Key, M, R]:
    """Runs `work` for each key that is added, on threads of its own.

    Adding a key again before its turn has begun costs nothing: the turn gets every message. A key
    that is added during its turn gets another one afterwards.
    """

    def __init__(self, clock: Clock, work: Callable[[Turn[K, M]], R]) -> None:
        self._clock, self._work = clock, work
        self._workers = Threads(_MOST_WORKERS, thread_name_prefix="drain")
        self._lock = Lock()
        self._items: dict[K, _Item[M, R]] = {}
        #: By cluster and priority, when a key last began or ended such work.
        self._moved: dict[tuple[Hashable, Priority | None], datetime] = {}
        #: When the alarm is set for, and the call that cancels it.
        self._alarm: tuple[datetime, Callable[[], None]] | None = None

    def add(self, key: K, priority: Priority, *messages: M, delay: float = 0) -> Future[R]:
        """Asks for a turn after `delay` seconds. The future gets the result of the next turn."""
        result = Future[R]()
        self._add(key, priority, self._clock.now() + delay * _SECOND, list(messages), result)
        return result

    def results(self) -> dict[K, R | None]:
        """Returns the last result of each key that has a turn now, or one to come."""
        with self._lock:
            return {key: item.last_result for key, item in self._items.items()}

    def _add(
        self, key: K, priority: Priority, at: datetime, messages: list[M], waiter: Future[R] | None
    ) -> None:
        with self._lock:
            item = self._items.setdefault(key, _Item(copy_context()))
            item.context = copy_context() if waiter else item.context
            item.wanted[priority] = min(at, item.wanted.get(priority, at))
            item.messages += messages
            item.waiters += [waiter] if waiter else []
        self._dispatch()

    def _begin(self, key: K, priority: Priority, deadline: datetime | None) -> int:
        go_on = Future[None]()
        with self._lock:
            item, now = self._items[key], self._clock.now()
            self._set_doing(key, priority, now)
            item.deadline, item.blocked = deadline or item.deadline, (now, go_on)
        urgent = self._dispatch()[key.cluster].urgent
        wait([go_on], timeout=None)
        return urgent

    def _may_write(self, key: K) -> bool:
        """Says whether the key may write in this turn. One that has waited long enough may."""
        with self._lock:
            item, now = self._items[key], self._clock.now()
            load = self._loads(now)[key.cluster]
            if item.doing is not None:  # its own work is no reason to wait
                load.keys[item.doing] -= 1
                load.keys[Priority.WRITE] += 1
            since = item.write_refused_since or now
            allowed = item.began_as is Priority.WRITE or (
                self._may_begin_at(key, Priority.WRITE, since, load) <= now
            )
            item.write_refused_since = None if allowed else since
            return allowed

    def _dispatch(self) -> dict[Hashable, _Load]:
        """Starts or unblocks each key whose turn has come, and sets the alarm for the next."""
        with self._lock:
            now, steps, next_time = self._clock.now(), [], _NEVER
            loads = self._loads(now)
            for key, item in sorted(self._items.items(), key=lambda pair: pair[1].deadline):
                if item.doing is not None and not item.blocked:
                    continue
                priority, load = item.work(now), loads[key.cluster]
                times = [] if item.blocked else [at for at in item.wanted.values() if at > now]
                if priority is not None:
                    since = item.blocked[0] if item.blocked else item.wanted[priority]
                    times.append(self._may_begin_at(key, priority, since, load))
                    if times[-1] <= now:
                        load.running[priority] += 1
                        steps.append(self._let_go(key, priority, now))
                        continue
                next_time = min([next_time, *times])
            self._set_alarm(next_time, now)
        for step in steps:
            step()
        return loads

    def _loads(self, now: datetime) -> dict[Hashable, _Load]:
        loads: dict[Hashable, _Load] = defaultdict(_Load)
        for key, item in self._items.items():
            if (priority := item.work(now)) is not None:
                load = loads[key.cluster]
                load.keys[priority] += 1
                if item.doing is not None and not item.blocked:
                    # A turn that began as a write keeps that place until it ends.
                    load.running[
                        item.began_as if item.began_as is Priority.WRITE else priority
                    ] += 1
        return loads

    def _may_begin_at(self, key: K, priority: Priority, since: datetime, load: _Load) -> datetime:
        """Returns when work that has waited since that time may begin, unless something changes."""
        order = _ORDER[priority]
        if load.running[priority] >= order.at_once:
            return since + order.longest
        if not order.after:
            return since
        moved = max(self._moved.get((key.cluster, each), _LONG_AGO) for each in order.after)
        if any(load.keys[each] for each in order.after):
            quiet_for = order.stuck_after
        else:
            quiet_for = min(_LULL_EACH * (load.urgent - 1), _LONGEST_LULL)
        return min(moved + quiet_for, since + min(order.wait_each * load.urgent, order.longest))

    def _let_go(self, key: K, priority: Priority, now: datetime) -> Callable[[], object]:
        """Returns the call that unblocks the key's worker, or starts one. It needs no lock."""
        item = self._items[key]
        if item.blocked:
            go_on, item.blocked = item.blocked[1], None
            return partial(go_on.set_result, None)
        turn = Turn[K, M](self, key, item.messages)  # type: ignore[arg-type]
        waiters, item.waiters, item.messages, item.wanted = item.waiters, [], [], {}
        item.began_as = priority
        self._set_doing(key, priority, now)
        return partial(item.context.copy().run, self._workers.submit, self._serve, turn, waiters)

    def _serve(self, turn: Turn[K, M], waiters: list[Future[R]]) -> None:
        """Runs one turn on a worker's thread, frees the key, and hands out the result."""
        result = None
        try:
            result = self._work(turn)
        except Exception as error:
            answers = [partial(waiter.set_exception, error) for waiter in waiters]
        else:
            answers = [partial(waiter.set_result, result) for waiter in waiters]
        with self._lock:
            item = self._items[turn.key]
            self._set_doing(turn.key, None, self._clock.now())
            item.began_as, item.last_result = None, result
            if not item.wanted:
                del self._items[turn.key]
        for answer in answers:
            answer()
        self._dispatch()
        for call in turn.afterwards:
            call()

    def _set_doing(self, key: K, priority: Priority | None, now: datetime) -> None:
        """Changes what the key is doing, and notes that its cluster's work has moved."""
        item = self._items[key]
        self._moved[key.cluster, item.doing] = self._moved[key.cluster, priority] = now
        item.doing = priority

    def _set_alarm(self, at: datetime, now: datetime) -> None:
        """Makes sure that the queue is dispatched again at that time, or before."""
        if at >= (self._alarm[0] if self._alarm else _NEVER):
            return
        if self._alarm:
            self._alarm[1]()
        self._alarm = at, self._clock.call_later((at - now).total_seconds(), self._ring)

    def _ring(self) -> None:
        with self._lock:
            if self._alarm:  # it is another alarm, if this one was replaced just as it rang
                self._alarm[1]()
            self._alarm = None
        self._dispatch()
