"""Counts each workload's serving pods after every change. Polling could miss a short gap."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Self

from sandbox.client import wait_for
from sandbox.errors import SandboxFailure
from sandbox.folder import Json
from sandbox.kube.admin import Admin
from sandbox.kube.conditions import is_serving as is_serving


class Tally:
    """A workload is the pods that share the label `app`."""

    def __init__(self, pods: Iterable[Json], at: float) -> None:
        self._serving: defaultdict[str, set[str]] = defaultdict(set)
        for pod in filter(is_serving, pods):
            self._serving[_app(pod)].add(pod["metadata"]["uid"])
        self._history: defaultdict[str, list[tuple[float, int]]] = defaultdict(lambda: [(at, 0)])
        self._history.update({app: [(at, len(uids))] for app, uids in self._serving.items()})

    def add(self, change: Json, at: float) -> None:
        if change["type"] == "ERROR":
            raise SandboxFailure(f"The watch on pods has missed changes: {change['object']}")
        pod = change["object"]
        uids, history = self._serving[_app(pod)], self._history[_app(pod)]
        uids.discard(pod["metadata"]["uid"])
        if change["type"] != "DELETED" and is_serving(pod):
            uids.add(pod["metadata"]["uid"])
        if len(uids) != history[-1][1]:
            history.append((at, len(uids)))

    def serving(self) -> set[str]:
        """The pods' UIDs."""
        return set().union(*self._serving.values())

    def counts(self, app: str) -> list[int]:
        """At the start, and each time that the number changed."""
        return [count for _, count in self._history[app]]

    def seconds_down(self, app: str, now: float) -> float:
        spans = pairwise([*self._history[app], (now, 0)])
        return sum(end - start for (start, count), (end, _) in spans if not count)


class ServingWatch:
    """Follows one namespace for the length of a `with` block. Ask it inside the block."""

    def __init__(self, kube: Admin, namespace: str) -> None:
        self._kube, self._path = kube, f"/api/v1/namespaces/{namespace}/pods"
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        listed = self._kube.request("GET", self._path)
        self._tally = Tally(listed["items"], time.monotonic())
        self._version = int(listed["metadata"]["resourceVersion"])
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def counts(self, *apps: str) -> dict[str, list[int]]:
        wait_for(self._has_caught_up, timeout=120)
        with self._lock:
            return {app: self._tally.counts(app) for app in apps}

    def seconds_down(self, *apps: str) -> dict[str, float]:
        wait_for(self._has_caught_up, timeout=120)
        with self._lock:
            return {app: self._tally.seconds_down(app, time.monotonic()) for app in apps}

    def _has_caught_up(self) -> bool:
        if self._error:
            raise SandboxFailure(f"The watch on pods broke: {self._error}") from self._error
        pods = self._kube.items(self._path)
        newest = max((int(pod["metadata"]["resourceVersion"]) for pod in pods), default=0)
        serving = {pod["metadata"]["uid"] for pod in pods if is_serving(pod)}
        with self._lock:
            return self._version >= newest and self._tally.serving() == serving

    def _follow(self) -> None:
        try:
            while not self._ended.is_set():
                for change in self._kube.watch(self._path, self._version, seconds=30):
                    with self._lock:
                        self._tally.add(change, time.monotonic())
                        self._version = int(change["object"]["metadata"]["resourceVersion"])
        except Exception as error:  # raised to whoever asks next
            self._error = error


def _app(pod: Json) -> str:
    return str(pod["metadata"].get("labels", {}).get("app", ""))
