"""Makes the reads that one pass of a drain needs, so that no read delays another pod's eviction."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from shared.adapters.protocols import Kube
from shared.model.copying import replace
from shared.model.eviction_progress import EvictionProgress
from shared.model.ids import ClusterId
from shared.model.incidents import Incident
from shared.model.kube_objects import Node, Pod
from shared.nodes import workload_reads
from shared.nodes.actions import Do, pods_to
from shared.nodes.drain_plan import Planner
from shared.nodes.eviction_rules import EvictionOptions, to_evict
from shared.services import ARM_PATIENCE, Services
from shared.threads import best_effort
from shared.workloads import surge
from shared.workloads.known import Workloads

#: With this much time, a warning is always worth the read that it takes.
_TO_WARN = timedelta(minutes=1)
#: A pass waits between these many seconds for its workloads to be read.
_BRIEFLY, _AT_MOST = 1.0, 10.0


def pods_on(
    kube: Kube,
    node: Node,
    progress: EvictionProgress | None,
    options: EvictionOptions,
    now: datetime,
) -> list[Pod]:
    """Lists the node's pods.

    A forced drain tries the server's cache first. The cache may lag, so only a full read may say
    that the node is empty.
    """
    if options.forced and options.deadline is not None and now < options.deadline:
        cached = kube.pods(node.name, cached=True)
        if to_evict(cached, progress, node.uid):
            return cached
    return kube.pods(node.name)


def warns(planner: Planner) -> bool:
    """Says whether this pass warns of the workloads that the drain will hurt.

    Only a first pass with time to spare does, and a Preempt usually has none.
    """
    options = planner.options
    needed = _TO_WARN if options.is_preempt else min(_TO_WARN, options.margin)
    return planner.progress is None and planner.end - planner.now >= needed


def workloads_in_time(
    services: Services,
    incident: Incident,
    on_node: Sequence[Pod],
    pods: Sequence[Pod],
    planner: Planner,
) -> Workloads | None:
    """Reads the workloads that the pass needs. Returns None if the read is skipped or late."""
    needed = list(filter(planner.needs_workload, pods))
    about = list(pods) if warns(planner) else needed
    if planner.options.reboots:
        about = [pod for pod in on_node if not pod.finished]
    if not about:
        return None if planner.options.forced else Workloads()
    read = partial(workloads, services, incident, about, pods, planner)
    seconds = _seconds_to_read(pods, needed, planner)
    return best_effort(seconds, "The API server", read) if seconds else None


def workloads(
    services: Services,
    incident: Incident,
    about: Sequence[Pod],
    pods: Sequence[Pod],
    planner: Planner,
) -> Workloads:
    """Reads the workloads of `about`, and whatever else a surge of any of `pods` depends on."""
    kube = services.kube(incident.cluster_id)
    known = workload_reads.read(kube, about)
    if planner.options.surge and (releasing := pods_to(Do.RELEASE, planner.plan(pods, known))):
        known = workload_reads.with_selectors(kube, known, releasing)
    return with_autoscalers(services, incident.cluster_id, known, pods)


def with_autoscalers(
    services: Services, cluster: ClusterId, known: Workloads, pods: Sequence[Pod]
) -> Workloads:
    """Adds whether an autoscaler will make room for the replacements that fit on no node."""
    coming = (each for pod in pods if pod.orphaned for each in surge.replacements(pod, known))
    if pending := list({each.uid: each for each in coming if each.unschedulable}.values()):
        known = workload_reads.with_scale_ups(services.kube(cluster), known, pending)
        unanswered = len(known.scale_ups) < len(pending)
        known = replace(known, autoscaled=unanswered and _may_be_autoscaled(services, cluster))
    return known


def workloads_afterwards(kube: Kube, pods: Sequence[Pod]) -> Workloads | None:
    """Reads these pods' workloads once no eviction is waiting. Returns None if that fails."""
    return best_effort(_AT_MOST / 2, "The API server", lambda: workload_reads.read(kube, pods))


def _seconds_to_read(pods: Sequence[Pod], needed: Sequence[Pod], planner: Planner) -> float:
    """Returns the seconds that the read may take. Pods that do not need it are evicted first."""
    if not planner.options.forced:
        return _AT_MOST
    progress, waiting = planner.progress, {pod.uid for pod in needed}
    seen = {each.uid for each in progress.left if each.reason != "waiting"} if progress else set()
    if not needed or any(not (pod.terminating or pod.uid in waiting | seen) for pod in pods):
        return _BRIEFLY if warns(planner) else 0
    ends = [planner.last_moment(pod) for pod in pods if planner.has_time(pod)]
    spare = (min(ends, default=planner.now) - planner.now).total_seconds()
    return max(_BRIEFLY, min(_AT_MOST, spare / 4))


def _may_be_autoscaled(services: Services, cluster_id: ClusterId) -> bool:
    """Says whether the cluster has an autoscaler, and assumes so if ARM does not answer."""
    cluster = best_effort(ARM_PATIENCE, "ARM", lambda: services.cluster(cluster_id))
    return (
        cluster is None
        or cluster.auto_provisioning
        or any(
            pool.autoscaled or any(size.autoscaled for size in (pool.sizes or {}).values())
            for pool in cluster.pools.values()
        )
    )
