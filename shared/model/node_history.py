"""Holds what the scans remember of one node: its symptoms, its fault and the state of its VM."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from shared.model import problem_migration
from shared.model.arm_objects import Vm
from shared.model.kinds import Kind
from shared.model.outages import Outage
from shared.model.problems import Problem
from shared.model.signs_of_life import Silence
from shared.model.steps import Step
from shared.model.verdicts import Verdict

#: No scan finds `requested`. It means that a person asked for the repair of a node that was Ready.
FaultKind = Literal["not_ready", "silent", "never_joined", "condition", "flapping", "requested"]
Diagnosis = Literal["vm_down", "host_failed", "cut_off", "kubelet_down"]
#: These are the actions of a condition's rule that lie between an alert and a repair.
CordonAction = Literal["cordon", "drain"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    """A fault is what is wrong with a node, since when, and when its repair is due."""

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
    #: Set if the condition's rule cordons or drains. Such a fault is not repairable.
    action: CordonAction | None = None
    #: When a step that wipes the disk is due. Set if failover has brought `due` forward.
    wipe_due: datetime | None = None
    #: Whether the node is dead, and a workload waits for proof that its pod there has stopped.
    is_awaited: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class BadConditions:
    """Holds the conditions that call for a Node's cordon, until they have long been clear."""

    node_uid: str
    names: tuple[str, ...]
    #: Since when all of them have been clear on a Ready node, if they are.
    clear_since: datetime | None = None
    #: In a node's history: the key that its latest drain for them has among the closed ones.
    drain: str = ""


@dataclass(frozen=True, slots=True)
class Symptom:
    """Holds since when a node has shown a symptom, and in how many scans in a row."""

    since: datetime
    checks: int


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """Holds a heartbeat that looks old. If it still moves, only the node's clock is wrong."""

    stamp: datetime
    heard: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class VmStatus:
    """Holds what Azure last said about a node's VM."""

    at: datetime
    #: None if the VM is gone, or on an error.
    vm: Vm | None = None
    error: str | None = None
    forbidden: bool = False
    retry_at: datetime | None = None
    host_failed: bool = False
    #: When Resource Health said so.
    host_failed_at: datetime | None = None
    #: The type of a platform event that has begun on the VM or is about to remove it.
    event: str | None = None
    #: When a platform event last rebooted it.
    event_ended: datetime | None = None
    preempted: bool = False

    def is_gone(self, vm_id: str | None) -> bool:
        """Says whether the VM that had this vmId no longer exists. Azure reuses instance ids."""
        return not self.error and (self.vm is None or self.vm.vm_id != vm_id)


class NodeHistory(Struct, frozen=True, kw_only=True):
    """Holds what scans know of a node. It exists only while something is, or lately was, wrong."""

    name: str
    pool: str = ""
    provider_id: str = ""
    uid: str = ""
    symptoms: dict[str, Symptom] = field(default_factory=dict, name="sightings")
    old_heartbeat: Heartbeat | None = field(default=None, name="pulse")
    #: When the node lately left Ready. Too many such drops are flapping.
    drops: tuple[datetime, ...] = ()
    ready_since: datetime | None = None
    bad_conditions: BadConditions | None = None
    fault: Fault | None = None
    vm_status: VmStatus | None = field(default=None, name="reading")
    diagnosis: Diagnosis | None = None
    #: When each hold with a time limit began.
    waits: dict[str, datetime] = field(default_factory=dict)
    verdict: Verdict | None = None
    #: The keys of the node's problems since it was last healthy. Read it as `problems`.
    alerted: tuple[str, ...] = ()
    #: When its Node was first missed. The fault is kept a while, in case it registers again.
    absent_since: datetime | None = None
    #: Whether its Node has registered anew. Its VM is then read before the fault is confirmed,
    #: because no one Node may last long enough for that.
    registered_again: bool = False
    #: Its outage, until that has ended and its workloads are back. `assess` does not fill it in.
    outage: Outage | None = None
    silence: Silence | None = None
    #: The id of the mass failure that its fault is part of.
    mass_failure: str = ""
    #: Whether we have powered its VM off in this fault, so that its shutdown taint is our doing.
    powered_off: bool = False

    @property
    def vm(self) -> Vm | None:
        """Returns the node's VM as it was last read, or None if it is gone or was not read."""
        return self.vm_status.vm if self.vm_status else None

    @property
    def problems(self) -> set[Problem]:
        """Returns the problems that the node has had since it was last healthy."""
        return set(map(problem_migration.of_node_key, self.alerted))


@dataclass(frozen=True, slots=True, kw_only=True)
class HostHealth:
    """Holds Resource Health's last report on a VM. Its state and annotation come in any order."""

    state: str = "unknown"
    state_at: datetime | None = None
    annotation: str = ""
    by_customer: bool = False
    annotation_at: datetime | None = None
    #: The annotation in a few words.
    reason: str = ""
    #: When it was last reported available, which a later state does not erase.
    available_at: datetime | None = None


HISTORIES = Kind("node", NodeHistory)  # by a digest of the node's name
HOST_HEALTH = Kind("health", HostHealth)  # by machine
