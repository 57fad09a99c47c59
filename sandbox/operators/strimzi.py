"""A stand-in for Strimzi's Cluster Operator.

A StrimziPodSet lists its pods in full, and the operator creates each one that is missing. It
restarts a pod that Drain Cleaner has marked, one at a time and only while all the others are Ready.
It deletes that pod and does not evict it, so no budget is asked.
"""

import asyncio

from sandbox.folder import Json
from sandbox.kube import apps
from sandbox.kube.conditions import is_serving
from sandbox.kube.paths import pod_path
from sandbox.operators.base import Operator
from sandbox.operators.kinds import Kind, owned_by

ROLL = "strimzi.io/manual-rolling-update"
#: The real operator sees the mark at its next reconciliation, which may be 2 min away.
_SECONDS_TO_NOTICE = 3


class Strimzi(Operator):
    KIND = Kind("core.strimzi.io", "v1beta2", "StrimziPodSet")

    async def reconcile(self, owner: Json) -> None:
        if self._next_to_roll(owner):
            await asyncio.sleep(_SECONDS_TO_NOTICE)
            if pod := self._next_to_roll(owner):
                same_pod = {"preconditions": {"uid": pod["metadata"]["uid"]}}
                await self._api.delete(pod_path(pod), same_pod)
        present = self._children_of(owner)
        for pod in owner["spec"]["pods"]:
            metadata = pod["metadata"]
            if metadata["name"] not in present:
                owned = metadata | owned_by(owner, metadata["name"], metadata["labels"])
                await self._api.create(pod | {"metadata": owned})

    def _next_to_roll(self, pod_set: Json) -> Json | None:
        pods = self._children_of(pod_set)
        ready = {name for name, pod in pods.items() if is_serving(pod)}
        for name, pod in sorted(pods.items()):
            metadata = pod["metadata"]
            is_marked = metadata.get("annotations", {}).get(ROLL) == "true"
            others_are_ready = len(ready | {name}) == len(pod_set["spec"]["pods"])
            if is_marked and others_are_ready and "deletionTimestamp" not in metadata:
                return pod
        return None


def kafka(
    namespace: str, name: str, brokers: int, pod: Json, annotations: dict[str, str] | None = None
) -> list[Json]:
    """Returns what Strimzi makes of a Kafka cluster: disks, a budget and a StrimziPodSet.

    `pod` is laid over each broker's spec.
    """
    members = {
        "strimzi.io/cluster": name,
        "strimzi.io/kind": "Kafka",
        "strimzi.io/name": f"{name}-kafka",
    }
    pod_set = f"{name}-brokers"
    owned = {"strimzi.io/controller": "strimzipodset", "strimzi.io/controller-name": pod_set}

    def broker(pod_name: str) -> Json:
        labels = members | owned | {"strimzi.io/pod-name": pod_name}
        spec = {
            "containers": [{"name": "kafka", "image": "images.example/kafka"}],
            "volumes": [
                {"name": "data-0", "persistentVolumeClaim": {"claimName": f"data-0-{pod_name}"}},
                {"name": "strimzi-tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "5Mi"}},
            ],
        }
        metadata = {"name": pod_name, "labels": labels, "annotations": annotations or {}}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | pod}

    names = [f"{pod_set}-{number}" for number in range(brokers)]
    selector = {"selector": {"matchLabels": members}}
    return [
        *(apps.claim(namespace, f"data-0-{pod_name}") for pod_name in names),
        # Strimzi writes its `maxUnavailable: 1` as a minimum, since a pod set cannot be scaled.
        apps.budget(namespace, f"{name}-kafka", selector | {"minAvailable": brokers - 1}),
        Strimzi.KIND.manifest(namespace, pod_set, selector | {"pods": list(map(broker, names))}),
    ]
