"""Decides whether a pod's replacement can start while the pod serves, and how far it has got.

A pod is *released* by taking its hash label off. Its ReplicaSet then orphans it and starts another,
while Services go on selecting it.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from shared.model.kube_objects import RELEASED, Pod
from shared.workloads import names
from shared.workloads.copies import why_not_twice
from shared.workloads.known import Workloads

#: These kinds adopt any pod with no controller that their selector matches.
ADOPTING = ("ReplicaSet", "ReplicationController", "DaemonSet", "Job")
#: The API server dates a replacement by its own clock, and we date the release by ours.
_SKEW = timedelta(seconds=10)
#: The controller manager makes 20 calls a second, so a full node's replacements take a while.
_TO_CREATE = timedelta(seconds=30)
#: The scheduler tries again within this time, as when another pod was in the way.
_TO_SCHEDULE = timedelta(seconds=3)
#: The cluster autoscaler looks at Pending pods every 10 s, and Karpenter gathers them as long.
_FOR_AN_AUTOSCALER = timedelta(seconds=30)


def can_be_released(pod: Pod) -> bool:
    """Says, from the pod alone, whether it could be surged, so its workload is worth a read."""
    return pod.serving and not pod.released and names.HASH_LABELS.get(pod.kind) in pod.labels


def is_wanted(pod: Pod, known: Workloads) -> bool:
    """Says whether a plain eviction would leave the workload no Ready pod, or would be refused."""
    return known.is_last(pod) or known.stuck_budget(pod) is not None


def why_not_released(pod: Pod, known: Workloads) -> str | None:
    """Says why releasing the pod would be unsafe, or of no use."""
    if why := why_not_twice(pod, known):
        return why
    controller, label = known.controller(pod), names.HASH_LABELS[pod.kind]
    assert controller
    if pod.pinned:
        return "its template names its node, so a replacement would start there too"
    if controller.routes_by_hash:
        return "its Rollout sends it traffic by its hash label"
    if any(peer.released for peer in known.peers(pod)):
        return "the replacement of another of its pods could not start"
    after = {key: value for key, value in pod.labels.items() if key != label} | {RELEASED: "true"}
    for budget in known.budgets.get(pod.uid, ()):
        if budget.selector and not budget.selector.matches(after):
            return f"it would slip out of its budget {budget.name}, which selects on its hash label"
    for name, selector in known.selectors.get(pod.namespace, {}).items():
        if names.parts(name).kind in ADOPTING:
            if selector.matches(after):
                return f"{name} would adopt it, and could delete it"
        elif selector.matches(pod.labels) and not selector.matches(after):
            return f"{name} selects on its hash label, and would stop sending it traffic"
    return None


def room_for_more(pod: Pod, known: Workloads) -> int:
    """Says how many more of the workload's pods may be released now, by its maxSurge."""
    controller, own = known.controller(pod), known.pods.get(pod.workload or "", ())
    assert controller
    # Those of another node are not counted: each node's drain has its own deadline to meet.
    released = sum(each.orphaned and each.serving and each.node == pod.node for each in own)
    return controller.max_surge - released


def is_replaced(pod: Pod, known: Workloads, now: datetime) -> bool:
    """Says whether a released pod is needed no longer.

    Its replacement must have been Ready for minReadySeconds, as in a rollout.
    """
    controller = known.controller(pod)
    if not pod.ready or known.wants_no_pods(pod.workload):
        return True
    cover, min_ready = known.serving_peers(pod), controller.min_ready if controller else timedelta()
    if not cover or any(now < (each.ready_since or now) + min_ready for each in cover if min_ready):
        return False
    refused = any(budget.allowed < 1 for budget in known.budgets.get(pod.uid, ()))
    wanted = controller.replicas if controller else 1
    has_all_replicas = sum(peer.ready for peer in known.peers(pod)) >= wanted
    return not refused or has_all_replicas


def replacements(pod: Pod, known: Workloads) -> list[Pod]:
    """Returns the pods that were made for a released pod's workload since its release."""
    assert pod.released
    since = pod.released.at - _SKEW
    return [peer for peer in known.peers(pod) if peer.created and peer.created >= since]


def stands_in_for(pod: Pod, known: Workloads, quiet: Collection[str]) -> list[str]:
    """Names the down or silent nodes whose pods this pod's workload or budgets count as Ready.

    A released pod that serves makes up for those. The Eviction API would let it go, and its
    ReplicaSet would take it back only to drop the healthy replacement.
    """
    counted = {peer.node for peer in known.peers(pod) if peer.ready}
    counted |= {node for budget in known.budgets.get(pod.uid, ()) for node in budget.ready_on}
    return sorted(counted.intersection(quiet)) if pod.ready and pod.node not in quiet else []


def why_none_comes(pod: Pod, known: Workloads, now: datetime) -> str | None:
    """Says why a released pod's replacement cannot come, once that is clear."""
    assert pod.released
    waited, made = now - pod.released.at, replacements(pod, known)
    if any(each.node not in ("", pod.node) and not each.ready for each in made):
        return None
    if pending := [each for each in made if not each.node]:
        return _why_not_scheduled(pending, known, waited)
    since = pod.released.at.replace(microsecond=0)  # Kubernetes dates a pod in whole seconds
    if any(each.node == pod.node and each.created and each.created >= since for each in made):
        return "its replacement was put on the same node"
    controller = known.controller(pod)
    if controller and len(known.peers(pod)) >= controller.replicas:
        return None
    asked = (known.controllers.get(replica_set(pod)), controller)
    if failure := next((c.cannot_create for c in asked if c and c.cannot_create), None):
        return f"its replacement cannot be created: {failure}"
    return "no replacement has been created" if waited >= _TO_CREATE else None


def replica_set(pod: Pod) -> str:
    """Returns the name of the ReplicaSet that a released pod had."""
    assert pod.released
    return names.replica_set(pod.released.workload, pod.released.hash)


def can_be_given_back(pod: Pod, known: Workloads) -> bool:
    """Says whether its ReplicaSet would adopt a released pod again, and not just delete it."""
    assert pod.released
    owner = known.controllers.get(replica_set(pod))
    labels = {**pod.labels, names.HASH_LABELS[pod.kind]: pod.released.hash}
    return bool(owner and owner.replicas and owner.selector and owner.selector.matches(labels))


def _why_not_scheduled(pending: Sequence[Pod], known: Workloads, waited: timedelta) -> str | None:
    """Says why the Pending replacements will get no node, or None while they still may."""
    if any(each.nominated or known.scale_ups.get(each.uid) for each in pending):
        return None  # the scheduler is making room for it, or an autoscaler is adding a node
    refusal = next((each.unschedulable for each in pending if each.unschedulable), None)
    undecided = known.autoscaled and any(each.uid not in known.scale_ups for each in pending)
    if waited < (_FOR_AN_AUTOSCALER if undecided or not refusal else _TO_SCHEDULE):
        return None
    return f"its replacement cannot be scheduled: {refusal or 'the scheduler has not placed it'}"
