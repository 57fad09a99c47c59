"""Says whether the pods of one node could start on others, by the scheduler's required rules."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, reduce
from operator import or_

from cli.risk.cluster_model import ClusterModel, Needs
from cli.risk.labels import PodsByLabel
from cli.risk.node_sets import Bits, NodeSets, Ranking
from cli.risk.scheduling_specs import PORT, PodTerm
from cli.risk.words import Cause, no_place
from shared.adapters.kube.resource_manifests import ONE, Amounts
from shared.model.kube_objects import Node, Pod
from shared.workloads.selectors import Selector


@dataclass(frozen=True, slots=True)
class Placement:
    """Says why a pod cannot start on another node, if it cannot."""

    #: Says why it cannot start elsewhere once the old pod is gone.
    after: Cause | None = None
    #: Says why it cannot while the old pod still exists, as in a surge or on a dead node.
    beside: Cause | None = None


_ANYWHERE = Placement()


@dataclass(slots=True)
class _Moved:
    """Records where the pods of one node have gone so far."""

    pods: dict[str, list[Pod]] = field(default_factory=lambda: defaultdict(list))
    nodes: Bits = 0


class Scheduler:
    """Models Kubernetes' scheduler, as far as its filters go."""

    def __init__(self, cluster: ClusterModel, by_label: PodsByLabel) -> None:
        self._cluster, self._by_label = cluster, by_label
        self._sets = sets = NodeSets([*cluster.nodes.values()])
        usable = (node for node in cluster.nodes.values() if is_usable(node))
        self._usable = reduce(or_, (sets.bit[node.name] for node in usable), 0)
        #: By node, then by priority, what its pods request.
        self._used: dict[str, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for pod in cluster.pods.values():
            needs = cluster.needs[pod.uid]
            self._used[pod.node][needs.spec.priority].update(needs.requests)
        self._allowed, self._avoided = cache(self._allowed_for), cache(self._avoided_by)
        self._ranking = lru_cache(32)(self._ranking_of)

    def places(self, node: Node, pods: Sequence[Pod]) -> dict[str, Placement]:
        """Places all of a node's pods elsewhere, and returns the result by UID.

        The pods take room from each other, so those with the least choice go first.
        """
        choices = {pod.uid: self._choices(pod, node) for pod in pods}

        def order(pod: Pod) -> tuple[int, ...]:
            needs = self._cluster.needs[pod.uid]
            left = choices[pod.uid][0].bit_count()
            return -needs.spec.priority, left, -needs.requests.get("cpu", 0)

        moved = _Moved()
        places = {}
        for pod in sorted(pods, key=order):
            bits, cause = choices[pod.uid]
            if cause is None and (cause := self._move(pod, node, bits, moved)) is None:
                beside = bits & ~self._taken_domains(pod, node, leaving=False)
                places[pod.uid] = _ANYWHERE if beside else Placement(beside=no_place("itself"))
            else:
                places[pod.uid] = Placement(cause, cause)
        return places

    def _choices(self, pod: Pod, node: Node) -> tuple[Bits, Cause | None]:
        """Returns the nodes that a pod could go to, or else the rule that leaves it none."""
        left = self._usable & ~self._sets.bit.get(node.name, 0)
        if not left:
            return 0, no_place("nodes")
        for rule, detail, bits in self._rules(pod, node):
            if not left & bits:
                if rule == "taint":
                    barring = self._sets.barring(self._cluster.needs[pod.uid].spec.tolerations)
                    detail = max(barring, key=lambda each: (barring[each] & left).bit_count()).key
                return 0, no_place(rule, detail)
            left &= bits
        return left, None

    def _rules(self, pod: Pod, node: Node) -> Iterator[tuple[str, str, Bits]]:
        needs = self._cluster.needs[pod.uid]
        selected, tolerated = self._allowed(needs)
        yield "selector", "", selected
        for claim in pod.claims:
            if volume := self._cluster.volume_manifests.get(claim):
                yield "volume", claim, self._sets.in_terms(volume.spec.node_affinity.required)
        yield "taint", "", tolerated
        if needs.spec.apart_from:
            yield "apart", "", ~self._taken_domains(pod, node, leaving=True)
        for name, amount in needs.requests.items():
            yield "room", name, self._ranking(name, _outranks(needs)).at_least(amount)

    def _move(self, pod: Pod, node: Node, bits: Bits, moved: _Moved) -> Cause | None:
        needs = self._cluster.needs[pod.uid]
        for term in needs.spec.apart_from:
            for name, pods in moved.pods.items():
                if any(_is_avoided(term, pod, other) for other in pods):
                    bits &= ~self._domain(term.topology_key, name)
        short, untouched = None, bits & ~moved.nodes
        for name in self._sets.names(untouched or bits):
            short = None if untouched else self._short_of(needs, name, moved.pods[name])
            if short is None:
                moved.pods[name].append(pod)
                moved.nodes |= self._sets.bit[name]
                return None
        return no_place("room", short) if short else no_place("apart")

    def _short_of(self, needs: Needs, node: str, came: Sequence[Pod]) -> str | None:
        taken: list[Amounts] = [self._cluster.needs[pod.uid].requests for pod in came]
        for name, amount in needs.requests.items():
            free = self._free(node, name, _outranks(needs))
            if free - sum(each.get(name, 0) for each in taken) < amount:
                return name
        return None

    def _allowed_for(self, needs: Needs) -> tuple[Bits, Bits]:
        sets, spec = self._sets, needs.spec
        by_label = sets.selected(Selector(match_labels=spec.node_selector or {}))
        barred = reduce(or_, sets.barring(spec.tolerations).values(), 0)
        return by_label & sets.in_terms(spec.node_terms), ~barred

    def _ranking_of(self, resource: str, outranks: float) -> Ranking:
        free = {name: self._free(name, resource, outranks) for name in self._cluster.nodes}
        return Ranking(free, self._sets)

    def _free(self, node: str, resource: str, outranks: float) -> float:
        """Returns a node's free amount, with what pods of a lower priority would give up."""
        size = self._cluster.allocatable[node]
        if resource.startswith(PORT):
            total: float = ONE
        else:  # a real node says how many pods it takes, and lacks whatever else it does not name
            total = size.get(resource, 0 if size and resource != "pods" else math.inf)
        used = self._used[node].items()
        return total - sum(each[resource] for priority, each in used if priority >= outranks)

    def _taken_domains(self, pod: Pod, node: Node, *, leaving: bool) -> Bits:
        """Returns the nodes that a pod's anti-affinity rules out.

        With `leaving`, the pods of its own node count as gone.
        """
        needs, taken = self._cluster.needs[pod.uid], 0
        for term, (bits, alone) in zip(
            needs.spec.apart_from, self._avoided(needs, pod.namespace), strict=True
        ):
            freed = leaving and node.name in alone
            taken |= bits & ~self._domain(term.topology_key, node.name) if freed else bits
        return taken

    def _avoided_by(self, needs: Needs, namespace: str) -> list[tuple[Bits, set[str]]]:
        """Returns two things for each anti-affinity term.

        They are the domains that have such pods, and the nodes that hold all of a domain's.
        """
        avoided = []
        for term in needs.spec.apart_from:
            domains: dict[Bits, set[str]] = defaultdict(set)
            for each in term.namespaces or (namespace,):
                for pod in self._by_label.matching(each, term.label_selector):
                    domains[self._domain(term.topology_key, pod.node)].add(pod.node)
            alone = {name for names in domains.values() if len(names) == 1 for name in names}
            avoided.append((reduce(or_, domains, 0), alone))
        return avoided

    def _domain(self, key: str, name: str) -> Bits:
        node = self._cluster.nodes.get(name)
        return self._sets.labelled(key, node.labels[key]) if node and key in node.labels else 0


def is_usable(node: Node) -> bool:
    """Says whether a node is Ready and schedulable."""
    return node.ready and not node.unschedulable


def _outranks(needs: Needs) -> float:
    return -math.inf if needs.spec.preemption_policy == "Never" else needs.spec.priority


def _is_avoided(term: PodTerm, pod: Pod, other: Pod) -> bool:
    near = other.namespace in (term.namespaces or (pod.namespace,))
    return bool(near and term.label_selector and term.label_selector.matches(other.labels))
