"""Describes what a pod's controller says about how its pods may be replaced."""

from dataclasses import dataclass
from datetime import timedelta

from shared.workloads.selectors import Selector

#: nodemend may read these kinds. Of any other it knows only what the pods say.
READABLE = ("Deployment", "Rollout", "StatefulSet", "ReplicaSet", "ReplicationController", "Job")


@dataclass(frozen=True, slots=True, kw_only=True)
class Controller:
    """A Controller is a Deployment, StatefulSet, Job or the like, as far as a drain cares."""

    #: It wants this many pods, which is none while it is being deleted.
    replicas: int
    selector: Selector | None = None
    #: If it must never run an extra pod, this says why.
    one_at_a_time: str | None = None
    #: A rollout of it may run this many extra pods.
    max_surge: int = 1
    #: This is its minReadySeconds.
    min_ready: timedelta = timedelta()
    #: Says whether it is a Rollout that sends traffic to pods by their hash label.
    routes_by_hash: bool = False
    #: Says whether it is a Job that replaces a pod only when that has ended.
    waits_for_old_pod: bool = False
    #: Says why its last try to create a pod failed, as for a full quota.
    cannot_create: str | None = None
