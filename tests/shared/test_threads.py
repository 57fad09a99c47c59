"""Reads that are asked for together are made together, on real threads."""

import threading

import pytest

from shared.model.errors import Unavailable
from shared.threads import Batches

WAIT = 60


class Service:
    """It knows the even keys. Its calls for one key hang until it is let go."""

    def __init__(self, error=None):
        self.hanging, self.go_on, self.error = threading.Semaphore(0), threading.Event(), error
        self.calls = []
        self.batches = Batches(self.one, self.many, 5)

    def one(self, key):
        self.hanging.release()
        self.go_on.wait(WAIT)
        return None if key % 2 else -key

    def many(self, keys):
        self.calls.append(keys)
        if self.error:
            raise self.error
        return {key: -key for key in keys if not key % 2}

    def ask_while_busy(self, keys):
        for key in (100, 102, 104):
            self.batches.get(key)
            assert self.hanging.acquire(timeout=WAIT)
        answers = [self.batches.get(key) for key in keys]
        self.go_on.set()
        return answers


def test_keys_that_come_while_calls_are_under_way_share_calls_and_each_gets_its_own_answer():
    service = Service()
    answers = [each.result(WAIT) for each in service.ask_while_busy(range(40))]
    assert answers == [None if key % 2 else -key for key in range(40)]
    assert 0 < len(service.calls) < 20
    assert max(map(len, service.calls)) <= 5


def test_a_shared_call_that_fails_fails_for_each_of_its_keys():
    service = Service(Unavailable("down"))
    answers = service.ask_while_busy(range(10))
    for each in answers:
        each.exception(WAIT)
    assert service.calls
    for key in (key for keys in service.calls for key in keys):
        with pytest.raises(Unavailable):
            answers[key].result()


def test_a_few_keys_wait_for_the_call_under_way_although_threads_are_free(monkeypatch):
    monkeypatch.setattr("shared.threads._TO_SHARE", WAIT)
    service = Service()
    service.batches.get(100)
    assert service.hanging.acquire(timeout=WAIT)
    answers = [service.batches.get(key) for key in (1, 2, 3)]
    assert not service.hanging.acquire(timeout=0.05)
    service.go_on.set()
    assert [each.result(WAIT) for each in answers] == [None, -2, None]
