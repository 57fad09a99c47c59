"""Holds everything that one scan has read about a cluster. It is pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from repair.failover.failover_rules import DeadNode
from repair.guards import checks
from repair.guards.cordon_guards import ConditionDrains
from repair.guards.situation import ClusterFacts
from shared.model.cluster_rows import MonitoringGap
from shared.model.incidents import Drain, Failover, Repair
from shared.model.kube_objects import Node
from shared.model.node_history import NodeHistory
from shared.model.repair_rows import Ledger
from shared.model.upgrades import Upgrade

#: A scan reads the pods of this many nodes, and as many VMs; the rest wait for the next.
#: ARM refills 2,000 VM reads a minute for a whole subscription.
READS_PER_SCAN = 100


@dataclass(frozen=True, kw_only=True)
class Facts(ClusterFacts):
    """Holds everything that a scan has read about a cluster."""

    now: datetime
    nodes: Sequence[Node]
    #: Each node's history by name, already brought up to date by `node_health.observe`.
    histories: Mapping[str, NodeHistory]
    ledger: Ledger = field(default_factory=Ledger)
    drains: Sequence[Drain] = ()
    condition_drains: ConditionDrains = field(default_factory=ConditionDrains)
    #: The error for each node that has a row of its own that cannot be read.
    bad_rows: Mapping[str, str] = field(default_factory=dict)
    gaps: tuple[MonitoringGap, ...] = ()
    #: The dead nodes by name, in pools where workloads.failover is on.
    dead: Mapping[str, DeadNode] = field(default_factory=dict)
    failovers: Mapping[str, Failover] = field(default_factory=dict)
    #: The nodes that have only just begun to fail, and may yet not, with the time that they began.
    unconfirmed: Mapping[str, datetime] = field(default_factory=dict)
    #: The upgrades that are running or have lately ended. They are read once several nodes fail.
    upgrades: Sequence[Upgrade] = ()

    def node(self, name: str) -> Node:
        """Returns the node that has this name."""
        return next(node for node in self.nodes if node.name == name)

    def history(self, name: str) -> NodeHistory:
        """Returns the node's history, which is empty for a node that has been healthy."""
        return self.histories.get(name) or NodeHistory(name=name)

    def repair_of(self, node: Node) -> Repair | None:
        """Returns the node's open repair, but not one that another node has on the same VM."""
        repair = self.repairs.get(node.machine_key) if self.repairs else None
        return repair if repair and repair.node == node.name else None

    def is_exempt(self, node: Node) -> bool:
        """Says whether the node has an exempt taint or the skip mark."""
        history = self.histories.get(node.name)
        powered_off = history is not None and history.powered_off
        return bool(checks.exemption(node, self.rules(node.pool), powered_off=powered_off))
