"""Decides which nodes are cordoned or drained for a condition, and which must reopen. It is pure.

What it decides is a change to a drain's row. The drain's controller does the rest.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from repair.guards import checks
from repair.guards.breaker import scope_name
from repair.guards.situation import ClusterFacts, situation
from repair.health import diagnosis
from shared.model.cluster_rows import Snapshot
from shared.model.copying import replace
from shared.model.grouping import grouped
from shared.model.ids import ClusterId, digest
from shared.model.incidents import Drain, closed_key, incident_id
from shared.model.kube_objects import AUTOSCALER_TAINT, KARPENTER_TAINT, REMEDIATOR_TAINT, Node
from shared.model.node_history import Fault, NodeHistory
from shared.model.notices import BAD_CONDITION
from shared.model.reasons import Finding, Hold, Outcome, Reason
from shared.model.scheduled_events import undated_event
from shared.model.text import counted
from shared.model.times import moment
from shared.model.verdicts import Verdict
from shared.policy.units import share_of

#: A node with one of these taints takes no new pods, though it may not be cordoned.
_LEAVING = (AUTOSCALER_TAINT, KARPENTER_TAINT, REMEDIATOR_TAINT)

#: A change holds a drain as it is stored, or None for a new one, and the drain as it is to be.
type DrainChange = tuple[Drain | None, Drain]


@dataclass(frozen=True, slots=True, kw_only=True)
class ConditionDrains:
    """Holds what a scan has read about the drains for conditions."""

    #: By node: its open drain, or else the last one that it had for its present fault.
    latest: Mapping[str, Drain] = field(default_factory=dict)
    #: The keys of the machines that have a drain whose row cannot be read.
    unread: Collection[str] = frozenset()


def judge(
    facts: ClusterFacts,
    snapshot: Snapshot,
    nodes: Sequence[Node],
    histories: dict[str, NodeHistory],
    drains: ConditionDrains,
    now: datetime,
) -> list[DrainChange]:
    """Returns the drains to open, to strengthen or to lift, and puts verdicts in `histories`."""
    pools = {history.pool for history in histories.values() if history.bad_conditions}
    by_pool = grouped((node for node in nodes if pools and node.pool in pools), lambda n: n.pool)
    return [
        change
        for name, own in by_pool.items()
        for change in _Pool(name, own, facts, snapshot, histories, drains, now).changes()
    ]


class _Pool:
    """Judges the nodes of one pool. Those whose fault is oldest get the places under the cap."""

    def __init__(
        self,
        name: str,
        nodes: Sequence[Node],
        facts: ClusterFacts,
        snapshot: Snapshot,
        histories: dict[str, NodeHistory],
        drains: ConditionDrains,
        now: datetime,
    ) -> None:
        self._name, self._facts, self._snapshot, self._now = name, facts, snapshot, now
        self._nodes, self._histories, self._drains = {n.name: n for n in nodes}, histories, drains
        self._rules = facts.rules(name)
        #: In observe mode, a drain that was only observed stands for the one that would be open.
        self._open = {
            node: drain
            for node, drain in drains.latest.items()
            if node in self._nodes
            if not drain.closed
            or (drain.outcome, self._rules.mode) == (Outcome.OBSERVED, "observe")
        }
        #: The nodes that have a place under the cap.
        self._placed = {*self._open, *(n.name for n in nodes if n.machine_key in drains.unread)}
        self._schedulable = {
            node.name
            for node in nodes
            if self._works(node) and not node.unschedulable and node.name not in self._placed
        }

    def changes(self) -> Iterator[DrainChange]:
        """Yields the pool's changes, and stores each verdict."""
        yield from self._lifts()
        own = (self._histories[name] for name in self._nodes.keys() & self._histories.keys())
        faulty = [(h.fault.since, h.name, h.fault) for h in own if h.fault and h.fault.action]
        for _, name, fault in sorted(faulty, key=lambda each: each[:2]):
            history, node = self._histories[name], self._nodes[name]
            if history.verdict and history.verdict.reason == Finding.REPAIR_RUNNING:
                continue
            verdict, change = self._judge(node, history, fault)
            drain = change[1] if change else self._open.get(name)
            if drain and history.bad_conditions:
                noted = replace(history.bad_conditions, drain=closed_key(drain))
                history = replace(history, bad_conditions=noted)
            self._histories[name] = replace(history, verdict=verdict)
            yield from [change] if change else []

    def _works(self, node: Node) -> bool:
        """Says whether the node would take new pods if it were not cordoned."""
        history = self._histories.get(node.name)
        is_silent = history is not None and "silent" in history.symptoms
        is_leaving = node.deleting or any(map(node.has_taint, _LEAVING))
        in_repair = node.machine_key in self._facts.repairs
        return node.ready and not (is_silent or is_leaving or in_repair)

    def _lifts(self) -> Iterator[DrainChange]:
        """Yields as many lifted cordons as the pool is short of schedulable nodes.

        Those whose conditions are clear go first, and then a cordon before a drain.
        """
        least = self._rules.health.cordon.min_schedulable
        ours = [
            drain
            for name, drain in self._open.items()
            if not drain.closed and self._works(node := self._nodes[name])
            if _is_only_closed_by(drain, node)
        ]
        ours.sort(key=lambda d: (not d.lifted, not d.clear_since, d.action != "cordon", d.id))
        why = (
            f"Too few other nodes of {scope_name(self._name)} are Ready and schedulable: "
            f"health.cordon.min_schedulable keeps {least}."
        )
        for drain in ours[: max(0, least - len(self._schedulable))]:
            if not drain.lifted:
                self._open[drain.node] = lifted = replace(drain, lifted=True)
                yield drain, lifted.noted(self._now, Reason.POOL_NEEDS_NODE, why)

    def _judge(
        self, node: Node, history: NodeHistory, fault: Fault
    ) -> tuple[Verdict | None, DrainChange | None]:
        """Returns the verdict on a node whose fault calls for a cordon, and the change to store."""
        assert fault.action
        cause, running = diagnosis.describe(fault, None), self._open.get(node.name)
        rule = f"health.conditions.{fault.condition}.action is {fault.action}"
        is_due = fault.confirmed and self._now >= fault.due
        is_stronger = is_due and fault.action == "drain" and running and running.action == "cordon"
        observing = " Its mode is observe, so that is not done." * (self._rules.mode == "observe")
        if running and (running.lifted or running.cancelled or not is_stronger):
            assert running.action
            text = f"{cause} {rule}.{observing or f' {running.id} is open.'}"
            return Verdict(running.action, Finding.CONDITION, text), None
        if not is_due:
            return history.verdict, None
        held = self._guard(node, fault) or (None if running else self._limit(node, fault))
        if held:
            return replace(held, message=f"{cause} {rule}, but that is held. {held.message}"), None
        self._placed.add(node.name)
        self._schedulable.discard(node.name)
        text = f"{cause} {rule}."
        verdict = Verdict(fault.action, Finding.CONDITION, text + observing)
        before = running if running and not running.closed else None
        if not (drain := before or self._new_drain(node, history, cause)):
            return verdict, None
        after = replace(drain, action=fault.action).noted(self._now, Reason.CONDITION_DUE, text)
        return verdict, (before, after)

    def _guard(self, node: Node, fault: Fault) -> Verdict | None:
        """Returns the first hold among the guards that a cordon shares with a repair."""
        around = situation(
            self._facts,
            self._snapshot,
            node=node,
            fault=fault,
            vm_status=None,
            waits={},
            running=None,
            powered_off=False,
            now=self._now,
        )
        # A cordon does not touch the VM, so that is not read.
        return checks.holds_cordon(replace(around, unreadable=[*map(str, self._facts.unreadable)]))

    def _limit(self, node: Node, fault: Fault) -> Verdict | None:
        """Returns what keeps a new drain from opening: a person's word, or its pool's limits."""
        limits, last = self._rules.health.cordon, self._drains.latest.get(node.name)
        pool = scope_name(self._name)
        if node.machine_key in self._drains.unread:
            return checks.hold(Hold.UNREADABLE, "The row of one of its drains cannot be read.")
        was_for = last.bad_conditions.names if last and last.bad_conditions else ()
        if last and last.outcome == Outcome.CANCELLED and fault.condition in was_for:
            return checks.hold(Hold.CORDON_CANCELLED, f"A person has ended {last.id}.")
        if node.unschedulable and not (node.mark and node.mark.cordon):
            return checks.hold(Hold.ALREADY_CORDONED, "Somebody else has cordoned the node.")
        if len(self._schedulable - {node.name}) < limits.min_schedulable:
            kept = counted(limits.min_schedulable, "Ready node")
            text = f"health.cordon.min_schedulable keeps {kept} of {pool} schedulable."
            return checks.hold(Hold.LAST_NODES, text)
        again = last.closed + limits.lift_after if last and last.lifted and last.closed else None
        if again and self._now < again:
            text = f"Its pool has just needed it, so it stays open until {moment(again)}"
            return checks.hold(Hold.LAST_NODES, f"{text} (health.cordon.lift_after).", again)
        counted_nodes = self._snapshot.breakers.get(self._name)
        most = share_of(limits.max_nodes, counted_nodes.nodes if counted_nodes else 1)
        if len(self._placed) >= most:
            text = f"health.cordon.max_nodes allows {counted(most, 'node')} of {pool}"
            return checks.hold(Hold.MAX_CORDONED, f"{text}, and that limit is reached.")
        return None

    def _new_drain(self, node: Node, history: NodeHistory, cause: str) -> Drain | None:
        """Returns the node's new drain, or None if the node comes from a file."""
        cluster = self._facts.cluster_id
        if not (isinstance(cluster, ClusterId) and node.machine):
            return None
        event = undated_event(digest(f"{node.uid}/{self._now}", 8), BAD_CONDITION, self._now)
        return Drain(
            id=incident_id("drain", cluster, node.name, self._now, event.key),
            cluster=str(cluster),
            node=node.name,
            pool=node.pool,
            machine=node.machine,
            opened=self._now,
            cause=cause,
            event=event.key,
            event_type=event.type,
            event_copy=event,
            via="condition",
            bad_conditions=history.bad_conditions and replace(history.bad_conditions, drain=""),
        )


def _is_only_closed_by(drain: Drain, node: Node) -> bool:
    """Says whether the node would be schedulable without this drain."""
    mark = node.mark
    return not node.unschedulable or bool(mark and mark.cordon and mark.holders == (drain.id,))
