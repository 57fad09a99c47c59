"""A workload is the pods of one top controller, and is named KIND NAMESPACE/NAME after it.

The name is worked out from the pod alone, so that a drain with no time to read knows it too. A
Deployment or StatefulSet that an operator owns keeps its own name: one such object often owns
several, and their pods cannot stand in for each other.
"""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from shared.model.kube_objects import TEMPLATE_HASH

#: These kinds run their pods through ReplicaSets, which differ by the value of this label.
HASH_LABELS = {"Deployment": TEMPLATE_HASH, "Rollout": "rollouts-pod-template-hash"}
#: A CronJob names each Job after itself and the minute, since 1970, for which it was scheduled.
_SCHEDULED_JOB = re.compile(r"(.+)-([0-9]{8})")
_LONGEST_JOB = timedelta(days=30)


class NameParts(NamedTuple):
    """Holds the three parts of the name of a workload, or of any other object in a namespace."""

    kind: str
    namespace: str
    own_name: str


def name(kind: str, namespace: str, own_name: str) -> str:
    """Returns KIND NAMESPACE/NAME, the key by which rows, annotations and JSON know a workload."""
    return f"{kind} {namespace}/{own_name}"


def parts(workload: str) -> NameParts:
    """Splits a name, for where there is no pod at hand. A Pod has its `kind` and `namespace`."""
    kind, _, rest = workload.partition(" ")
    namespace, _, own_name = rest.partition("/")
    return NameParts(kind, namespace, own_name)


def top_controller(owner: NameParts, labels: Mapping[str, str], created: datetime | None) -> str:
    """Returns the workload of a pod that this owner controls."""
    kind, namespace, own_name = owner
    if kind == "ReplicaSet":
        for top, label in HASH_LABELS.items():
            if suffix := labels.get(label):
                return name(top, namespace, own_name.removesuffix(f"-{suffix}"))
    if kind == "Job" and created and (match := _SCHEDULED_JOB.fullmatch(own_name)):
        age = created.timestamp() - 60 * int(match[2])
        if 0 <= age <= _LONGEST_JOB.total_seconds():
            return name("CronJob", namespace, match[1])
    return name(*owner)


def replica_set(workload: str, template_hash: str) -> str:
    """Returns the name of the ReplicaSet that a Deployment or a Rollout keeps for one template."""
    _, namespace, own_name = parts(workload)
    return name("ReplicaSet", namespace, f"{own_name}-{template_hash}")
