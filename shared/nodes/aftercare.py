"""What is owed to a node and its workloads as an incident goes on, and when it ends."""

from contextlib import suppress
from dataclasses import replace

from shared.model.errors import Conflict, Gone, Refused, Unavailable
from shared.model.incidents import Incident
from shared.model.models import Node
from shared.model.reasons import Reason
from shared.model.text import listing
from shared.nodes import cordon, downtime, marks, surge, workload_reads
from shared.services import Services
from shared.threads import within


def count_downtime[I: Incident](services: Services, incident: I) -> I:
    """Best effort: a later check finds the same times."""
    if labels := downtime.unsettled(incident.downtimes):
        kube = services.kube(incident.cluster_id)
        with suppress(Unavailable):
            pods = within(3, "The API server", lambda: workload_reads.members(kube, labels).pods)
            counted = downtime.counted(incident.downtimes, pods, incident.node, services.now())
            return replace(incident, downtimes=counted)
    return incident


def settle_pods[I: Incident](services: Services, incident: I) -> I:
    """Those that it released and did not evict. What fails here is for the sweep."""
    if not (incident.emptying and incident.emptying.released):
        return incident
    kube = services.kube(incident.cluster_id)
    with suppress(Unavailable):
        pods = [
            pod
            for pod in kube.pods(incident.node)
            if pod.released and pod.released.incident == incident.id
        ]
        if done := surge.settle(
            services, incident.cluster_id, [p for p in pods if not p.terminating]
        ):
            message = (
                f"Released pods: {listing([f'{pod} {what}' for pod, what in done.items()], 10)}."
            )
            return incident.noted(services.now(), Reason.PODS_SETTLED, message)
    return incident


def uncordon[I: Incident](services: Services, incident: I, node: Node) -> I:
    """Lifts what the incident put on the node. If that is refused, a person is told."""
    try:
        released = cordon.release(services.kube(incident.cluster_id), node, incident.id)
    except (Conflict, Gone):
        raise  # the next check sees the node as it is
    except Refused as error:
        message = f"Our cordon or taint could not be lifted; the sweep keeps trying. {error}"
        advice = f"Read `kubectl describe node {node.name}`, and run `nodemend doctor`."
        return incident.noted(services.now(), Reason.UNCORDON_FAILED, message, "warning", advice)
    return incident.noted(services.now(), *marks.release_note(node, released))
