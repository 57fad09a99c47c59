"""What one instance of the app remembers between invocations. Nothing safe depends on it."""

from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from threading import Lock
from typing import NamedTuple

from shared.model.cluster_rows import Address, Pause, Snapshot
from shared.model.ids import ClusterId, MachineId
from shared.model.incidents import Drain, Entry
from shared.model.models import Cluster
from shared.model.notices import Notice
from shared.model.scheduled_events import VmEvent, VmEvents


class HandedOn(NamedTuple):
    notices: list[Notice]
    stored: Future[bool]


@dataclass(slots=True, eq=False)
class Followed:
    """A drain and its event as last known, with whatever was done since without the table."""

    drain: Drain
    event: VmEvent
    #: Notices that the table has not taken yet.
    notices: list[Notice] = field(default_factory=list)
    #: Whether the drain, too, is ahead of its row.
    unsaved: bool = False
    #: The table is well, but a storm's cordons and evictions go before its row.
    in_storm: bool = False
    unannounced: set[Entry] = field(default_factory=set)
    #: Of the Node that the watch last showed under the drain's name.
    node_uid: str | None = None
    #: When its thread makes the next pass.
    wakes: datetime | None = None
    passing: bool = False
    saving: bool = False
    ended: bool = False

    @property
    def unstored(self) -> bool:
        return self.unsaved or bool(self.notices)

    @property
    def reopened(self) -> bool:
        """Its Node has registered again since the last pass that got through."""
        evictions = self.drain.evictions
        return evictions is not None and self.node_uid not in (None, evictions.node_uid)


@dataclass(slots=True)
class Rush:
    """The notices of one cluster that are due, and in their first pass on this instance."""

    #: When one last came, or its node was cordoned.
    stirred: datetime
    #: How many for each VM, since its event can come by both routes.
    in_hand: Counter[MachineId] = field(default_factory=Counter)
    changing: Lock = field(default_factory=Lock)
    uncordoned: set[MachineId] = field(default_factory=set)
    #: Lately, so that nobody waits for their second notices.
    cordoned: set[MachineId] = field(default_factory=set)
    pauses_read: datetime | None = None


class Places(NamedTuple):
    """A cluster's open drains and its pools' sizes."""

    read: datetime
    drains: list[Drain]
    snapshot: Snapshot | None


@dataclass(slots=True)
class Caches:
    clusters: dict[ClusterId, Cluster] = field(default_factory=dict)
    #: The URL and the CA that ARM last gave for a cluster with Entra ID.
    servers: dict[ClusterId, tuple[str, str]] = field(default_factory=dict)
    #: As they are stored.
    addresses: dict[ClusterId, Address] = field(default_factory=dict)
    #: The events of the VMs that notices have lately named, as last known.
    events: dict[MachineId, VmEvents] = field(default_factory=dict)
    #: The drains that this instance keeps going if all else fails, by VM and event type.
    followed: dict[tuple[MachineId, str], Followed] = field(default_factory=dict)
    rushes: dict[ClusterId, Rush] = field(default_factory=dict)
    places: dict[ClusterId, Places] = field(default_factory=dict)
    #: Whose turn it is, at work that threads would only spoil for each other.
    turns: dict[object, object] = field(default_factory=dict)
    #: Until when drains that can wait leave ARM alone, after it has failed one of them.
    arm_quiet_until: dict[ClusterId, datetime] = field(default_factory=dict)
    #: Where each cluster's watch got to, for when the table does not answer.
    bookmarks: dict[ClusterId, str] = field(default_factory=dict)
    #: What a node's conditions last announced, by cluster and node.
    notices: dict[tuple[ClusterId, str], HandedOn] = field(default_factory=dict)
    #: When a drain last read its VM.
    vm_reads: dict[MachineId, datetime] = field(default_factory=dict)
    #: When old rows were last deleted.
    expired: dict[ClusterId, datetime] = field(default_factory=dict)
    #: Rows that could not be read and have not been told of, by partition and key.
    unreadable: dict[tuple[str, str], str] = field(default_factory=dict)
    #: When each trouble was last found to have been told of, by its key.
    told: dict[str, datetime] = field(default_factory=dict)
    #: As they were last read.
    pauses: list[Pause] = field(default_factory=list)
    answering: Future[None] | None = None
    warming: bool = False
    policy_stored: bool = False
