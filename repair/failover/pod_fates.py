"""Keeps a failover's record of what became of each pod. It is pure.

An eviction or a deletion is stored as an intent before it is sent, and counts as done only when the
API server has accepted it, or the pod is seen to be going.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from shared.model.copying import replace
from shared.model.incidents import MAX_PODS, Failover, PodFate, PodState
from shared.model.kube_objects import Pod
from shared.model.reasons import Outcome

#: Whoever stored an intent has sent it by then, or has crashed.
_SENT_WITHIN = timedelta(minutes=1)
#: What each state becomes once the pod is seen to be gone.
_ONCE_GONE: dict[PodState, PodState] = {
    "evicting": "evicted",
    "deleting": "deleted",
    "at_risk": "lost",
}


def with_state(
    failover: Failover,
    pod: Pod,
    state: PodState,
    now: datetime,
    detail: str = "",
    refusal: str = "",
) -> Failover:
    """Sets what has become of a pod. Its first refusal is kept, so that it alerts only once."""
    fates = {fate.uid: fate for fate in failover.pods}
    refusal = (fates[pod.uid].refusal if pod.uid in fates else "") or refusal
    fates[pod.uid] = PodFate(
        pod=pod.label, uid=pod.uid, state=state, at=now, detail=detail, refusal=refusal
    )
    return replace(failover, pods=tuple(fates.values())[-MAX_PODS:])


def without(failover: Failover, pods: Iterable[Pod]) -> Failover:
    """Removes these pods from the record."""
    uids = {pod.uid for pod in pods}
    return replace(failover, pods=tuple(fate for fate in failover.pods if fate.uid not in uids))


def with_pods_at_risk(failover: Failover, pods: Iterable[Pod], now: datetime) -> Failover:
    """Adds the pods that lose something if Kubernetes deletes them, to name them if it does."""
    for pod in pods:
        if pod.workload is None or pod.empty_dir:
            loss = "its emptyDir data is gone" if pod.workload else "nothing will start it again"
            failover = with_state(failover, pod, "at_risk", now, loss)
    return failover


def is_unsettled(failover: Failover) -> bool:
    """Says whether any pod's state would change if the pod were seen to be gone."""
    return any(fate.state in _ONCE_GONE for fate in failover.pods)


def settled(failover: Failover, on_node: Sequence[Pod], now: datetime) -> Failover:
    """Brings the record up to date with the pods that are on the node."""
    alive, fates = {pod.uid for pod in on_node if not pod.terminating}, []
    for fate in failover.pods:
        if fate.uid not in alive:
            fates.append(replace(fate, state=_ONCE_GONE.get(fate.state, fate.state)))
        elif fate.state not in ("evicting", "deleting") or now - fate.at < _SENT_WITHIN:
            fates.append(fate)
    return replace(failover, pods=tuple(fates))


def outcome(failover: Failover) -> Outcome:
    """Returns the outcome of a failover that ends now. Any refusal that stands makes it partial."""
    states = {fate.state for fate in failover.pods}
    if not (failover.proof or states & {"evicted", "deleted"}):
        return Outcome.OBSERVED if failover.observed else Outcome.STOPPED
    refused = "refused" in states or (failover.taint_refused and not failover.proof)
    return Outcome.PARTIAL if refused else Outcome.FAILED_OVER


def without_refusals(failover: Failover, freed: Iterable[Pod]) -> Failover:
    """Forgets that these pods could not be evicted, since the taint has freed them after all."""
    refused = {fate.uid for fate in failover.pods if fate.state == "refused"}
    return without(failover, (pod for pod in freed if pod.uid in refused))
