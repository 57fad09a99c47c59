"""The work queue gives each key to one worker at a time, and puts the most urgent work first.

When many VMs are about to go, the order matters. A pod that is evicted before every such node is
cordoned may start on one of them, and writing 200 rows takes longer than cordoning 200 nodes. So
cordons go first, then evictions by deadline, then writes.

Every wait is bounded, and grows with the number of keys that have urgent work. One notice waits
for nothing. Of 200, each eviction waits up to 10 s for the cordons, and each write up to 60 s for
the evictions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import partial
from operator import itemgetter
from threading import Lock
from typing import NamedTuple

from shared.services import Services
from shared.threads import Threads

#: A worker may wait a minute for its evictions, so no key should have to wait for a thread.
_MOST_WORKERS = 2000
_NEVER, _LONG_AGO = datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)
#: Notices for many VMs do not arrive in the same moment. These are the seconds that the next one
#: is waited for: so many for each other key that has urgent work, up to the limit.
_LULL_EACH, _LONGEST_LULL = 0.02, 0.15
#: A dispatch goes through every key. So after one, the queue rests this long for each 50 keys.
_REST, _KEYS_PER_REST = timedelta(milliseconds=5), 50


class Priority(IntEnum):
    """Names what a key is about to do. The lowest number is the most urgent."""

    CORDON = 0
    EVICT = 1
    #: Anything else. It waits for no other work, and holds none up.
    CHECK = 2
    #: Asking for a place under drain.max_optional. Two at once would only make each other retry.
    ADMIT = 3
    #: Bringing the table up to date with what has been done.
    WRITE = 4


class _Order(NamedTuple):
    """Says what the work of one priority waits for. Its times are in seconds."""

    #: It waits while other keys have work of these priorities.
    after: tuple[Priority, ...] = ()
    #: That work counts as stuck once no key has begun or ended it for this long.
    stuck_after: float = 0
    #: It waits at most this long for each key that has urgent work, and `longest` in all.
    wait_each: float = 0
    longest: float = 0
    #: So many keys may do it at once, until one has waited for `longest`.
    at_once: int = _MOST_WORKERS


_ON_THE_NODE = (Priority.CORDON, Priority.EVICT)
_PARTS_OF_A_WRITE = (Priority.EVICT, Priority.CHECK)
_ORDER = {
    Priority.CORDON: _Order(),
    Priority.EVICT: _Order((Priority.CORDON,), stuck_after=1, wait_each=0.1, longest=10),
    Priority.CHECK: _Order(),
    Priority.ADMIT: _Order(longest=10, at_once=1),
    Priority.WRITE: _Order(_ON_THE_NODE, stuck_after=5, wait_each=0.3, longest=60, at_once=8),
}


class _Waiter[R](NamedTuple):
    """A waiter's future gets the first result of its key that `until` accepts."""

    future: Future[R]
    until: Callable[[R], bool]


@dataclass(eq=False)
class _Item[M, R]:
    """Holds all that the queue knows of one key. It is only touched under the queue's lock."""

    #: The log context of the invocation that last added the key.
    context: Context = field(default_factory=Context)
    #: From when on a worker is wanted, at each priority that somebody has asked for.
    wanted: dict[Priority, datetime] = field(default_factory=dict)
    messages: list[M] = field(default_factory=list)
    waiters: list[_Waiter[R]] = field(default_factory=list)
    last_result: R | None = None
    deadline: datetime = _NEVER
    #: What its worker is doing, or is waiting to do. It is None while the key has no worker.
    doing: Priority | None = None
    #: While its worker waits for other keys: since when, and the signal to go on.
    blocked: tuple[datetime, Future[int]] | None = None

    def work(self, now: datetime) -> Priority | None:
        """Returns the priority that it works at, or else the most urgent one that is due."""
        if self.doing is not None:
            return self.doing
        return min((each for each, at in self.wanted.items() if at <= now), default=None)


class WorkQueue[K, M, R]:
    """Calls `work` with each key that is added, and with the messages that came with it.

    One such call is a turn. Adding a key again before its turn has begun costs nothing: the turn
    gets every message. A key that is added during its turn gets another one afterwards.
    """

    def __init__(self, services: Services, work: Callable[[K, list[M]], R]) -> None:
        self._services, self._work = services, work
        self._workers = Threads(_MOST_WORKERS, thread_name_prefix="drain")
        self._lock = Lock()
        self._items: dict[K, _Item[M, R]] = defaultdict(_Item)
        #: When a key last began or ended work of each priority.
        self._moved: dict[Priority | None, datetime] = {}
        self._rests_until = _LONG_AGO
        #: When the alarm is set for, and the call that cancels it.
        self._alarm: tuple[datetime, Callable[[], None]] = _NEVER, lambda: None

    def add(
        self,
        key: K,
        priority: Priority,
        *messages: M,
        at: datetime | None = None,
        until: Callable[[R], bool] = lambda _: True,
    ) -> Future[R]:
        """Asks for a turn, now or `at`. The future gets the first result that `until` accepts."""
        waiter, at = _Waiter(Future[R](), until), at or self._services.now()
        with self._lock:
            item = self._items[key]
            item.context = copy_context()
            item.wanted[priority] = min(at, item.wanted.get(priority, at))
            item.messages += messages
            item.waiters.append(waiter)
            has_worker = item.doing is not None
        if not has_worker:  # otherwise the end of its turn does that
            self._dispatch()
        return waiter.future

    def begin(self, key: K, priority: Priority, deadline: datetime | None = None) -> int:
        """Waits, within the key's turn, until work of this priority may go on.

        It returns the number of keys that have urgent work. A turn that began as a write has
        waited for all others already, and stays one unless it has to cordon.
        """
        go_on = Future[int]()
        with self._lock:
            item, now = self._items[key], self._services.now()
            stays_a_write = item.doing is Priority.WRITE and priority in _PARTS_OF_A_WRITE
            if stays_a_write or item.doing is priority is Priority.CORDON:
                return 1
            self._set_doing(item, priority, now)
            item.deadline, item.blocked = deadline or item.deadline, (now, go_on)
        self._dispatch()
        wait([go_on], timeout=None)
        return go_on.result()

    def may_write(self, key: K) -> bool:
        """Says, within the key's turn, whether a write would delay no other key's urgent work."""
        with self._lock:
            now = self._services.now()
            others = (item.work(now) for other, item in self._items.items() if other != key)
            return self._items[key].doing is Priority.WRITE or set(_ON_THE_NODE).isdisjoint(others)

    def results(self) -> dict[K, R | None]:
        """Returns the last result of each key that has a turn now, or one to come."""
        with self._lock:
            return {key: item.last_result for key, item in self._items.items()}

    def _dispatch(self, *, by_alarm: bool = False) -> None:
        """Starts or unblocks each key whose time has come, and sets the alarm for the next."""
        with self._lock:
            now, steps, times = self._services.now(), [], [_NEVER]
            if now < self._rests_until and not by_alarm:
                if self._rests_until < self._alarm[0]:
                    self._set_alarm(self._rests_until, now)
                return
            self._rests_until = now + len(self._items) // _KEYS_PER_REST * _REST
            work = {key: item.work(now) for key, item in self._items.items()}
            keys = Counter(work.values())
            urgent = sum(keys[priority] for priority in (*_ON_THE_NODE, Priority.WRITE))
            gates = {priority: self._gate(priority, keys, urgent) for priority in Priority}
            running, waiting = Counter[Priority](), []
            for key, item in self._items.items():
                if item.doing is not None and not item.blocked:
                    running[item.doing] += 1
                elif (priority := work[key]) is not None:
                    waiting.append((item.deadline, key, priority, item))
                if item.doing is None:
                    times += [at for at in item.wanted.values() if at > now]
            for _, key, priority, item in sorted(waiting, key=itemgetter(0)):
                since = item.blocked[0] if item.blocked else item.wanted[priority]
                order, (opens, limit) = _ORDER[priority], gates[priority]
                full = running[priority] >= order.at_once
                at = since + timedelta(seconds=order.longest) if full else min(opens, since + limit)
                if at <= now:
                    running[priority] += 1
                    steps.append(self._let_go(key, priority, now, urgent))
                else:
                    times.append(at)
            if by_alarm or min(times) < self._alarm[0]:
                self._set_alarm(min(times), now)
        for step in steps:
            # If no thread can be started, the pool still runs the turn when one of its own is free.
            with suppress(RuntimeError):
                step()

    def _gate(
        self, priority: Priority, keys: Counter[Priority | None], urgent: int
    ) -> tuple[datetime, timedelta]:
        """Returns when such work may begin if nothing changes, and the longest that a key waits."""
        order = _ORDER[priority]
        moved = max((self._moved.get(each, _LONG_AGO) for each in order.after), default=_LONG_AGO)
        lull = min(_LULL_EACH * max(0, urgent - 1), _LONGEST_LULL)
        quiet_for = order.stuck_after if any(keys[each] for each in order.after) else lull
        limit = min(order.wait_each * urgent, order.longest)
        return moved + timedelta(seconds=quiet_for), timedelta(seconds=limit)

    def _let_go(
        self, key: K, priority: Priority, now: datetime, urgent: int
    ) -> Callable[[], object]:
        """Returns the call that unblocks the key's worker, or starts one. It needs no lock."""
        item = self._items[key]
        if item.blocked:
            go_on, item.blocked = item.blocked[1], None
            return partial(go_on.set_result, urgent)
        turn = partial(self._turn, key, item.messages, item.waiters)
        item.messages, item.waiters, item.wanted = [], [], {}
        self._set_doing(item, priority, now)
        return partial(item.context.copy().run, self._workers.submit, turn)

    def _turn(self, key: K, messages: list[M], waiters: list[_Waiter[R]]) -> None:
        """Runs one turn on a worker's thread, hands out its result, and frees the key."""
        result = None
        try:
            result = self._work(key, messages)
            for waiter in waiters:
                if waiter.until(result):
                    waiter.future.set_result(result)
        except Exception as error:
            for waiter in waiters:
                waiter.future.set_exception(error)
        with self._lock:
            item = self._items[key]
            self._set_doing(item, None, self._services.now())
            item.last_result = result
            item.waiters += (waiter for waiter in waiters if not waiter.future.done())
            if not item.wanted:
                del self._items[key]
        self._dispatch()

    def _set_doing(self, item: _Item[M, R], priority: Priority | None, now: datetime) -> None:
        """Changes what a key is doing, and notes that the work of both priorities has moved."""
        self._moved[item.doing] = self._moved[priority] = now
        item.doing = priority

    def _set_alarm(self, at: datetime, now: datetime) -> None:
        """Replaces the alarm that dispatches the queue when no key is added and no turn ends."""
        self._alarm[1]()
        self._alarm = _NEVER, lambda: None
        if at != _NEVER:
            ring = partial(self._dispatch, by_alarm=True)
            self._alarm = at, self._services.call_later((at - now).total_seconds(), ring)
