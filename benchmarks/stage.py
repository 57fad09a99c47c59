"""What the benchmarks share: a sandbox at production timings, notices, and a stopwatch."""

import base64
import json
import re
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import urllib3
import yaml

from sandbox import Cluster, Flex, Sandbox
from shared.adapters.kube.manifests import ListPage, Metadata
from shared.policy.layers import merge
from shared.policy.loader import read_layers
from shared.settings import APP_ROOT

type Json = dict[str, Any]


def policy(overrides: Json | None = None) -> Json:
    """The defaults that a deployment has, not the sandbox's seconds for minutes."""
    return merge(read_layers(APP_ROOT / "policy.yaml") | {"mode": "enforce"}, overrides or {})


@contextmanager
def folder(keep: Path | None) -> Iterator[Path]:
    """Yields a directory for a sandbox: the one to keep, or else a temporary one."""
    with TemporaryDirectory(prefix="nodemend-bench-") as scratch:
        yield keep or Path(scratch)


@contextmanager
def sandbox(
    *clusters: Cluster, overrides: Json | None = None, app: bool = True, flex: Flex | bool = False
) -> Iterator[Sandbox]:
    with (
        folder(None) as scratch,
        Sandbox(scratch, policy=policy(overrides), clusters=clusters, app=app, flex=flex) as box,
    ):
        yield box


class Bare:
    """The API server with nothing but urllib3, for baselines and stopwatches."""

    def __init__(self, box: Sandbox, server: str | None = None) -> None:
        config = yaml.safe_load(Path(box.manifest["kubeconfig"]).read_text())
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self._server, self._token = server or cluster["server"], token
        self._pool = urllib3.PoolManager(ca_cert_data=authority, maxsize=256, retries=False)

    def send(
        self, method: str, path: str, body: object = None, *, stream: bool = False
    ) -> urllib3.BaseHTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self._pool.urlopen(
            method,
            self._server + path,
            body=None if body is None else msgspec.json.encode(body),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": kind},
            preload_content=not stream,
        )


def preempt(machine: Mapping[str, Any]) -> Json:
    return notice("Preempt", 30, [machine])


def notice(kind: str, seconds: float, machines: Sequence[Mapping[str, Any]]) -> Json:
    """As Event Grid sends it. The simulated VMs do not go, so their nodes can be reused."""
    event_id, now = str(uuid.uuid4()), datetime.now(UTC)
    scale_set = machines[0]["id"].rsplit("/virtualMachines/", 1)[0]
    subject = f"{scale_set}/providers/microsoft.maintenance/scheduledevents/{event_id}"
    properties = {
        "EventId": event_id,
        "EventSource": "Platform",
        "EventStatus": "Scheduled",
        "EventType": kind,
        "NotBefore": format_datetime(now + timedelta(seconds=seconds), usegmt=True),
        "Resources": [machine["vm_name"] for machine in machines],
    }
    resource = {"id": subject, "type": "microsoft.maintenance/scheduledEvents"}
    return {
        "id": event_id,
        "subject": subject,
        "eventType": "Microsoft.ResourceNotifications.MaintenanceResources.ScheduledEventEmitted",
        "eventTime": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}",
        "data": {"resourceInfo": resource | {"properties": properties}},
    }


def deliver(box: Sandbox, event: Json) -> None:
    if (status := box.deliver(event)) != 202:
        raise RuntimeError(f"The app answered a notice with {status}.")


def withdraw(box: Sandbox, notices: Sequence[Json], nodes: Sequence[str]) -> None:
    for event in notices:
        event["data"]["resourceInfo"]["properties"]["EventStatus"] = "Canceled"
        deliver(box, event)
    box.wait_for(lambda: not any(map(box.kube.is_cordoned, nodes)), timeout=120)


def peak_mib(pid: int) -> float:
    (kib,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def table_calls(box: Sandbox) -> int:
    """So far, by Azurite's own log."""
    return (box.folder.logs / "azurite.log").read_text().count(" HTTP/1.1")


def metric(box: Sandbox, name: str, verb: str) -> float:
    """The API server's own, over all requests of that verb for nodes."""
    metrics = Bare(box).send("GET", "/metrics").data.decode()
    pattern = rf'(?m)^{name}\{{[^}}]*resource="nodes"[^}}]*verb="{verb}"[^}}]*\}} (\S+)'
    return sum(map(float, re.findall(pattern, metrics)))


def logged(box: Sandbox, event: str, since: int = 0) -> list[Json]:
    lines = (
        line for line in box.app_log()[since:].split("\n")[:-1] if f'"event": "{event}"' in line
    )
    return [json.loads(line[line.index("{") :]) for line in lines]


class _Spec(msgspec.Struct):
    unschedulable: bool = False


class _Object(msgspec.Struct):
    metadata: Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Change(msgspec.Struct):
    type: str
    object: _Object


class Stopwatch:
    """Notes when the API server first reports a pod as deleted, or a node as cordoned."""

    def __init__(self, http: Bare, path: str) -> None:
        self._times: dict[str, float] = {}
        self._changed = threading.Condition()
        first = msgspec.json.decode(
            http.send("GET", f"{path}?limit=1").data, type=ListPage[_Object]
        )
        version = first.metadata.resource_version
        threading.Thread(target=self._follow, args=(http, path, version), daemon=True).start()

    def start(self) -> float:
        with self._changed:
            self._times.clear()
        return time.monotonic()

    def last_of(self, names: Sequence[str]) -> float:
        with self._changed:
            waiting = set(names)
            while waiting := waiting.difference(self._times):
                if not self._changed.wait(timeout=120):
                    raise TimeoutError(f"Nothing more happened to {len(waiting)} objects.")
            return max(self._times[name] for name in names)

    def _follow(self, http: Bare, path: str, version: str) -> None:
        with suppress(urllib3.exceptions.HTTPError):  # the sandbox has stopped
            while True:  # the server ends a watch that falls behind
                for line in http.send(
                    "GET", f"{path}?watch=1&resourceVersion={version}", stream=True
                ):
                    change = msgspec.json.decode(line, type=_Change)
                    version = change.object.metadata.resource_version
                    if change.type == "DELETED" or change.object.spec.unschedulable:
                        with self._changed:
                            self._times.setdefault(change.object.metadata.name, time.monotonic())
                            self._changed.notify_all()
