"""Sends one cluster's evictions in parallel, and says what each answer means."""

import math
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

from shared.adapters.kube.eviction_queue import THROTTLED, EvictionQueue, QueuedEviction
from shared.adapters.kube.http import Api, KubeHttp, Refusal
from shared.adapters.kube.pagination import pages
from shared.adapters.kube.workload_manifests import BudgetManifest
from shared.model.errors import Unavailable
from shared.model.kube_objects import Eviction, Pod
from shared.model.text import plain
from shared.workloads.budgets import Budget

# The API server retries conflicts on a budget for up to 11 s. If we hang up before that, it may
# still charge the pod to the budget, but no longer deletes it.
_TIMEOUT = 12.0
_OTHER_UID = re.compile(r"UID in (the )?precondition")


def delete_options(pod: Pod, grace: int) -> dict[str, object]:
    """Returns the DeleteOptions for a pod. Its UID keeps them from hitting a namesake."""
    return {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}}


class Evictor:
    """An Evictor sends the evictions of all of a cluster's drains through one queue."""

    def __init__(self, http: KubeHttp, parallel: int) -> None:
        self._http = http
        self._senders = ThreadPoolExecutor(parallel, thread_name_prefix="evict")
        readers = ThreadPoolExecutor(4, thread_name_prefix="budgets")
        self._lock = threading.Lock()
        self._queue = EvictionQueue(parallel, lambda name: readers.submit(self._read_budgets, name))
        #: The timer next goes off at this time, by the monotonic clock.
        self._wake_at = math.inf

    def evict(
        self,
        pods: Sequence[tuple[Pod, int]],
        within: float,
        deadline: datetime | None = None,
        *,
        dry_run: bool = False,
    ) -> list[Eviction]:
        """Evicts each pod with its grace period, and answers after at most `within` seconds."""
        now = time.monotonic()
        left = deadline.timestamp() - time.time() if deadline else 0
        # A pod whose deadline has passed has probably gone with its VM, so it waits for the rest.
        due, end = now + left if left > 0 else math.inf, now + within
        jobs = (
            QueuedEviction(pod=pod, grace=grace, dry_run=dry_run, deadline=due, expires=end)
            for pod, grace in pods
        )
        with self._lock:
            futures = [self._queue.add(job).answer for job in jobs]
            self._queue.expire_if_paused(now)
            self._send_next()
        if wait(futures, timeout=end - time.monotonic()).not_done:
            with self._lock:
                self._queue.expire(max(end, time.monotonic()))
        unanswered = Eviction("error", "the API server did not answer in time")
        return [future.result() if future.done() else unanswered for future in futures]

    def _send_next(self) -> None:
        """Sends what may be sent now, and sets the timer for the next pause that ends."""
        now = time.monotonic()
        for job in self._queue.start(now):
            self._senders.submit(self._serve, job)
        if (wake_at := self._queue.next_pause_end(now)) < self._wake_at:
            self._wake_at = wake_at
            timer = threading.Timer(wake_at - now, self._wake)
            timer.daemon = True
            timer.start()

    def _wake(self) -> None:
        """Moves the queue on when the timer goes off."""
        with self._lock:
            self._wake_at = math.inf
            self._send_next()

    def _serve(self, job: QueuedEviction) -> None:
        """Sends one eviction on a sender's thread, hands on its answer, and starts the next."""
        answer: Eviction | Exception
        try:
            answer = self._send(job.pod, job.grace, job.dry_run)
        except Exception as error:  # a bug, which its caller is to raise
            answer = error
        with self._lock:
            self._queue.finish(job, answer, time.monotonic())
            self._send_next()

    def _read_budgets(self, namespace: str) -> None:
        """Reads which budget each pod has, for the queue. If the read fails, no pod has one."""
        budgets: list[Budget] = []

        def budget_of(pod: Pod) -> str | None:
            return next((each.name for each in budgets if each.covers(pod)), None)

        request = Api.list_namespaced_pod_disruption_budget
        try:
            for page in pages(self._http, BudgetManifest, request, namespace, resource_version="0"):
                budgets += (each.model() for each in page.items or ())
        finally:
            with self._lock:
                self._queue.learn_budgets(namespace, budget_of)
                self._send_next()

    def _send(self, pod: Pod, grace: int, dry_run: bool) -> Eviction:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": delete_options(pod, grace),
        }
        try:
            answer = self._http.attempt(
                Api.create_namespaced_pod_eviction,
                pod.name,
                pod.namespace,
                body,
                dry_run="All" if dry_run else None,
                timeout=_TIMEOUT,
            )
        except Unavailable as error:
            return Eviction("error", plain(str(error), 160))
        if isinstance(answer, Refusal):
            return _refused(answer)
        return Eviction("accepted", at=datetime.now(UTC))


def _refused(answer: Refusal) -> Eviction:
    """Returns what the API server's refusal of an eviction means for the pod."""
    # This comes first because a webhook chooses its own status code: KubeVirt's answers 429.
    if answer.denial:
        return Eviction("denied", plain(answer.denial, 300), answer.retry_after)
    message = answer.status.message
    # Any other 409 is a conflict on the pod or on its budget, and the pod is still there.
    if answer.code == 404 or (answer.code == 409 and _OTHER_UID.search(message)):
        return Eviction("gone")
    causes = {cause.reason: cause.message for cause in answer.status.details.causes}
    if "DisruptionBudget" in causes:
        return Eviction("budget", plain(causes["DisruptionBudget"], 160), answer.retry_after)
    if answer.code == 429:
        return Eviction("throttled", THROTTLED, answer.retry_after)
    if "more than one PodDisruptionBudget" in message:
        return Eviction("several_budgets")
    return Eviction("error", plain(str(answer.error()), 160))
