"""The work queue on real threads, with the real clock. No test here depends on how fast it runs."""

import random
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from drain.queue import Priority, WorkQueue
from shared.services import Services

WAIT = 60


class RealClock:
    now = Services.now
    call_later = Services.call_later


class StoppedClock:
    """Time passes only when a test says so, so that no limit on a wait can run out by chance."""

    def __init__(self):
        self.time, self.alarm = datetime(2026, 3, 10, tzinfo=UTC), None

    def now(self):
        return self.time

    def call_later(self, seconds, work):
        self.alarm = work
        return lambda: None

    def advance(self, seconds):
        self.time += timedelta(seconds=seconds)
        if self.alarm:
            self.alarm()


@pytest.fixture(autouse=True)
def _threads_switch_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def soon(milliseconds):
    return datetime.now(UTC) + timedelta(milliseconds=milliseconds)


def until(condition):
    pause = threading.Event()
    for _ in range(WAIT * 200):
        if condition():
            return
        pause.wait(0.005)
    raise AssertionError("it did not come about")


@pytest.mark.parametrize("seed", range(3))
def test_under_stress_each_message_is_handled_once_and_no_key_has_two_workers(seed):
    keys = list(range(12))
    busy = {key: threading.Lock() for key in keys}
    handled, overlaps, returns = defaultdict(list), [], Counter()

    def work(key, messages):
        if not busy[key].acquire(blocking=False):
            overlaps.append(key)
            return []
        try:
            luck = random.Random(f"{seed}/{messages}")
            handled[key] += messages
            for priority in luck.sample([Priority.CORDON, Priority.EVICT, Priority.ADMIT], 2):
                queue.begin(key, priority)
                queue.may_write(key)
            if messages and luck.random() < 0.3:
                returns[key] = 1
                queue.add(key, Priority.WRITE, at=soon(2))
            else:
                returns[key] = 0
            if messages and luck.random() < 0.1:
                raise KeyError(messages)
            return messages
        finally:
            busy[key].release()

    queue = WorkQueue(RealClock(), work)

    def send(sender):
        luck, sent = random.Random(f"{seed}/{sender}"), []
        for number in range(150):
            key, message = luck.choice(keys), (sender, number)
            result = queue.add(key, luck.choice(list(Priority)), message, at=soon(luck.random()))
            sent.append((key, message, result))
            if luck.random() < 0.03:
                result.exception(WAIT)
        return sent

    with ThreadPoolExecutor(8) as senders:
        sent = [each for some in senders.map(send, range(8)) for each in some]
    for _, message, result in sent:
        error = result.exception(WAIT)
        assert message in (error.args[0] if error else result.result())
    until(lambda: not queue.results())

    assert overlaps == []
    assert not any(returns.values())
    for key in keys:
        own = [message for its_key, message, _ in sent if its_key == key]
        # Sorting is stable, so this also shows that each sender's messages came in order.
        assert sorted(handled[key], key=lambda message: message[0]) == own


class Drains:
    """Each key cordons when it is let, then evicts when it is let, and then writes."""

    def __init__(self, count):
        self.clock, self.steps = StoppedClock(), []
        self.keys = list(range(count))
        self.may_cordon = {key: threading.Event() for key in self.keys}
        self.may_evict = threading.Event()
        self.queue = WorkQueue(self.clock, self._work)
        for key in self.keys:
            self.queue.add(key, Priority.CORDON, "notice")

    def _work(self, key, messages):
        if messages:
            self.may_cordon[key].wait(WAIT)
            self.steps.append("cordon")
            self.queue.begin(key, Priority.EVICT)
            self.steps.append("evicting")
            self.may_evict.wait(WAIT)
            self.steps.append("evicted")
        if self.queue.may_write(key):
            self.steps.append("write")
        else:
            self.queue.add(key, Priority.WRITE)

    def run_until(self, step, count, *, seconds_each=0.0):
        until(lambda: self.clock.advance(seconds_each) or self.steps.count(step) >= count)

    def finish(self):
        for event in (*self.may_cordon.values(), self.may_evict):
            event.set()
        self.run_until("write", len(self.keys), seconds_each=0.01)


def test_every_cordon_goes_before_any_eviction_and_every_eviction_before_any_write():
    drains = Drains(50)
    for key in drains.keys:
        drains.may_cordon[key].set()
    drains.run_until("cordon", 50)
    drains.run_until("evicting", 50, seconds_each=0.001)
    drains.may_evict.set()
    drains.run_until("evicted", 50)
    drains.finish()
    order = ["cordon", "evicting", "evicted", "write"]
    assert drains.steps == sorted(drains.steps, key=order.index)


def test_a_cordon_that_hangs_holds_the_other_evictions_only_until_it_counts_as_stuck():
    drains = Drains(50)
    for key in drains.keys[1:]:
        drains.may_cordon[key].set()
    drains.run_until("cordon", 49)
    drains.clock.advance(0.9)
    assert "evicting" not in drains.steps
    drains.run_until("evicting", 49, seconds_each=0.01)
    assert drains.steps.count("cordon") == 49
    drains.finish()


def test_one_notice_waits_for_nothing_even_beside_a_check_that_hangs():
    hanging = threading.Event()

    def work(key, messages):
        if key == "check":
            return hanging.wait(WAIT)
        queue.begin(key, Priority.EVICT)
        return queue.may_write(key)

    queue = WorkQueue(StoppedClock(), work)
    queue.add("check", Priority.CHECK)
    assert queue.add("notice", Priority.CORDON).result(WAIT) is True
    hanging.set()


def test_a_long_queue_rests_between_dispatches_and_loses_no_key():
    clock, turns = StoppedClock(), []
    queue = WorkQueue(clock, lambda key, messages: turns.append(key))
    for key in range(100):
        queue.add(key, Priority.CHECK, at=clock.now() + timedelta(hours=1))
    results = [queue.add(key, Priority.CORDON) for key in range(100)]
    assert turns == []
    clock.advance(0.01)
    for result in results:
        result.result(WAIT)
    assert sorted(turns) == list(range(100))
