"""What all flows share: the sandbox, its engine, and one reader of its tables and cards."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from durabletask.client import TaskHubGrpcClient

from sandbox import Cluster
from shared.model.cluster_rows import SNAPSHOT, Snapshot
from shared.model.errors import Conflict
from shared.model.incidents import (
    CLOSED_DRAINS,
    CLOSED_FAILOVERS,
    CLOSED_REPAIRS,
    DRAINS,
    FAILOVERS,
    REPAIRS,
)
from shared.model.node_history import HISTORIES
from tests.flows.access import services_of

#: A second ARM id for the cluster. The app does not scan it, so a flow can do that itself.
TWIN = Cluster("twin", api="shared")
_READ_EVERY = 0.4


@dataclass(frozen=True)
class Tables:
    snapshot: Snapshot | None
    histories: dict
    incidents: list


class Stage:
    def __init__(self, box):
        self.box = box
        self.services = services_of(box)
        self.cluster = self.services.settings.clusters[0]
        self.engine = TaskHubGrpcClient(host_address=box.manifest["engine"])
        self.closing = threading.Event()
        #: The pools of the flows that are over.
        self.finished = set()
        #: What the app was last started with. None makes the next act start it again.
        self.app = ("watch", 3600)
        self._usual = {
            "NODEMEND_POLICY_FILE": box.manifest["settings"]["NODEMEND_POLICY_FILE"],
            "NODEMEND_ALLOW_ADMIN_CREDENTIAL": "false",
        }
        self._reading = threading.Lock()
        self._read_at, self._tables = 0, None
        self._reading_cards = threading.Lock()
        self._log_read_to, self._cards = 0, []

    def set_up(self, act):
        self.box.clear_faults()
        self.box.set_cluster(lockdown=act.lockdown, entra=True)
        if self.app != (wanted := (act.conditions, act.token_lifetime)):
            self.box.token_lifetime(act.token_lifetime)
            self.box.configure(settings=self._usual | {"NODEMEND_CONDITIONS": act.conditions})
            self.box.start_app()
            self.app = wanted

    def tables(self):
        """As they were after this call began. Callers share reads, which spares Azurite."""
        asked = time.monotonic()
        with self._reading:
            if self._read_at < asked:
                time.sleep(max(0, self._read_at + _READ_EVERY - time.monotonic()))
                began = time.monotonic()
                self._tables, self._read_at = self._read(), began
            return self._tables

    def _read(self):
        tx = self.services.begin(self.cluster)
        snapshot = tx.get(SNAPSHOT)
        histories = {history.name: history for history in tx.all(HISTORIES).values()}
        incidents = {}
        # The open ones first, so that one which closes meanwhile is not missed.
        for kind in (REPAIRS, DRAINS, FAILOVERS, CLOSED_REPAIRS, CLOSED_DRAINS, CLOSED_FAILOVERS):
            for key, incident in tx.all(kind).items():
                incidents[incident.id] = incident
                if incident.closed and incident.pool in self.finished:
                    tx.put(kind, key, None)  # or each read would cost more than the last
        with suppress(Conflict):
            tx.commit()
        return Tables(snapshot, histories, sorted(incidents.values(), key=lambda i: i.opened))

    def cards(self):
        """The channel of each card so far, and its words and links on one line."""
        path = self.box.folder.calls.path
        with self._reading_cards, suppress(FileNotFoundError), path.open("rb") as log:
            log.seek(self._log_read_to)
            while (line := log.readline()).endswith(b"\n"):
                self._log_read_to += len(line)
                if (post := json.loads(line))["kind"] == "teams":
                    words = "".join(_texts(post["card"])).split()
                    self._cards.append((post["channel"], " ".join(words)))
        return list(self._cards)


def _texts(element):
    if isinstance(element, dict):
        yield element.get("text") or f" {element.get('url', '')} "
        element = list(element.values())
    for child in element if isinstance(element, list) else ():
        yield from _texts(child)
