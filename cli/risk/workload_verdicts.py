"""Gives each workload the worst verdict of any of its nodes, and what would improve it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from cli.risk import words
from cli.risk.cluster_model import ClusterModel, workload_of
from cli.risk.labels import PodsByLabel
from cli.risk.placement import Scheduler, is_usable
from cli.risk.pod_verdicts import ORDER, Fate, NodeAtRisk, RiskVerdict
from cli.risk.words import Cause
from shared.model.copying import replace
from shared.model.kube_objects import Node, Pod
from shared.nodes.eviction_rules import to_evict
from shared.policy.schema import Rules
from shared.workloads import names
from shared.workloads.budgets import Budget
from shared.workloads.known import Workloads
from shared.workloads.selectors import Requirement, Selector


def worst(*verdicts: RiskVerdict) -> RiskVerdict:
    """Returns the worst of the verdicts, or `ok` if there are none."""
    return max(verdicts, key=ORDER.index, default="ok")


@dataclass(slots=True)
class Scenario:
    """Holds a workload's verdicts for either a drain or the loss of a node."""

    #: Holds the verdict for each node where it is not `ok`.
    by_node: dict[str, RiskVerdict] = field(default_factory=dict)
    #: Holds the verdict if surge and failover were on.
    at_best: RiskVerdict = "ok"

    @property
    def verdict(self) -> RiskVerdict:
        """Returns the worst verdict of any node."""
        return worst(*self.by_node.values())

    @property
    def is_helped(self) -> bool:
        """Says whether switching on surge and failover would improve the verdict."""
        return ORDER.index(self.at_best) < ORDER.index(self.verdict)


@dataclass(slots=True)
class Risk:
    """Holds one workload's verdicts and their causes."""

    workload: str
    nodes: set[str] = field(default_factory=set)
    drain: Scenario = field(default_factory=Scenario)
    loss: Scenario = field(default_factory=Scenario)
    #: Maps each cause to the worst verdict that it leads to.
    causes: dict[Cause, RiskVerdict] = field(default_factory=dict)

    @property
    def verdict(self) -> RiskVerdict:
        """Returns the worse of the drain's verdict and the node loss's."""
        return worst(self.drain.verdict, self.loss.verdict)

    @property
    def worst_first(self) -> list[Cause]:
        """Returns the causes, with those of the worst verdict first."""
        return sorted(self.causes, key=lambda cause: -ORDER.index(self.causes[cause]))

    @property
    def fixes(self) -> list[str]:
        """Returns the fixes, worst first. Surge and failover are named only if they would help."""
        ours = ((words.FAILOVER, self.loss), (words.SURGE, self.drain))
        cures = [(fix, question.verdict) for fix, question in ours if question.is_helped]
        cures += [(cause.fix, verdict) for cause, verdict in self.causes.items() if cause.fix]
        cures.sort(key=lambda cure: -ORDER.index(cure[1]))
        return list(dict.fromkeys(fix for fix, _ in cures))

    def take(self, question: Scenario, node: str, fate: Fate, at_best: Fate) -> None:
        """Adds one pod's fate to the workload's verdicts."""
        if fate.verdict != "ok":
            question.by_node[node] = worst(fate.verdict, question.by_node.get(node, "ok"))
            question.at_best = worst(at_best.verdict, question.at_best)
        for cause in fate.causes:
            self.causes[cause] = worst(fate.verdict, self.causes.get(cause, "ok"))


def judge(cluster: ClusterModel, rules_of: Callable[[str], Rules]) -> list[Risk]:
    """Judges every workload. `rules_of` returns the policy's rules for a pool."""
    risks = {name: Risk(name) for name in cluster.replicas}
    for pod in cluster.pods.values():
        risk = risks.get(name := workload_of(pod)) or risks.setdefault(name, Risk(name))
        risk.nodes |= {pod.node} - {""}
    serving = {workload_of(pod) for pod in cluster.pods.values() if pod.serving}
    for name in risks.keys() - serving:
        if cluster.replicas.get(name, 1):
            risks[name].causes[words.NOT_READY] = "ok"
    for each in _nodes_at_risk(cluster):
        rules = rules_of(each.node.pool)
        best = _with_both_on(rules)
        for ask, part in ((each.on_drain, "drain"), (each.on_node_loss, "loss")):
            fates = ask(rules)
            fine = best is rules or all(fate.verdict == "ok" for fate in fates.values())
            at_best = fates if fine else ask(best)
            for pod in each.pods:
                risk = risks[workload_of(pod)]
                risk.take(getattr(risk, part), each.node.name, fates[pod.uid], at_best[pod.uid])
    return list(risks.values())


def _with_both_on(rules: Rules) -> Rules:
    if rules.workloads.surge and rules.workloads.failover:
        return rules
    both = rules.workloads.model_copy(update={"surge": True, "failover": True})
    return rules.model_copy(update={"workloads": both})


def _nodes_at_risk(cluster: ClusterModel) -> Iterator[NodeAtRisk]:
    by_label = PodsByLabel(cluster.pods.values())
    scheduler, budgets = Scheduler(cluster, by_label), _budgets_by_pod(cluster, by_label)
    by_node: dict[str, list[Pod]] = defaultdict(list)
    by_workload: dict[str, list[Pod]] = defaultdict(list)
    for pod in to_evict(cluster.pods.values(), None):
        if not pod.terminating:
            by_node[pod.node].append(pod)
            by_workload[workload_of(pod)].append(pod)
    by_node.pop("", None)
    usable = {name for name, node in cluster.nodes.items() if is_usable(node)}
    known = Workloads(
        pods={name: _representative(pods, usable) for name, pods in by_workload.items()},
        budgets=budgets,
        controllers=cluster.controllers,
        volumes=cluster.volumes,
        cordoned={pod.node for pod in cluster.pods.values()} - usable,
    )
    why_alone = {name: _why_alone(pods) for name, pods in by_workload.items()}
    selectors = _selectors_by_node(cluster, by_label)
    for name, pods in by_node.items():
        node = cluster.nodes.get(name) or Node(name=name)
        yield NodeAtRisk(
            node=node,
            pods=pods,
            known=replace(known, selectors=selectors.get(name, {})),
            places=scheduler.places(node, pods),
            why_alone=why_alone,
            budget_owners=cluster.budget_owners,
        )


def _selectors_by_node(
    cluster: ClusterModel, by_label: PodsByLabel
) -> Mapping[str, Mapping[str, Mapping[str, Selector]]]:
    """Gives each node, by namespace and name, the selectors that could concern one of its pods."""
    found: dict[str, dict[str, dict[str, Selector]]] = defaultdict(lambda: defaultdict(dict))
    for name, selector in cluster.selectors.items():
        namespace = names.parts(name).namespace
        required = (Requirement(k, "In", v) for k, v in selector.required_labels().items())
        for pod in by_label.matching(namespace, Selector({}, tuple(required))):
            found[pod.node][namespace][name] = selector
    return found


def _budgets_by_pod(cluster: ClusterModel, by_label: PodsByLabel) -> dict[str, list[Budget]]:
    budgets = defaultdict(list)
    for each in cluster.budgets:
        pods = by_label.matching(each.namespace, each.selector)
        counted = each.from_spec(pods, cluster.replicas)
        for pod in pods:
            budgets[pod.uid].append(counted)
    return budgets


def _representative(pods: Sequence[Pod], usable: set[str]) -> list[Pod]:
    """Picks the few of a workload's pods that give the model the same answers as all would.

    Whichever node goes, one of two that serve on different nodes is left.
    """
    able = {pod.node: pod for pod in pods if pod.ready and not pod.released and pod.node in usable}
    released = [pod for pod in pods if pod.released]
    return list({p.uid: p for p in (*islice(able.values(), 2), *pods[:2], *released[:2])}.values())


def _why_alone(pods: Sequence[Pod]) -> Cause:
    """Says why a workload has no Ready pod on any other node."""
    if not any(pod.ready for pod in pods):
        return words.NOT_READY
    if len(pods) == 1:
        return words.ONE_REPLICA
    return words.ONE_NODE if len({pod.node for pod in pods}) == 1 else words.NO_OTHER_READY_POD
