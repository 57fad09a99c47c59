"""Follows every pod and node of a cluster. It uses none of the app's code."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from benchmarks.workloads.service import Sighting
from sandbox import SandboxFailure
from sandbox.folder import Json
from sandbox.kube.admin import Admin
from sandbox.kube.conditions import is_serving, shows_ready


@dataclass(frozen=True)
class NodeState:
    ready: bool
    cordoned: bool
    boot_id: str
    #: When this boot was first seen.
    booted: float


@dataclass(frozen=True)
class Step:
    """One entry of an incident's timeline, which nodemend posts as an Event on the node."""

    at: float
    reason: str
    message: str


class Watch:
    """Records for the length of a `with` block."""

    def __init__(self, kube: Admin, *, timelines: bool) -> None:
        self._kube = kube
        self._timelines = timelines
        self._ended = threading.Event()
        self._error: Exception | None = None
        #: By namespace, in the API server's order.
        self.pods: defaultdict[str, list[Sighting]] = defaultdict(list)
        self.nodes: dict[str, NodeState] = {}
        #: By node. These say whether nodemend asked a person, and measure nothing.
        self.steps: defaultdict[str, list[Step]] = defaultdict(list)

    def __enter__(self) -> Self:
        self._start("/api/v1/pods", self._on_pod)
        self._start("/api/v1/nodes", self._on_node)
        if self._timelines:
            self._start("/api/v1/events", self._on_event)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def sees(self, condition: Callable[[], object], within: float) -> bool:
        """Waits until the condition holds, and says whether it did in time."""
        deadline = time.monotonic() + within
        while True:
            if self._error or self._ended.is_set():
                raise SandboxFailure(f"The watch has stopped: {self._error}") from self._error
            if condition():
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.2)

    def _start(self, path: str, note: Callable[[Json, bool], None]) -> None:
        arguments = (path, self._version_now(path), note)
        threading.Thread(target=self._follow, args=arguments, daemon=True).start()

    def _version_now(self, path: str) -> int:
        return int(self._kube.request("GET", path, limit="1")["metadata"]["resourceVersion"])

    def _follow(self, path: str, version: int, note: Callable[[Json, bool], None]) -> None:
        try:
            while not self._ended.is_set():
                # If nothing changes, the next watch begins here, since an old version expires.
                since, version = version, self._version_now(path)
                for change in self._kube.watch(path, since, seconds=30):
                    if change["type"] == "ERROR":
                        raise SandboxFailure(f"It has missed changes: {change['object']}")
                    note(change["object"], change["type"] == "DELETED")
                    version = int(change["object"]["metadata"]["resourceVersion"])
        except Exception as error:  # raised to whoever waits next
            self._error = error

    def _on_pod(self, pod: Json, deleted: bool) -> None:
        metadata = pod["metadata"]
        sighting = Sighting(
            at=time.time(),
            uid=metadata["uid"],
            name=metadata["name"],
            node=pod["spec"].get("nodeName"),
            labels=metadata.get("labels", {}),
            ready=is_serving(pod),
            gone=deleted or pod["status"]["phase"] in ("Succeeded", "Failed"),
        )
        self.pods[metadata["namespace"]].append(sighting)

    def _on_node(self, node: Json, deleted: bool) -> None:
        name, boot_id = node["metadata"]["name"], node["status"]["nodeInfo"]["bootID"]
        if deleted:
            self.nodes.pop(name, None)
            return
        before = self.nodes.get(name)
        self.nodes[name] = NodeState(
            ready=shows_ready(node),
            cordoned=bool(node["spec"].get("unschedulable")),
            boot_id=boot_id,
            booted=before.booted if before and before.boot_id == boot_id else time.time(),
        )

    def _on_event(self, event: Json, deleted: bool) -> None:
        if not deleted and event.get("source", {}).get("component") == "nodemend":
            step = Step(time.time(), event["reason"], event["message"])
            self.steps[event["involvedObject"]["name"]].append(step)
