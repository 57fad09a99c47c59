"""Holds everything that the guards go by. It is pure.

No field has a default, so a fact that is forgotten is an error and not a guard switched off.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from shared.model.arm_objects import Cluster
from shared.model.cluster_rows import NO_SCAN, WHOLE_CLUSTER, Breaker, Pause, Snapshot
from shared.model.errors import Unavailable
from shared.model.ids import ClusterId
from shared.model.incidents import Repair
from shared.model.kube_objects import Node, NodeEvent
from shared.model.node_history import Fault, VmStatus
from shared.model.repair_rows import Handover
from shared.policy.schema import Guards, Policy, Rules


@dataclass(frozen=True, kw_only=True)
class ClusterFacts:
    """Holds what is read once for all of a cluster's nodes.

    When `explain` judges a file, the facts that a file cannot give are empty.
    """

    policy: Policy
    #: A live cluster's id. For a file it is only a name to pick overrides by, and no caps apply.
    cluster_id: ClusterId | str | None
    cluster: Cluster | None
    #: The snapshot that the last scan stored.
    before: Snapshot
    aks_events: Sequence[NodeEvent]
    pauses: Sequence[Pause]
    #: The machines that were left to a person, and the open repairs, by machine key.
    handovers: Mapping[str, Handover]
    repairs: Mapping[str, Repair]
    #: By machine, the pool of each open repair whose row cannot be read.
    unread_repairs: Mapping[str, str]
    #: What a guard needs and could not be read.
    unreadable: Sequence[Unavailable]
    #: Why no run could be started, if a scan has found that the Durable engine does not answer.
    engine_error: str = ""

    @classmethod
    def empty(cls, policy: Policy, cluster_id: ClusterId | str | None, **more: Any) -> Self:
        """Returns the facts of a file, or of a read that failed. `more` is a subclass's fields."""
        return cls(
            policy=policy,
            cluster_id=cluster_id,
            cluster=None,
            before=NO_SCAN,
            aks_events=(),
            pauses=(),
            handovers={},
            repairs={},
            unread_repairs={},
            unreadable=(),
            **more,
        )

    def rules(self, pool: str | None = None) -> Rules:
        """Returns the rules for a pool, or for the whole cluster."""
        return self.policy.rules(self.cluster_id, pool)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """Holds what the guards know about one node at one moment."""

    node: Node
    fault: Fault
    rules: Rules
    cluster_rules: Rules
    now: datetime
    snapshot: Snapshot
    cluster: Cluster | None
    vm_status: VmStatus | None
    aks_events: Sequence[NodeEvent]
    #: The pauses that cover this node now.
    pauses: Sequence[Pause]
    handover: Handover | None
    #: The pools of the open repairs that come before this one.
    ahead: Sequence[str]
    unread_repairs: Mapping[str, str]
    unreadable: Sequence[str]
    engine_error: str
    #: When this repair's last operation ended.
    own_operation: datetime | None
    #: When each limited wait began, by its hold's reason.
    waits: Mapping[str, datetime]
    #: Whether a person asked for this repair.
    requested: bool
    #: Whether we have powered the node's VM off during its fault.
    powered_off: bool

    def breakers(self) -> Iterator[tuple[str, Breaker, Guards]]:
        """Yields the scope, state and rules of the node's pool's breaker, then its cluster's."""
        for scope, rules in ((self.node.pool, self.rules), (WHOLE_CLUSTER, self.cluster_rules)):
            if found := self.snapshot.breakers.get(scope):
                yield scope, found, rules.guards


def situation(
    facts: ClusterFacts,
    snapshot: Snapshot,
    *,
    node: Node,
    fault: Fault,
    vm_status: VmStatus | None,
    waits: Mapping[str, datetime],
    running: Repair | None,
    powered_off: bool,
    now: datetime,
) -> Situation:
    """Picks one node's situation out of its cluster's facts.

    `running` is the repair that is about to make an attempt. A scan passes None for it, and the
    `snapshot` that it has just made.
    """
    live = facts.cluster_id if isinstance(facts.cluster_id, ClusterId) else None
    pool, name = (running.pool, running.node) if running else (node.pool, node.name)
    unread = ["Its VM has not been read yet."] if live and not vm_status else []
    return Situation(
        node=node,
        fault=fault,
        rules=facts.rules(pool),
        cluster_rules=facts.rules(),
        now=now,
        snapshot=snapshot,
        cluster=facts.cluster,
        vm_status=vm_status,
        aks_events=[event for event in facts.aks_events if event.node == node.name],
        pauses=[pause for pause in facts.pauses if live and pause.covers(live, pool, name, now)],
        handover=facts.handovers.get(node.machine_key),
        ahead=[
            other.pool
            for other in facts.repairs.values()
            if running is None or (other.opened, other.id) < (running.opened, running.id)
        ],
        unread_repairs=facts.unread_repairs,
        unreadable=[*map(str, facts.unreadable), *unread],
        engine_error=facts.engine_error,
        own_operation=running.tried[-1].finished if running and running.tried else None,
        waits=waits,
        requested=bool(running and running.requested),
        powered_off=powered_off,
    )
