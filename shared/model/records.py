"""What is kept in Table Storage about clusters and nodes. Incidents are in incidents.py.

Later releases must read these rows. Add a field only with a default, and give a renamed field its
stored name with `field(name=...)`.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from shared.model.ids import ClusterId, digest
from shared.model.kinds import Kind
from shared.model.models import Verdict, Vm
from shared.model.outages import Outage
from shared.model.reasons import Outcome, Severity
from shared.model.steps import Step

#: requested: nothing that a scan finds. A person asked for the repair of a node that was Ready.
FaultKind = Literal["not_ready", "silent", "never_joined", "condition", "flapping", "requested"]
Diagnosis = Literal["vm_down", "host_failed", "cut_off", "kubelet_down"]
EventStatus = Literal["scheduled", "started", "completed", "canceled"]
Ending = Literal["completed", "canceled", "gone", "dismissed"]

#: The partition for rows that belong to no one cluster.
APP = "_app"


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    kind: FaultKind
    since: datetime
    due: datetime
    #: Completes "The node ...".
    detail: str
    confirmed: bool = True
    #: False where the policy only wants an alert.
    repairable: bool = True
    condition: str | None = None
    first_step: Step | None = None
    #: Where a failover has brought `due` forward for a restart: when a wipe is due.
    wipe_due: datetime | None = None


@dataclass(frozen=True, slots=True)
class Symptom:
    since: datetime
    checks: int


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """A heartbeat that looks old. If it still moves, the node's clock is wrong, not the node."""

    stamp: datetime
    heard: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class SignsOfLife:
    """The last that a node's kubelet wrote. The times are by its clock, so are only compared."""

    node_uid: str
    boot_id: str
    lease: datetime | None
    #: The heartbeat of its Ready condition.
    status: datetime | None
    #: A digest of each thing that it reported of a pod.
    pods: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Reboot:
    #: Begins a sentence, as "Our restart" does.
    name: str
    ended: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Silence:
    """A time in which a node has shown no sign of life. It is kept only for failover."""

    signs: SignsOfLife
    #: When a scan first saw just these signs. Only a reboot that began later is proof.
    seen: datetime
    #: When the node was last heard from.
    heard: datetime
    #: Whether a later scan has seen the same signs.
    confirmed: bool = False
    #: A reboot of ours during it. It is kept here so that the proof outlasts the repair.
    rebooted: Reboot | None = None
    #: Whether no pod is left on the node that could need failing over.
    emptied: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class VmStatus:
    """What Azure said about a node's machine."""

    at: datetime
    #: None if the VM is gone, or on an error.
    vm: Vm | None = None
    error: str | None = None
    forbidden: bool = False
    retry_at: datetime | None = None
    host_failed: bool = False
    #: The type of a platform event that has begun on the VM or is about to remove it.
    event: str | None = None
    #: When a platform event last rebooted it.
    event_ended: datetime | None = None
    preempted: bool = False


class NodeHistory(Struct, frozen=True, kw_only=True):
    """Kept only while something is, or lately was, wrong with the node."""

    name: str
    pool: str = ""
    provider_id: str = ""
    uid: str = ""
    symptoms: dict[str, Symptom] = field(default_factory=dict, name="sightings")
    old_heartbeat: Heartbeat | None = field(default=None, name="pulse")
    drops: tuple[datetime, ...] = ()
    ready_since: datetime | None = None
    fault: Fault | None = None
    vm_status: VmStatus | None = field(default=None, name="reading")
    diagnosis: Diagnosis | None = None
    #: When each hold with a time limit began.
    waits: dict[str, datetime] = field(default_factory=dict)
    verdict: Verdict | None = None
    #: Reason codes that were alerted on since the node was last well.
    alerted: tuple[str, ...] = ()
    #: When its Node was first missed. The fault is kept a while, in case it registers again.
    absent_since: datetime | None = None
    #: Then its VM is read before the fault is confirmed, which on one Node it may never be.
    registered_again: bool = False
    #: Until it has ended and its workloads are back. Only the scan that stores this fills it in.
    outage: Outage | None = None
    silence: Silence | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Breaker:
    nodes: int
    unhealthy: int
    limit: int
    opened: datetime | None = None
    cleared: datetime | None = None


@dataclass(frozen=True, slots=True)
class MonitoringGap:
    """A time in which we could not see the nodes, or most of them could not report."""

    start: datetime
    end: datetime


class Snapshot(Struct, frozen=True, kw_only=True):
    """The last scan of a cluster."""

    #: When the nodes were last seen. A failed scan moves only `tried`.
    at: datetime | None = None
    tried: datetime
    error: str | None = None
    failures: int = 0
    stopped: bool = False
    mode: str = "observe"
    nodes: int = 0
    #: By pool, and under WHOLE_CLUSTER.
    breakers: dict[str, Breaker] = field(default_factory=dict)
    #: Keys of machines that more than one node claims.
    duplicates: tuple[str, ...] = ()
    #: For each node in a network fault, what it shares with the others.
    shared_faults: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Unhealthy nodes that were in a network fault, and when it ended.
    left_behind: dict[str, datetime] = field(default_factory=dict)
    #: Nodes that carry our mark, for the sweep.
    marked: tuple[str, ...] = ()
    #: Cluster-wide troubles that were alerted on and still hold.
    standing: dict[str, datetime] = field(default_factory=dict)
    #: The latest, oldest first.
    monitoring_gaps: tuple[MonitoringGap, ...] = field(default=(), name="blind")
    #: A spell that was too short to tell of, unless a node goes soon after it.
    unreported_gap: MonitoringGap | None = field(default=None, name="untold")
    #: The nodes that are down or silent, and since when. Their pods may still look Ready.
    quiet: dict[str, datetime] = field(default_factory=dict)
    #: For each Ready node whose Lease looks old, the time in it.
    late_leases: dict[str, datetime] = field(default_factory=dict)


WHOLE_CLUSTER = "*"


@dataclass(frozen=True, slots=True, kw_only=True)
class Unjoined:
    vm: Vm
    since: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Inventory:
    at: datetime | None = None
    unjoined: tuple[Unjoined, ...] = ()
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Started:
    machine: str
    vm_id: str
    pool: str
    at: datetime
    ended: datetime | None = None
    recovered: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Ledger:
    """Recent repairs. Whatever takes a place under a cap rewrites this row, so one writer wins."""

    repairs: tuple[Started, ...] = ()
    turn: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Handover:
    """A machine that is a person's until it recovers or they hand it back."""

    node: str
    vm_id: str
    incident: str
    at: datetime
    message: str
    #: By `nodemend cancel`. Its pods are then not failed over either.
    cancelled: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class VmEvent:
    """One scheduled event on one VM, however often it was announced."""

    key: str
    type: str
    event_id: str | None
    status: EventStatus
    not_before: datetime | None
    announced: datetime
    #: The node conditions that announced it.
    conditions: tuple[str, ...] = ()
    #: When Azure said that it had started.
    started: datetime | None = None
    #: Raised by one of our own repair calls.
    ours: bool = False
    #: Whether a drain was opened for it.
    claimed: bool = False
    #: The key that its drain has, or will have, among the closed ones.
    record: str = ""
    ending: Ending | None = None
    #: For one of ours, also set without an `ending`: when the operation that raised it ended.
    ended: datetime | None = None
    #: Dismissed by `nodemend cancel`. Azure goes on announcing it.
    called_off: bool = False


@dataclass(frozen=True, slots=True)
class OwnCall:
    event_type: str
    at: datetime
    ended: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class VmEvents:
    """Ended events stay, so that a late copy of a notice is recognised."""

    events: tuple[VmEvent, ...] = ()
    #: Repair calls whose own scheduled event has not been seen yet.
    calls: tuple[OwnCall, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class HostHealth:
    """Resource Health's last word on a VM. State and annotation come in any order."""

    state: str = "unknown"
    state_at: datetime | None = None
    annotation: str = ""
    by_customer: bool = False
    annotation_at: datetime | None = None
    #: The annotation in a few words.
    reason: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Pause:
    #: A cluster's key. Each of these three that is None stands for all.
    cluster: str | None = None
    pool: str | None = None
    node: str | None = None
    drains: bool = False
    reason: str
    by: str = ""
    until: datetime

    @property
    def key(self) -> str:
        return "|".join(part or "" for part in (self.cluster, self.pool, self.node))

    def covers(self, cluster: ClusterId, pool: str, node: str, now: datetime) -> bool:
        return (
            now < self.until
            and self.cluster in (None, cluster.key)
            and self.pool in (None, pool.lower())
            and self.node in (None, node.lower())
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Alert:
    """A message in the outbox. It is written in the same transaction as what it reports."""

    id: str
    time: datetime
    severity: Severity
    reason: str
    title: str
    text: str
    advice: str = ""
    cluster: str
    pool: str = ""
    node: str = ""
    machine: str = ""
    #: Those that a summary is about.
    nodes: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    #: A line for each workload that had no Ready pod.
    downtime: tuple[str, ...] = ()
    #: A line for each time that a workload was below a PodDisruptionBudget.
    below_budget: tuple[str, ...] = ()
    tried: tuple[str, ...] = ()
    clue: str = ""
    kind: str = ""
    incident: str = ""
    run: str = ""
    phase: Literal["started", "ended"] | None = None
    outcome: Outcome | None = None
    #: The incident's phase when the alert was raised.
    incident_phase: str = ""
    #: Set to send to these channels whatever the routes say.
    channels: tuple[str, ...] | None = None
    delivered: tuple[str, ...] = ()


def cluster_alert(
    cluster: ClusterId, now: datetime, severity: Severity, reason: str, title: str, text: str
) -> Alert:
    return Alert(
        id=digest(f"{cluster.key}/{reason}/{now}/{text}"),
        time=now,
        severity=severity,
        reason=reason,
        title=title,
        text=text,
        cluster=str(cluster),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryFailure:
    error: str
    failures: int
    retry_at: datetime


class Delivery(Struct, frozen=True, kw_only=True):
    """Recent posts, for Teams' rate limit, and the destinations that are failing."""

    posts: tuple[datetime, ...] = ()
    troubles: dict[str, DeliveryFailure] = field(default_factory=dict)


class Evidence(Struct, frozen=True, kw_only=True):
    incident: str
    node: str
    time: datetime
    before: Step
    #: Lines by section: conditions, events, pods, instance_view, resource_health, serial_log.
    sections: dict[str, tuple[str, ...]]
    #: Why a section is not there.
    missing: dict[str, str] = field(default_factory=dict)
    clue: str = ""


@dataclass(frozen=True, slots=True)
class Bookmark:
    """Where the watch on a cluster's nodes got to."""

    version: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    """Where a cluster is, for an instance that starts while ARM is down. It holds no secret."""

    node_group: str
    #: Empty for a cluster without Entra ID, whose credential only ARM can give.
    server: str = ""
    authority: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Told:
    """A trouble that was alerted on, so that no instance tells of it again for a day."""

    at: datetime
    text: str
    #: For a row that cannot be read: where it is.
    partition: str = ""
    row: str = ""


SNAPSHOT = Kind("snapshot", Snapshot)
INVENTORY = Kind("inventory", Inventory)
ADDRESS = Kind("address", Address)
LEDGER = Kind("ledger", Ledger)
BOOKMARK = Kind("bookmark", Bookmark)
HISTORIES = Kind("node", NodeHistory)  # by a digest of the node's name
HANDOVERS = Kind("handover", Handover)  # by machine
VM_EVENTS = Kind("events", VmEvents)  # by machine
HOST_HEALTH = Kind("health", HostHealth)  # by machine
OUTBOX = Kind("alert", Alert)  # by time and id
EVIDENCE = Kind("evidence", Evidence)  # by incident and step
TOLD = Kind("told", Told)  # by a digest of what it is about
PAUSES = Kind("pause", Pause)  # in APP
DELIVERY = Kind("delivery", Delivery)  # in APP
