"""Reads the facts that shared/workloads decides from: controllers, pods, budgets and volumes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched, chain

from shared.adapters.protocols import Kube
from shared.model.copying import replace
from shared.model.errors import Forbidden, Refused
from shared.model.grouping import grouped
from shared.model.kube_objects import Pod
from shared.threads import in_parallel
from shared.workloads import names, surge
from shared.workloads.budgets import Budget, BudgetIndex
from shared.workloads.controllers import READABLE, Controller
from shared.workloads.known import Workloads, serves
from shared.workloads.operators import GROUP_LABELS
from shared.workloads.selectors import Selector

_VALUES_PER_CALL = 50


def read(kube: Kube, pods: Sequence[Pod]) -> Workloads:
    """Reads all that decides whether these pods may be evicted, or rebooted where they are."""
    nearby = list(chain(*budgets_in(kube, {pod.namespace for pod in pods}).values()))
    covering = BudgetIndex(nearby).pods_under(pods)
    budgets = [budget for budget in nearby if budget in covering]
    known = with_volumes(kube, with_controllers(kube, Workloads(), pods), pods)
    selected = _peer_selectors(known, [pod for pod in pods if serves(pod)])
    wanted = [
        (names.parts(workload).namespace, selector) for workload, selector in selected.items()
    ]
    listed = pods_selected(kube, [*wanted, *((each.namespace, each.selector) for each in budgets)])
    # The listing is from the server's cache, which may know less of these pods than we do.
    listed |= {pod.uid: pod for pod in pods}
    by_workload = grouped(listed.values(), lambda pod: pod.workload)
    return replace(
        known,
        pods={name: by_workload[name] for name in selected},
        budgets=_budgets_by_pod(budgets, listed.values(), known),
        cordoned=kube.cordoned_nodes() if pods else frozenset(),
    )


def budgets_in(kube: Kube, namespaces: Collection[str]) -> dict[str, list[Budget]]:
    """Lists the budgets of each namespace."""
    ordered = sorted(namespaces)
    return dict(zip(ordered, in_parallel(kube.budgets, ordered), strict=True))


def with_controllers(kube: Kube, known: Workloads, pods: Sequence[Pod]) -> Workloads:
    """Adds each pod's top controller, a CronJob pod's Job, and a released pod's ReplicaSet."""
    wanted = {pod.owner if pod.kind == "CronJob" else pod.workload for pod in pods}
    wanted |= {surge.replica_set(pod) for pod in pods if pod.released}
    return with_named(kube, known, filter(None, wanted))


def with_volumes(kube: Kube, known: Workloads, pods: Iterable[Pod]) -> Workloads:
    """Adds the bound volumes, if any of these pods has a claim."""
    if not any(pod.claims for pod in pods):
        return known
    return replace(known, volumes={each.claim: each for each in kube.bound_volumes()})


def with_selectors(kube: Kube, known: Workloads, pods: Iterable[Pod]) -> Workloads:
    """Adds the Services and controllers that select pods in these pods' namespaces."""
    namespaces = sorted({pod.namespace for pod in pods})
    calls = [(namespace, kind) for namespace in namespaces for kind in ("Service", *surge.ADOPTING)]
    try:
        answers = in_parallel(lambda call: kube.selectors(*call), calls)
    except Forbidden as error:
        return replace(known, refusal=str(error))
    selectors: dict[str, dict[str, Selector]] = defaultdict(dict)
    for (namespace, _), found in zip(calls, answers, strict=True):
        selectors[namespace] |= found
    return replace(known, selectors=selectors)


def with_quotas(
    kube: Kube, known: Workloads, pods: Sequence[Pod], *, all_at_once: bool = False
) -> Workloads:
    """Adds which of these pods have no room in a quota for a second copy.

    The pods of one node take room from each other, and with `all_at_once` so do those of all nodes.
    """
    groups = grouped(pods, lambda pod: (pod.namespace, "" if all_at_once else pod.node))
    try:
        answers = in_parallel(kube.beyond_quota, [groups[key] for key in sorted(groups)])
    except Forbidden as error:
        return replace(known, refusal=str(error))
    return replace(
        known, beyond_quota={uid: name for each in answers for uid, name in each.items()}
    )


def with_scale_ups(kube: Kube, known: Workloads, pending: Sequence[Pod]) -> Workloads:
    """Adds what an autoscaler has said about each of these Pending pods."""
    answers = zip(pending, in_parallel(kube.scale_up, pending), strict=True)
    return replace(known, scale_ups={pod.uid: says for pod, says in answers if says is not None})


def with_named(kube: Kube, known: Workloads, wanted: Iterable[str]) -> Workloads:
    """Adds the controllers with these names, as far as they are of kinds that may be read."""

    def read_one(name: str) -> Controller | Refused | None:
        try:
            return kube.controller(name)
        except Forbidden as error:
            return error

    readable = sorted(name for name in wanted if names.parts(name).kind in READABLE)
    answers = dict(zip(readable, in_parallel(read_one, readable), strict=True))
    return replace(
        known,
        controllers={name: each for name, each in answers.items() if not isinstance(each, Refused)},
        refusal=next((str(each) for each in answers.values() if isinstance(each, Refused)), None),
    )


def peers(kube: Kube, known: Workloads, pods: Iterable[Pod]) -> list[Pod]:
    """Lists at least all the pods of these pods' workloads, whose controllers are known."""
    selected = _peer_selectors(known, pods)
    wanted = [(names.parts(name).namespace, selector) for name, selector in selected.items()]
    return list(pods_selected(kube, wanted).values())


def _peer_selectors(known: Workloads, pods: Iterable[Pod]) -> dict[str, Selector | None]:
    """Returns a selector for all the pods of each workload. None is the whole namespace."""
    found: dict[str, Selector | None] = {}
    for pod in pods:
        assert pod.workload
        controller, label = known.controller(pod), GROUP_LABELS.get(pod.kind, "")
        by_label = Selector({label: pod.labels[label]}) if label in pod.labels else None
        found[pod.workload] = controller.selector if controller else by_label
    return found


def pods_selected(kube: Kube, wanted: Sequence[tuple[str, Selector | None]]) -> dict[str, Pod]:
    """Lists, by UID, at least the pods that these selectors match, in few calls."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for namespace, selector in wanted:
        required = selector.required_labels() if selector else {}
        key = next((key for key in sorted(required) if _is_plain(key, *required[key])), "")
        values[namespace, key].update(required.get(key, [""]))
    calls = [
        (namespace, key, batch)
        for (namespace, key), own in values.items()
        if not key or (namespace, "") not in values
        for batch in batched(sorted(own), _VALUES_PER_CALL, strict=False)
    ]
    answers = in_parallel(lambda call: kube.pods_by_label(*call), calls)
    return {pod.uid: pod for found in answers for pod in found}


def pods_under(kube: Kube, budgets: Sequence[Budget]) -> dict[Budget, list[Pod]]:
    """Lists the pods that each of these budgets covers, but for those that have finished."""
    listed = pods_selected(kube, [(budget.namespace, budget.selector) for budget in budgets])
    return BudgetIndex(budgets).pods_under(pod for pod in listed.values() if not pod.finished)


def _is_plain(*words: str) -> bool:
    """Says whether a label may go into a query. Nothing checks what a Rollout's selector holds."""
    return all(re.fullmatch(r"[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?", word) for word in words)


def _budgets_by_pod(
    budgets: Sequence[Budget], pods: Collection[Pod], known: Workloads
) -> Mapping[str, list[Budget]]:
    """Returns each pod's budgets by its UID, with their status brought up to date."""
    replicas = {
        name: each.replicas
        for name, each in known.controllers.items()
        if each and names.parts(name).kind != "Job"
    }
    by_pod: dict[str, list[Budget]] = {}
    under = BudgetIndex(budgets).pods_under(pods)
    for budget in budgets:
        covered = under.get(budget, [])
        counted = budget.with_pods(covered, replicas)
        for pod in covered:
            by_pod.setdefault(pod.uid, []).append(counted)
    return by_pod
