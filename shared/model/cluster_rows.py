"""Holds the rows that are about a whole cluster: its last scan, inventory, address and pauses."""

from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct, field

from shared.model.ids import ClusterId
from shared.model.kinds import Kind
from shared.model.models import Vm
from shared.model.problems import Problem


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
    #: The keys of the cluster's problems, and since when each has held. Read it as `problems`.
    alerted: dict[str, datetime] = field(default_factory=dict, name="standing")
    #: The latest, oldest first.
    monitoring_gaps: tuple[MonitoringGap, ...] = field(default=(), name="blind")
    #: A spell that was too short to tell of, unless a node goes soon after it.
    unreported_gap: MonitoringGap | None = field(default=None, name="untold")
    #: The nodes that are down or silent, and since when. Their pods may still look Ready.
    quiet: dict[str, datetime] = field(default_factory=dict)
    #: For each Ready node whose Lease looks old, the time in it.
    late_leases: dict[str, datetime] = field(default_factory=dict)

    @property
    def problems(self) -> dict[Problem, datetime]:
        """Returns the cluster's problems, and since when each has held."""
        return {Problem.parse(key): since for key, since in self.alerted.items()}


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


SNAPSHOT = Kind("snapshot", Snapshot)
INVENTORY = Kind("inventory", Inventory)
ADDRESS = Kind("address", Address)
BOOKMARK = Kind("bookmark", Bookmark)
PAUSES = Kind("pause", Pause)  # in APP
