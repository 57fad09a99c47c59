"""Holds the rows that are about a whole cluster: its last scan, inventory, address and pauses."""

from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec import Struct, field

from shared.model.arm_objects import Vm
from shared.model.ids import ClusterId
from shared.model.kinds import Kind
from shared.model.mass_failures import MassFailure
from shared.model.name_patterns import is_pattern, matches
from shared.model.problems import Problem
from shared.model.times import Time


@dataclass(frozen=True, slots=True, kw_only=True)
class Breaker:
    """Holds the state of the breaker of one pool, or of the whole cluster."""

    nodes: int
    unhealthy: int
    limit: int
    opened: datetime | None = None
    cleared: datetime | None = None


@dataclass(frozen=True, slots=True)
class MonitoringGap:
    """A monitoring gap is a time in which we could not see the nodes, or most could not report."""

    start: datetime
    end: datetime


class Snapshot(Struct, frozen=True, kw_only=True):
    """Holds the result of a cluster's last scan."""

    #: When the nodes were last seen. A failed scan moves only `tried`.
    at: datetime | None = None
    tried: datetime
    error: str | None = None
    failures: int = 0
    stopped: bool = False
    mode: str = "observe"
    nodes: int = 0
    #: The breaker of each pool, and the cluster's under WHOLE_CLUSTER.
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
    #: The latest gaps, oldest first.
    monitoring_gaps: tuple[MonitoringGap, ...] = field(default=(), name="blind")
    #: A gap that was too short for an alert. It gets one after all if a node goes soon after it.
    unreported_gap: MonitoringGap | None = field(default=None, name="untold")
    #: The nodes that are down or silent, and since when. Their pods may still look Ready.
    quiet: dict[str, datetime] = field(default_factory=dict)
    #: For each Ready node whose Lease looks old, the time in it.
    late_leases: dict[str, datetime] = field(default_factory=dict)
    #: The mass failures that have not ended.
    mass_failures: tuple[MassFailure, ...] = ()
    #: Since when nodes have been failing together, with some of them not confirmed yet.
    spreading_since: datetime | None = None

    @property
    def problems(self) -> dict[Problem, datetime]:
        """Returns the cluster's problems, and since when each has held."""
        return {Problem.parse(key): since for key, since in self.alerted.items()}


#: Stands in for the snapshot of a cluster that has had no scan.
NO_SCAN = Snapshot(tried=datetime.min.replace(tzinfo=UTC))
WHOLE_CLUSTER = "*"


@dataclass(frozen=True, slots=True, kw_only=True)
class Unjoined:
    """Holds a VM that has no Node, and since when."""

    vm: Vm
    since: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Inventory:
    """Holds the result of the last comparison of a cluster's VMs with its Nodes."""

    at: datetime | None = None
    unjoined: tuple[Unjoined, ...] = ()
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Pause:
    """A pause holds the repairs, and optionally the drains, in a scope until it expires."""

    #: The cluster is given by its key. Each of the three may instead be a shell-style pattern for
    #: names, or None, which stands for all.
    cluster: str | None = None
    pool: str | None = None
    node: str | None = None
    drains: bool = False
    reason: str
    by: str = ""
    until: datetime

    @property
    def key(self) -> str:
        """Returns the key of the pause's row. A scope has one pause at most."""
        return pause_key(self.cluster, self.pool, self.node)

    def covers(self, cluster: ClusterId, pool: str, node: str, now: datetime) -> bool:
        """Says whether the pause applies to this node now."""
        return now < self.until and self.includes(cluster, pool, node)

    def includes(self, cluster: ClusterId, pool: str, node: str) -> bool:
        """Says whether this node is in the pause's scope."""
        in_cluster = is_of_cluster(self.cluster, cluster)
        return in_cluster and matches(self.pool, pool) and matches(self.node, node)


def is_of_cluster(wanted: str | None, cluster: ClusterId) -> bool:
    """Says whether the `cluster` of a pause stands for this cluster."""
    return matches(wanted, cluster.name) if is_pattern(wanted) else wanted in (None, cluster.key)


def pause_key(*scope: str | None) -> str:
    """Returns the key for a cluster, a pool and a node. Table Storage allows no "?" in a key."""
    return "|".join(part or "" for part in scope).replace("?", "~")


def scope_in(key: str) -> list[str | None]:
    """Returns the cluster, the pool and the node that the key of a pause names."""
    return [part or None for part in f"{key}||".replace("~", "?").split("|")[:3]]


@dataclass(frozen=True, slots=True)
class Bookmark:
    """Holds the resource version that the watch on a cluster's nodes has reached."""

    version: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    """Holds where a cluster is, for an instance that starts while ARM is down. It has no secret."""

    node_group: str
    #: Empty for a cluster without Entra ID, whose credential only ARM can give.
    server: str = ""
    authority: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Lease:
    """Holds who last began one of a cluster's periodic jobs, and until when nobody else may."""

    holder: str
    began: Time
    until: Time


SNAPSHOT = Kind("snapshot", Snapshot)
INVENTORY = Kind("inventory", Inventory)
ADDRESS = Kind("address", Address)
BOOKMARK = Kind("bookmark", Bookmark)
LEASES = Kind("lease", Lease)  # by the name of the job
PAUSES = Kind("pause", Pause)  # in APP
