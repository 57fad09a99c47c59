"""Offers a thread pool, and a time limit for a call that has none of its own."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache

from shared.model.errors import TimedOut

#: So many calls to one service may be left hanging. Further ones time out without being sent.
_MOST_HANGING = 256


class Threads(ThreadPoolExecutor):
    """This pool runs each task with the context variables of the code that submitted it.

    The Functions host drops a log line without an invocation id, which is a context variable.
    """

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Starts the call in a copy of the present context."""
        context = copy_context()
        return super().submit(lambda: context.run(fn, *args, **kwargs))


def in_parallel[T, R](call: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Makes the call for each item, eight at a time, and returns the answers in order."""
    if len(items) <= 1:
        return list(map(call, items))
    with Threads(8) as pool:
        return list(pool.map(call, items))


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


@cache
def _pool(service: str) -> Threads:
    return Threads(_MOST_HANGING, thread_name_prefix=service)
