"""Decides which of a cluster's evictions are sent next. It does no I/O and reads no clock.

Each eviction under a PodDisruptionBudget rewrites that budget's status. The API server retries one
that conflicts 20 times, 0.5 s apart, and all that time it takes up one of our places. So only a few
are in flight for one budget, and the other places serve other pods.

Nothing waits to learn the budgets. A namespace counts as one budget at first, and its budgets are
read, beside the first evictions, only if that would keep a pod waiting.
"""

import math
from bisect import insort
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from heapq import heappop, heappush

from shared.model.kube_objects import Eviction, Pod

THROTTLED = "the API server is throttling requests"
#: At most this many evictions are in flight for one budget. Fewer would be slower, because the
#: disruption controller's own writes conflict with each too.
PER_BUDGET = 4
#: If a namespace's budgets have not been read after this many seconds, its pods go without them.
_READ_WAIT = 0.5
#: After a 429, the pod waits at least this long, and other pods with a deadline at most this long.
_SHORT_PAUSE = 1.0
_UNKNOWN = "?"


@dataclass(eq=False, kw_only=True)
class QueuedEviction:
    """A QueuedEviction is one pod's eviction. Its times are those of a monotonic clock."""

    pod: Pod
    grace: int
    dry_run: bool
    #: The pod's VM goes at this time. It is infinite if there is no such time, or that has passed.
    deadline: float
    #: Its callers stop waiting at this time. It is not sent later: the drain may be cancelled.
    expires: float
    not_before: float = -math.inf
    #: This is the name of the pod's PodDisruptionBudget, or None if it has none.
    budget: str | None = _UNKNOWN
    answer: Future[Eviction] = field(default_factory=Future)


class EvictionQueue:
    """Holds the evictions that wait or are in flight. Its caller must hold a lock."""

    def __init__(self, parallel: int, read_budgets: Callable[[str], object]) -> None:
        """Takes a `read_budgets` that starts to read a namespace's budgets and returns at once."""
        self._parallel, self._read_budgets = parallel, read_budgets
        self._jobs: dict[tuple[str, bool], QueuedEviction] = {}
        #: The job with the nearest deadline is first.
        self.waiting: list[QueuedEviction] = []
        self._in_flight: set[QueuedEviction] = set()
        #: Holds, for each namespace whose budgets are being read, when that read began.
        self._reading: dict[str, float] = {}
        self._throttled_at = self._throttled_until = -math.inf
        #: This heap holds the times at which a pause after a 429, or a wait for budgets, ends.
        self._pause_ends: list[float] = []

    def add(self, job: QueuedEviction) -> QueuedEviction:
        """Returns the job that will answer. A pod that two callers ask for is sent once."""
        queued = self._jobs.setdefault((job.pod.uid, job.dry_run), job)
        if queued is job:
            self._wait(job)
        queued.expires = max(queued.expires, job.expires)
        return queued

    def start(self, now: float) -> list[QueuedEviction]:
        """Returns the jobs that are to be sent now, and counts them as in flight."""
        busy = Counter((job.pod.namespace, job.budget) for job in self._in_flight)
        started: list[QueuedEviction] = []
        for job in self.waiting:
            if len(self._in_flight) >= self._parallel:
                break
            lane = job.pod.namespace, job.budget
            if not self._ready_at(job) <= now < job.expires:
                continue
            if busy[lane] < PER_BUDGET or not self._must_take_turns(job, now):
                busy[lane] += 1
                self._in_flight.add(job)
                started.append(job)
        for job in started:
            self.waiting.remove(job)
        return started

    def finish(self, job: QueuedEviction, answer: Eviction | Exception, now: float) -> None:
        """Hands the job its answer, or queues it again if the API server throttled it."""
        self._in_flight.remove(job)
        if isinstance(answer, Exception) or answer.outcome != "throttled":
            self._answer(job, answer)
            return
        self._throttled_at = now
        self._throttled_until = max(self._throttled_until, now + answer.retry_after)
        # However long the server asks us to wait, the pod is tried again before its VM goes.
        pause = min(answer.retry_after, (job.deadline - now) / 2)
        job.not_before = now + max(_SHORT_PAUSE, pause)
        self._wait(job)
        for end in (now + _SHORT_PAUSE, job.not_before, self._throttled_until):
            heappush(self._pause_ends, end)
        self.expire(now)

    def next_pause_end(self, now: float) -> float:
        """Returns the next time at which `start` may find more to send, with no answer between."""
        while self._pause_ends and self._pause_ends[0] <= now:
            heappop(self._pause_ends)
        return self._pause_ends[0] if self._pause_ends else math.inf

    def expire_if_paused(self, now: float) -> None:
        """Answers at once the new jobs whose callers would not outwait a Retry-After."""
        if now < max(self._throttled_until, self._throttled_at + _SHORT_PAUSE):
            self.expire(now)

    def expire(self, now: float) -> None:
        """Answers the jobs that cannot be sent before their callers stop waiting."""
        waiting, self.waiting = self.waiting, []
        for job in waiting:
            pause = max(0, self._ready_at(job) - now)
            if now + pause < job.expires:
                self.waiting.append(job)
            else:
                why = THROTTLED if pause else "waiting its turn"
                self._answer(job, Eviction("throttled", why, pause))

    def learn_budgets(self, namespace: str, budget_of: Callable[[Pod], str | None]) -> None:
        """Ends the reading of a namespace's budgets, and gives each of its jobs its own."""
        del self._reading[namespace]
        for job in self._jobs.values():
            if job.pod.namespace == namespace and job.budget == _UNKNOWN:
                job.budget = budget_of(job.pod)

    def _must_take_turns(self, job: QueuedEviction, now: float) -> bool:
        """Says whether PER_BUDGET limits the job, and starts to read its budget if need be."""
        if job.dry_run or job.budget is None:  # neither writes to a budget
            return False
        if job.budget != _UNKNOWN:
            return True
        if (namespace := job.pod.namespace) not in self._reading:
            self._reading[namespace] = now
            heappush(self._pause_ends, now + _READ_WAIT)
            self._read_budgets(namespace)
        return now < self._reading[namespace] + _READ_WAIT

    def _ready_at(self, job: QueuedEviction) -> float:
        """Returns the earliest time at which the job may be sent.

        A 429 pauses every pod for a moment, and a pod with no deadline for the whole Retry-After.
        """
        obeyed = self._throttled_until if job.deadline == math.inf else -math.inf
        return max(job.not_before, self._throttled_at + _SHORT_PAUSE, obeyed)

    def _wait(self, job: QueuedEviction) -> None:
        insort(self.waiting, job, key=lambda each: each.deadline)

    def _answer(self, job: QueuedEviction, answer: Eviction | Exception) -> None:
        del self._jobs[job.pod.uid, job.dry_run]
        if isinstance(answer, Exception):
            job.answer.set_exception(answer)
        else:
            job.answer.set_result(answer)
