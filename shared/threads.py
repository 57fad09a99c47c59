"""Offers a thread pool, and a time limit for a call that has none of its own."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import cache

from shared.model.errors import TimedOut, Unavailable

#: So many calls to one service may be left hanging. Further ones time out without being sent.
_MOST_HANGING = 256

#: In seconds, the longest that a key waits for the call that is under way, to share the next one.
_TO_SHARE = 0.25


class Threads(ThreadPoolExecutor):
    """This pool runs each task with the context variables of the code that submitted it.

    The Functions host drops a log line without an invocation id, which is a context variable.
    """

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Starts the call in a copy of the present context."""
        context = copy_context()
        return super().submit(lambda: context.run(fn, *args, **kwargs))


def in_parallel[T, R](call: Callable[[T], R], items: Sequence[T], at_once: int = 8) -> list[R]:
    """Makes the call for each item, so many at a time, and returns the answers in order."""
    if len(items) <= 1:
        return list(map(call, items))
    with Threads(at_once) as pool:
        return list(pool.map(call, items))


class Batches[K, V]:
    """Fetches a lone key without delay. Keys that come during a call share the next one."""

    def __init__(
        self, one: Callable[[K], V | None], many: Callable[[list[K]], Mapping[K, V]], most: int
    ) -> None:
        """`many` is given at most `most` keys, and leaves out those that it does not find."""
        self._one, self._many, self._most = one, many, most
        self._waiting = deque[tuple[K, Future[V | None]]]()
        self._last_batch: list[Future[V | None]] = []
        # With a few threads, one call that hangs does not hold up the rest.
        self._pool = Threads(3, thread_name_prefix="batch")

    def get(self, key: K) -> Future[V | None]:
        """Asks for a key. The call that answers begins after this one."""
        self._waiting.append((key, answer := Future[V | None]()))
        self._pool.submit(self._send)
        return answer

    def _send(self) -> None:
        """Makes one call for the keys that are waiting, unless another thread has taken them."""
        if 0 < len(self._waiting) < self._most:
            wait(self._last_batch, timeout=_TO_SHARE)
        batch: list[tuple[K, Future[V | None]]] = []
        with suppress(IndexError):
            while len(batch) < self._most:
                batch.append(self._waiting.popleft())
        keys = [key for key, _ in batch]
        self._last_batch = [answer for _, answer in batch] or self._last_batch
        try:
            found = self._many(keys) if len(keys) > 1 else {key: self._one(key) for key in keys}
        except Exception as error:
            for _, answer in batch:
                answer.set_exception(error)
        else:
            for key, answer in batch:
                answer.set_result(found.get(key))


def within[T](seconds: float, service: str, call: Callable[[], T]) -> T:
    """Returns the call's result, or raises TimedOut if it takes longer than `seconds`.

    A call that has timed out goes on, and may still have its effect.
    """
    future = _pool(service).submit(call)
    try:
        return future.result(timeout=seconds)
    except TimeoutError:
        future.cancel()
        raise TimedOut(f"{service} did not answer in time.") from None


def best_effort[T](seconds: float, service: str, call: Callable[[], T]) -> T | None:
    """Returns the call's result, or None if it fails or takes longer than `seconds`."""
    with suppress(Unavailable):
        return within(seconds, service, call)
    return None


@cache
def _pool(service: str) -> Threads:
    return Threads(_MOST_HANGING, thread_name_prefix=service)
