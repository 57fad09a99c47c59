"""Says whether two copies of a pod may run, and whether a new one waits for the old one to end."""

from shared.model.kube_objects import Pod
from shared.workloads.known import Workloads
from shared.workloads.names import HASH_LABELS

#: These start a new pod as soon as the old one begins to terminate.
_REPLACE_AT_ONCE = (*HASH_LABELS, "ReplicaSet", "ReplicationController")


def why_not_twice(pod: Pod, known: Workloads) -> str | None:
    """Says why a second copy must not run beside the pod, or None if one may.

    What is not known counts against a second copy.
    """
    if pod.kind not in HASH_LABELS:
        return f"it belongs to a {pod.kind}" if pod.workload else "it has no controller"
    if pod.never_twice:
        return 'it has nodemend/surge: "false"'
    if known.has_own_disk(pod):
        return "it has a volume that only one node can mount"
    if controller := known.controller(pod):
        return controller.one_at_a_time
    return f"its {pod.kind} {'is gone' if pod.workload in known.controllers else 'cannot be read'}"


def is_replaced_at_once(pod: Pod) -> bool:
    """Says whether its controller starts a new pod while this one is still stopping."""
    return pod.kind in _REPLACE_AT_ONCE


def waits_for_old_pod(pod: Pod, known: Workloads) -> bool:
    """Says whether no new pod can run until this one has ended, which on a dead node it never does.

    That holds for a StatefulSet, for any operator, and for a pod whose disk stays attached.
    """
    if pod.workload is None:
        return False
    if known.has_own_disk(pod):
        return True
    if pod.kind in ("Job", "CronJob"):
        job = known.controllers.get(pod.owner or pod.workload)
        return job is None or job.waits_for_old_pod
    return not is_replaced_at_once(pod)
