"""One flow's part of the sandbox: a pool and a namespace, and what the app did there."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sandbox import Pool, SandboxError
from shared.model.cluster_rows import PAUSES, Pause
from shared.model.ids import MachineId
from shared.model.kinds import APP
from shared.model.kube_objects import MARK
from shared.model.scheduled_events import VM_EVENTS, VmEvents
from tests.flows.workloads import Workloads

#: Seconds. Only a failing flow waits this long.
PATIENCE = 150
#: A notice, in seconds, that is within the lead time and does not run out during a flow.
AMPLE = 840


class Scene:
    def __init__(self, stage, pool):
        self.stage, self.pool = stage, pool
        self.box, self.kube = stage.box, stage.box.kube
        self.services, self.engine = stage.services, stage.engine
        self.workloads = Workloads(self)
        self.machines = {}

    def __enter__(self):
        return self

    def __exit__(self, _kind, error, _traceback):
        if error:
            error.add_note(self._story())
        with suppress(SandboxError):  # the flow may have no pool, or have removed it
            self.box.remove_pool(self.pool)
        self.workloads.remove()
        self.stage.finished.add(self.pool)

    # Staging

    def nodes(self, nodes, **options):
        """The pool shares no subnet or zone with another, and so no network fault."""
        own = {"subnet": self.pool, "zones": (), "pod_seconds": 0, "lease_seconds": 5}
        names = self.box.add_pool(Pool(self.pool, nodes, **own | options))
        machines = self.box.machines()
        self.machines |= {name: MachineId.parse(machines[name]["id"]) for name in names}
        return names

    def node(self, **options):
        return self.nodes(1, **options)[0]

    @contextmanager
    def paused(self):
        """Keeps repairs from starting on a fault that is only half staged."""
        pause = Pause(pool=self.pool, reason="staging", until=in_seconds(3600))
        tx = self.services.begin(APP)
        tx.put(PAUSES, pause.key, pause)
        tx.commit()
        yield
        tx.put(PAUSES, pause.key, None)
        tx.commit()

    def restart_app(self, **settings):
        self.stage.app = None
        self.box.configure(settings=settings)

    def command(self, *arguments):
        program = Path(sys.executable).with_name("nodemend")
        line = [program, *arguments, "--dir", self.box.folder.path]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # Waiting

    def until(self, condition, every=0.2):
        __tracebackhide__ = True
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            if time.monotonic() > deadline or self.stage.closing.wait(every):
                raise TimeoutError(f"Still {value!r} after {PATIENCE} s.")
        return value

    def scans(self, count=2):
        """Waits for that many scans to see the nodes."""
        for _ in range(count):
            now = datetime.now(UTC)
            self.until(lambda now=now: (s := self.stage.tables().snapshot) and (s.at or now) > now)

    def held(self, node, reason):
        def verdict():
            history = self.history(node)
            found = history and history.verdict
            return found if found and (found.action, found.reason) == ("hold", reason) else None

        return self.until(verdict)

    def repair(self, node, where=lambda repair: repair.closed):
        return self._the_only("repair", node, where)

    def drain(self, node, where=lambda drain: drain.closed):
        return self._the_only("drain", node, where)

    def drained(self, node):
        return self.drain(node, lambda drain: drain.outcome == "drained")

    def blocked(self, node, pods=1):
        """Waits until all that is left on the node is that many pods, held by budgets."""

        def is_blocked(drain):
            left = drain.evictions.left if drain.evictions else ()
            return len(left) == pods and all("budget" in pod.reason for pod in left)

        return self.drain(node, is_blocked)

    def card(self, *words, channel=None):
        return self.until(lambda: self.cards(*words, channel=channel))[0]

    def _the_only(self, kind, node, where):
        def found():
            incidents = self.incidents(kind, node)
            assert len(incidents) <= 1, f"{node} has {len(incidents)} {kind}s"
            if not incidents or where(incidents[0]):
                return incidents
            assert not incidents[0].closed, f"The {kind} has ended: {incidents[0].outcome}"
            return None

        return self.until(found)[0]

    # What happened

    def history(self, node):
        return self.stage.tables().histories.get(node)

    def incidents(self, kind=None, node=None):
        names = [node] if node else self.machines
        found = self.stage.tables().incidents
        return [i for i in found if i.node in names and kind in (None, i.kind)]

    def row(self, kind, key=""):
        return self.services.begin(self.stage.cluster).get(kind, key)

    def vm_events(self, node):
        return (self.row(VM_EVENTS, self.machines[node].key) or VmEvents()).events

    def calls(self, node=None):
        names = [node] if node else self.machines
        return [call["operation"] for call in self.box.arm_calls() if call["node"] in names]

    def writes(self, resource=None, *, dry_run=False):
        """The audit log's record of the app's writes to these nodes, their pods and Events."""

        def is_ours(entry):
            target, body = entry["objectRef"], entry.get("requestObject") or {}
            names = {target.get("name"), body.get("involvedObject", {}).get("name")}
            return target.get("namespace") == self.pool or names & self.machines.keys()

        entries = filter(is_ours, self.box.audit())
        entries = (entry for entry in entries if ("dryRun=" in entry["requestURI"]) == dry_run)
        return [entry for entry in entries if resource in (None, entry["objectRef"]["resource"])]

    def actions(self):
        """Every ARM call, node patch and eviction. An Event only explains."""
        return [*self.calls(), *self.writes("nodes"), *self.writes("pods")]

    def cards(self, *words, channel=None):
        texts = (text for posted_to, text in self.stage.cards() if channel in (None, posted_to))
        return [text for text in texts if all(word in text for word in words)]

    def mark(self, node):
        return self.kube.node(node)["metadata"]["annotations"].get(MARK)

    def is_open(self, node):
        return not (self.kube.is_cordoned(node) or self.mark(node))

    def runs(self, node):
        """The node's orchestrations, without their stages."""
        states = self.engine.get_all_orchestration_states()
        return [
            state
            for state in states
            if f"-{node}-" in state.instance_id and state.name in ("repair_node", "drain_node")
        ]

    def _story(self):
        lines = [f"Pool {self.pool}; logs in {self.box.folder.logs}; ARM calls: {self.calls()}"]
        lines += [f"{node}: {h.verdict}" for node in self.machines if (h := self.history(node))]
        lines += [f"Card: {text}" for text in self.cards(f"pool {self.pool} ")]
        for incident in self.incidents():
            lines.append(f"{incident.id}: {incident.outcome}")
            lines += [f"  {e.time:%T} {e.reason}: {e.message}" for e in incident.timeline]
        return "\n".join(lines)


def in_seconds(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def said(incident, reason):
    """The message of the last timeline entry with that reason."""
    return [entry.message for entry in incident.timeline if entry.reason == reason][-1]
