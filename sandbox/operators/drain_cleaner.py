"""A stand-in for Strimzi's Drain Cleaner, which the API server calls as an admission webhook.

It denies every eviction of a Kafka pod with status 500. Unless the eviction is a dry run, it also
marks the pod for the operator to restart.
"""

import base64

from aiohttp import web

from sandbox.cloud.fleet import Fleet
from sandbox.cloud.model import ManagedCluster
from sandbox.folder import Json
from sandbox.kube.paths import pod_path
from sandbox.operators.strimzi import ROLL

_DENIAL = {"code": 500, "message": "The pod will be rolled by the Strimzi Cluster Operator"}


class DrainCleaner:
    def __init__(self, fleet: Fleet, url: str, ca: bytes) -> None:
        self._fleet = fleet
        self._url = url
        self._ca = base64.b64encode(ca).decode()

    async def register(self, cluster: ManagedCluster) -> None:
        evictions = {
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["pods/eviction"],
        }
        webhook = {
            "name": "strimzi-drain-cleaner.strimzi.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "failurePolicy": "Ignore",
            "rules": [evictions],
            "clientConfig": {
                "url": f"{self._url}/drainer/{cluster.layout.name}",
                "caBundle": self._ca,
            },
        }
        await cluster.plane.api.create(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": "strimzi-drain-cleaner"},
                "webhooks": [webhook],
            }
        )

    async def review(self, request: web.Request) -> web.Response:
        review = await request.json()
        eviction = review.pop("request")
        cluster = self._fleet.cluster(request.match_info["cluster"])
        pods = self._fleet.pods[cluster].informer.items
        pod = pods.get(f"{eviction['namespace']}/{eviction['name']}")
        answer = {"uid": eviction["uid"], "allowed": True}
        if pod and _is_kafka(pod):
            answer |= {"allowed": False, "status": _DENIAL}
            is_marked = ROLL in pod["metadata"].get("annotations", {})
            if not (is_marked or eviction.get("dryRun")):
                mark = {"uid": pod["metadata"]["uid"], "annotations": {ROLL: "true"}}
                await cluster.plane.api.patch(pod_path(pod), {"metadata": mark})
        return web.json_response(review | {"response": answer})


def _is_kafka(pod: Json) -> bool:
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    is_broker = labels.get("strimzi.io/name", "").endswith("-kafka")
    return is_broker and labels.get("strimzi.io/kind") == "Kafka"
