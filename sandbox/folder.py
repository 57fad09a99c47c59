"""A sandbox's directory: what lies where, and who may use it."""

import fcntl
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sandbox.errors import SandboxError

type Json = dict[str, Any]


class Journal:
    """JSON lines on disk, so that they can be read after the sandbox has stopped."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, **fields: object) -> None:
        line = json.dumps({"time": datetime.now(UTC).isoformat(), **fields})
        with self.path.open("a") as file:
            file.write(line + "\n")

    def read(self) -> list[Json]:
        text = self.path.read_text() if self.path.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]  # the last may be half written


class Folder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self.manifest = self.path / "sandbox.json"
        self.logs = self.path / "logs"
        self._home = self.path / ".nodemend-sandbox"
        #: Keys, kubeconfigs and etcd's data; emptied at each start.
        self.state = self._home / "state"
        #: The timers' singleton leases, a file for each.
        self.leases = self.state / "leases"
        self.dropped_log = self.logs / "dropped.log"
        self.calls = Journal(self.logs / "calls.jsonl")
        self.arm_requests = Journal(self.logs / "arm-requests.jsonl")
        self.vm_operations = Journal(self.logs / "vm-operations.jsonl")
        self.teams_requests = Journal(self.logs / "teams-requests.jsonl")
        self.cloud_events = Journal(self.logs / "cloud-events.jsonl")
        self.pod_runs = Journal(self.logs / "pod-runs.jsonl")
        self.scheduler_actions = Journal(self.logs / "scheduler-actions.jsonl")

    @property
    def was_used(self) -> bool:
        return self._home.is_dir()

    def audit(self, cluster: str) -> Journal:
        return Journal(self.logs / f"audit-{cluster}.jsonl")

    def write(self, name: str, content: str | bytes) -> Path:
        return write_private(self.state / name, content)

    @contextmanager
    def claim(self, logs: list[str]) -> Iterator[int]:
        """Locks the directory, clears the last run away, and yields the lock's descriptor."""
        journals = [value for value in vars(self).values() if isinstance(value, Journal)]
        ours = [self.manifest, *(j.path for j in journals), *(self.logs / name for name in logs)]
        with ExitStack() as stack:
            try:
                self._refuse_to_overwrite(ours)
                self.logs.mkdir(parents=True, exist_ok=True)
                self._home.mkdir(mode=0o700, exist_ok=True)
                lock = stack.enter_context((self._home / "lock").open("w"))
                self._lock(lock.fileno())
                for file in ours:
                    file.unlink(missing_ok=True)
                shutil.rmtree(self.state, ignore_errors=True)
                self.state.mkdir()
            except OSError as error:
                raise SandboxError(f"Cannot use {self.path} for a sandbox: {error}") from error
            stack.callback(shutil.rmtree, self.state, ignore_errors=True)
            stack.callback(self.manifest.unlink, missing_ok=True)
            yield lock.fileno()

    def _refuse_to_overwrite(self, files: list[Path]) -> None:
        for file in files:
            if file.exists() and not self.was_used:
                raise SandboxError(f"The sandbox would overwrite {file}. Choose another --dir.")

    def _lock(self, descriptor: int) -> None:
        for _ in range(10):  # the watchdog of a killed sandbox holds the lock a moment longer
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
        raise SandboxError(f"A sandbox is already running in {self.path}.")

    def publish(self, manifest: Json) -> None:
        self.write("sandbox.json", json.dumps(manifest, indent=2) + "\n").replace(self.manifest)

    def read_manifest(self) -> Json:
        try:
            manifest: Json = json.loads(self.manifest.read_text())
        except (OSError, ValueError):
            raise self.not_running() from None
        if not self.was_used:
            raise self.not_running()
        return manifest

    def not_running(self) -> SandboxError:
        return SandboxError(
            f"No sandbox is running in {self.path}. "
            f"Start one with: nodemend sandbox up --dir {self.path}"
        )


def write_private(path: Path, content: str | bytes) -> Path:
    path.touch(mode=0o600)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
