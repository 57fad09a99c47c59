"""Groups the nodes that fail together into mass failures, and follows each to its end.

It is pure. A mass failure holds nothing back, which is the guards' job. It only gives many nodes
one alert, one entry in `status` and one row in `report`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from repair.failover.silence import last_heartbeat
from repair.scan import quiet_nodes, shared_traits
from repair.scan.census import Census, is_unhealthy
from repair.scan.scan_facts import Facts
from shared.model.arm_objects import pool_of
from shared.model.cluster_rows import WHOLE_CLUSTER, Snapshot
from shared.model.copying import replace
from shared.model.grouping import grouped
from shared.model.ids import digest
from shared.model.kube_objects import AUTOSCALER_TAINT, Node
from shared.model.mass_failures import DOWN, MOST_NAMED, MassFailure
from shared.model.node_history import Fault, NodeHistory
from shared.policy.units import share_of

#: A few nodes are one event only if chance would give them their trait no more often than this.
_UNLIKELY = 0.05
#: An alert waits no longer than this for the last nodes of a failure to be confirmed.
_MOST_PATIENCE = timedelta(minutes=1)
#: This keeps the snapshot's row small.
_MOST_OPEN = 10


@dataclass(frozen=True, slots=True)
class _Failed:
    """Holds a node that has a fault, and is not off on purpose."""

    node: Node
    history: NodeHistory
    fault: Fault

    @property
    def symptom(self) -> str:
        return self.fault.condition or ("flapping" if self.fault.kind == "flapping" else DOWN)

    @property
    def since(self) -> datetime:
        return last_heartbeat(self.node, self.fault) or self.fault.since

    def is_in(self, failure: MassFailure, within: timedelta) -> bool:
        """Says whether the node has been a member with this very fault. A new Node has no mark."""
        is_named = self.node.name in failure.nodes and self.since <= failure.latest + within
        is_marked = self.history.mass_failure == failure.id
        return self.symptom == failure.symptom and (is_marked or is_named)


def follow(
    facts: Facts, histories: Mapping[str, NodeHistory], census: Census, snapshot: Snapshot
) -> tuple[Snapshot, dict[str, NodeHistory], list[MassFailure]]:
    """Returns the snapshot and the histories with their mass failures, and those that ended."""
    scan = _Scan(facts, census, snapshot, list(_failed(facts, histories)))
    spreading = any(quiet_nodes.is_beside_unconfirmed(e.since, facts) for e in scan.unassigned())
    since = (facts.before.spreading_since or facts.now) if spreading else None
    snapshot = replace(snapshot, spreading_since=since)
    failures = [scan.continued(failure) for failure in facts.before.mass_failures]
    if not is_still_spreading(snapshot):
        failures += scan.begun(room=_MOST_OPEN - len(failures))
    marked = {name: _marked(each, scan.members.get(name, "")) for name, each in histories.items()}
    snapshot = replace(snapshot, mass_failures=tuple(each for each in failures if not each.ended))
    return snapshot, marked, [each for each in failures if each.ended]


def _marked(history: NodeHistory, failure: str) -> NodeHistory:
    """Puts the mass failure's id in a history. A node that leaves one is alerted on afresh."""
    if history.mass_failure == failure:
        return history
    has_left = history.mass_failure and history.fault and not failure
    return replace(history, mass_failure=failure, alerted=() if has_left else history.alerted)


def with_severities(snapshot: Snapshot, histories: Mapping[str, NodeHistory]) -> Snapshot:
    """Makes a mass failure critical once a workload is down with a node whose repair is held."""
    critical = {
        each.mass_failure
        for each in histories.values()
        if each.verdict and each.verdict.action == "hold"
        if each.outage and each.outage.workloads_down
    }
    failures = (
        replace(each, is_critical=each.is_critical or each.id in critical)
        for each in snapshot.mass_failures
    )
    return replace(snapshot, mass_failures=tuple(failures))


def is_still_spreading(snapshot: Snapshot) -> bool:
    """Says whether alerts wait for a further scan, so that one of them can speak for all nodes."""
    since = snapshot.spreading_since
    return since is not None and snapshot.tried - since < _MOST_PATIENCE


def _failed(facts: Facts, histories: Mapping[str, NodeHistory]) -> Iterator[_Failed]:
    """Yields the nodes that have a fault, but for those that were scaled down or evicted."""
    for node in facts.nodes if histories else ():
        history = histories.get(node.name)
        if not (history and history.fault):
            continue
        status, pool = history.vm_status, pool_of(facts.cluster, node.pool)
        is_parked = node.deleting or node.has_taint(AUTOSCALER_TAINT) or (pool and pool.stopped)
        if status and not status.error:
            is_parked = is_parked or status.preempted or not status.vm or status.vm.deallocated
        if not is_parked:
            yield _Failed(node, history, history.fault)


class _Scan:
    """Holds one scan's failed nodes, while it sorts them into mass failures."""

    def __init__(
        self, facts: Facts, census: Census, snapshot: Snapshot, failed: Sequence[_Failed]
    ) -> None:
        self._facts, self._census, self._snapshot = facts, census, snapshot
        self._failed, self._guards = sorted(failed, key=lambda e: e.since), facts.rules().guards
        #: By node, the id of its mass failure.
        self.members: dict[str, str] = {}

    def unassigned(self) -> list[_Failed]:
        """Returns the nodes that could join or begin a mass failure, the longest failed first."""
        facts = self._facts
        return [
            each
            for each in self._failed
            if each.node.name not in self.members
            if each.node.name in self._census.down_in_azure or not facts.is_exempt(each.node)
            if is_unhealthy(each.node, each.history, facts)
            or (each.fault.confirmed and not each.fault.repairable)
        ]

    def continued(self, failure: MassFailure) -> MassFailure:
        """Returns an open mass failure with the nodes that have joined it, or ended.

        Stragglers do not keep it open for long. Each is then a failure of its own.
        """
        now, within = self._facts.now, self._guards.shared_fault_within
        old = [each for each in self._failed if each.is_in(failure, within)]
        are_few = len(old) < self._guards.shared_fault_nodes and 2 * len(old) <= failure.size
        is_over = are_few and not any(map(self._is_paged_for, old))
        failure = replace(failure, dwindled=(failure.dwindled or now) if is_over else None)
        if not old or (failure.dwindled and now - failure.dwindled >= within):
            return replace(failure, unhealthy=0, ended=now)
        self.members |= {each.node.name: failure.id for each in old}
        return self._with_nodes(
            failure, old, [e for e in self.unassigned() if self._joins(e, failure)]
        )

    def _joins(self, new: _Failed, failure: MassFailure) -> bool:
        """Says whether a node failed with the others, or soon after and seemingly by one cause."""
        within = self._guards.shared_fault_within
        is_in_time = failure.began - within <= new.since <= failure.latest + within
        if new.symptom != failure.symptom or not is_in_time:
            return False
        causes = {(trait.kind, trait.name) for trait in failure.shared[:1]}
        is_alike = causes & shared_traits.traits_of(new.node, self._facts)
        if is_alike or new.since <= failure.latest + _MOST_PATIENCE:
            return True
        # A network fault or a bad rollout can spread, but a second zone is news.
        return self._is_paged_for(new) and not failure.down_in_azure

    def begun(self, room: int) -> list[MassFailure]:
        """Returns the mass failures that this scan is the first to find."""
        failures: list[MassFailure] = []
        for symptom, alike in grouped(self.unassigned(), lambda each: each.symptom).items():
            for group in _close_in_time(alike, self._guards.shared_fault_within):
                began, pools = group[0].since, {each.node.pool for each in group}
                empty = MassFailure(
                    id=f"mass-failure-{began:%Y%m%d-%H%M%S}-{digest(group[0].node.name, 4)}",
                    cluster=str(self._facts.cluster_id or ""),
                    symptom=symptom,
                    began=began,
                    latest=began,
                    size=0,
                    nodes=(),
                    pools=(),
                    audience=pools.pop() if len(pools) == 1 else "",
                )
                if len(failures) < room and self._is_one_event(group):
                    failures.append(self._with_nodes(empty, [], group))
        return failures

    def _is_one_event(self, group: Sequence[_Failed]) -> bool:
        """Says whether nodes that failed at about one time are too many or too alike for chance."""
        if sum(map(self._is_paged_for, group)) > 1:
            return True
        if len(group) < self._guards.shared_fault_nodes or not any(map(self._is_due, group)):
            return False
        everyone = self._everyone(group)
        nodes = [each.node for each in group]
        traits = shared_traits.shared_by(nodes, everyone, self._facts, are_cut_off=False)
        is_telling = traits and shared_traits.chance(traits[0], len(everyone)) <= _UNLIKELY
        return bool(is_telling) or self._are_many(len(group), len(everyone))

    def _is_paged_for(self, failed: _Failed) -> bool:
        """Says whether the node is one of those for which the cluster gets an alert in any case."""
        is_many = self._snapshot.breakers[WHOLE_CLUSTER].unhealthy >= self._guards.many_unhealthy
        return self._is_held(failed) or (is_many and failed.fault.repairable)

    def _is_held(self, failed: _Failed) -> bool:
        """Says whether an open breaker or a network fault stops the node's repair."""
        breakers = (self._snapshot.breakers.get(each) for each in (failed.node.pool, WHOLE_CLUSTER))
        is_cut_off = failed.node.name in self._snapshot.shared_faults
        return failed.fault.repairable and (is_cut_off or any(b and b.opened for b in breakers))

    def _is_due(self, failed: _Failed) -> bool:
        """Says whether the node's fault has lasted long enough for any alert."""
        dead = self._facts.dead.get(failed.node.name)
        return self._facts.now >= failed.fault.due or bool(dead and dead.is_due(self._facts.now))

    def _are_many(self, failed: int, nodes: int) -> bool:
        limit = share_of(self._guards.max_unhealthy, nodes)
        return failed > limit or failed >= self._guards.many_unhealthy

    def _everyone(self, members: Sequence[_Failed]) -> list[Node]:
        """Returns the nodes that a mass failure is compared with, its own included."""
        nodes = (*self._census.counted, *(each.node for each in members))
        return list({node.name: node for node in nodes}.values())

    def _with_nodes(
        self, failure: MassFailure, old: Sequence[_Failed], new: Sequence[_Failed]
    ) -> MassFailure:
        """Brings the mass failure up to date. What its nodes share is kept as they recover."""
        members = [*old, *new]
        down = sum(each.node.name in self._census.down_in_azure for each in members)
        cut_off = sum(each.history.diagnosis == "cut_off" for each in members)
        hung = sum(each.history.diagnosis == "vm_down" for each in members)
        failure = replace(
            failure,
            unhealthy=len(members),
            hung=0 if down else max(failure.hung, hung),
            was_held=failure.was_held or any(map(self._is_held, members)),
            down_in_azure=max(failure.down_in_azure, down),
            cut_off=max(failure.cut_off, cut_off),
            is_critical=failure.is_critical or any(map(self._is_paged_for, members)),
        )
        if not new:
            return failure
        self.members |= {each.node.name: failure.id for each in new}
        size, nodes, everyone = (
            failure.size + len(new),
            [e.node for e in members],
            self._everyone(members),
        )
        shared = shared_traits.shared_by(nodes, everyone, self._facts, are_cut_off=bool(cut_off))
        return replace(
            failure,
            began=min(failure.began, new[0].since),
            latest=max(failure.latest, new[-1].since),
            size=size,
            nodes=(*failure.nodes, *sorted(each.node.name for each in new))[:MOST_NAMED],
            pools=tuple(sorted({*failure.pools, *(each.node.pool for each in new)})),
            shared=shared if 2 * len(members) > size else failure.shared,
            is_critical=failure.is_critical
            or (failure.symptom == DOWN and self._are_many(len(members), len(everyone))),
        )


def _close_in_time(failed: Sequence[_Failed], within: timedelta) -> list[list[_Failed]]:
    """Splits nodes, the longest failed first, wherever more than `within` lies between two."""
    groups: list[list[_Failed]] = []
    for each in failed:
        if not groups or each.since - groups[-1][-1].since > within:
            groups.append([])
        groups[-1].append(each)
    return groups
