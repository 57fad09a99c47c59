"""What a pod's controller says about how its pods may be replaced."""

from dataclasses import dataclass
from datetime import timedelta

from shared.workloads.selectors import Selector

#: The kinds that nodemend may read. Of any other it knows only what the pods say.
READABLE = ("Deployment", "Rollout", "StatefulSet", "ReplicaSet", "ReplicationController", "Job")


@dataclass(frozen=True, slots=True, kw_only=True)
class Controller:
    #: How many pods it wants, which is none while it is being deleted.
    replicas: int
    selector: Selector | None = None
    #: Why it must never have a pod too many, if so.
    one_at_a_time: str | None = None
    #: How many pods too many a rollout of it may have.
    max_surge: int = 1
    #: Its minReadySeconds.
    min_ready: timedelta = timedelta()
    #: Whether it is a Rollout that sends traffic to pods by their hash label.
    routes_by_hash: bool = False
    #: Whether it is a Job that replaces a pod only when that has ended.
    waits_for_old_pod: bool = False
    #: Why its last try to create a pod failed, as for a full quota.
    cannot_create: str | None = None
