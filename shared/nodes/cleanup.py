"""Looks after an incident's node and workloads: counts downtime, settles pods, and uncordons."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from shared.adapters.protocols import Kube
from shared.model.copying import replace
from shared.model.errors import Conflict, Gone, Refused, Unavailable
from shared.model.incidents import Failover, Incident, Repair
from shared.model.kube_objects import Node, Pod
from shared.model.reasons import Reason
from shared.model.text import listing
from shared.nodes import (
    cordon,
    downtime,
    downtime_reads,
    marks,
    other_nodes,
    surge_patches,
    workload_reads,
)
from shared.services import Services
from shared.threads import within
from shared.workloads import copies
from shared.workloads.known import Workloads

_SECONDS = 3


def count_downtime[I: Incident](services: Services, incident: I) -> I:
    """Updates the downtime of the incident's workloads."""
    with suppress(Unavailable):
        incident = _noting_reboot(services, incident)
    return count_downtimes(services, [incident])[0]


def count_downtimes[I: Incident](services: Services, incidents: Sequence[I]) -> Sequence[I]:
    """Updates the downtime of several incidents of one cluster, with the reads that one takes.

    A read that fails is no error, since a later check catches up.
    """
    followed = {each.node: each for each in incidents if _may_change(each)}
    if not followed:
        return incidents
    try:
        counted = downtime_reads.count(
            services.kube(incidents[0].cluster_id),
            {node: each.downtimes for node, each in followed.items()},
            services.now(),
            quiet=_quiet_nodes(services, incidents[0]),
            back={node: _back_since(each) for node, each in followed.items()},
        )
    except Unavailable:
        return incidents
    return [
        replace(each, downtimes=counted[each.node]) if followed.get(each.node) is each else each
        for each in incidents
    ]


def _may_change(incident: Incident) -> bool:
    """Says whether another count could change the incident's downtime."""
    may_lose_cover = incident.kind != "drain" and any(e.covered_on for e in incident.downtimes)
    return may_lose_cover or any(each.is_followed for each in incident.downtimes)


def _noting_reboot[I: Incident](services: Services, incident: I) -> I:
    """Notes when our step stopped the pods that stayed. Azure may delay a step for many minutes."""
    step = incident.tried[-1] if isinstance(incident, Repair) and incident.tried else None
    if not step or step.state == "denied" or all(each.since for each in incident.downtimes):
        return incident
    kube, now = services.kube(incident.cluster_id), services.now()
    node = within(_SECONDS, "The API server", lambda: kube.node(incident.node, lease=True))
    downtimes = incident.downtimes
    if node and node.boot_id == step.boot_id:
        beat = min(node.lease_renewed or step.at, now)
        downtimes = downtime.seen_up(downtimes, max(beat, step.at))
        if node.ready:
            return replace(incident, downtimes=downtimes)
    return replace(incident, downtimes=downtime.rebooted(downtimes, step.at))


def _quiet_nodes(services: Services, incident: Incident) -> Mapping[str, datetime]:
    """Returns the nodes that the last scan found to be down or silent."""
    with suppress(Unavailable):
        return other_nodes.quiet(services, incident.cluster_id)
    return {}


def _back_since(incident: Incident) -> datetime | None:
    """Returns the time since which the incident's node has worked again, if it does."""
    if isinstance(incident, Repair):
        return incident.well_since
    return incident.back_since if isinstance(incident, Failover) else None


def settle_pods[I: Incident](services: Services, incident: I, *, in_place: bool = False) -> I:
    """Settles the pods that the incident released for a surge and did not evict.

    If that fails here, the sweep does it later.
    """
    if not (incident.evictions and incident.evictions.released):
        return incident
    kube = services.kube(incident.cluster_id)
    with suppress(Unavailable):
        running = (pod for pod in kube.pods(incident.node) if not pod.terminating)
        pods = [pod for pod in running if pod.released and pod.released.incident == incident.id]
        if pods:
            done = surge_patches.settle(services, incident.cluster_id, pods, in_place=in_place)
            named = listing([f"{pod} {what}" for pod, what in done.items()], 10)
            return incident.noted(services.now(), Reason.PODS_SETTLED, f"Released pods: {named}.")
    return incident


def stopping_with_own_disk(kube: Kube, node: Node, now: datetime) -> list[Pod]:
    """Returns the pods that only our cordon keeps from running twice.

    A ReadWriteOnce disk keeps a replacement off other nodes until the old pod has stopped, but two
    pods on the same node can both mount it.
    """
    if not (node.unschedulable and node.mark and node.mark.cordon):
        return []
    stopping = [
        pod
        for pod in kube.pods(node.name)
        if pod.claims and pod.stops_by and now < pod.stops_by and copies.is_replaced_at_once(pod)
    ]
    known = workload_reads.with_volumes(kube, Workloads(), stopping)
    return list(filter(known.has_own_disk, stopping))


def uncordon[I: Incident](services: Services, incident: I, node: Node) -> I:
    """Removes the incident's cordon and taint from the node, and alerts if that is refused.

    If the cordon is still needed for a pod that is stopping, the sweep removes it later.
    """
    kube, now = services.kube(incident.cluster_id), services.now()
    if stopping := stopping_with_own_disk(kube, node, now):
        message = (
            f"The node stays cordoned until {listing([pod.label for pod in stopping])} has "
            "stopped, so that no replacement starts beside it on the same disk."
        )
        return incident.noted(now, Reason.NODE_LEFT_CORDONED, message)
    try:
        after = cordon.uncordon(kube, node, incident.id)
    except (Conflict, Gone):
        raise  # the next check sees the node as it is
    except Refused as error:
        message = f"Our cordon or taint could not be removed. nodemend keeps trying. {error}"
        advice = f"Read `kubectl describe node {node.name}`, and run `nodemend doctor`."
        return incident.noted(services.now(), Reason.UNCORDON_FAILED, message, "warning", advice)
    return incident.noted(services.now(), *marks.uncordon_note(node, after))
