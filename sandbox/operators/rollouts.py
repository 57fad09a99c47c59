"""A stand-in for Argo Rollouts, as it behaves between two releases.

A Rollout owns the ReplicaSet NAME-HASH, whose pods carry `rollouts-pod-template-hash`. The Services
that its strategy names are pointed at that hash. A new template replaces the old ReplicaSet as soon
as the new one is available: there are no steps, pauses or analyses.
"""

import hashlib
import json

from sandbox.folder import Json
from sandbox.kube.paths import item
from sandbox.operators.base import Operator
from sandbox.operators.kinds import Kind, owned_by

HASH = "rollouts-pod-template-hash"
_SERVICES = ("activeService", "previewService", "stableService", "canaryService")


class Rollouts(Operator):
    KIND = Kind("argoproj.io", "v1alpha1", "Rollout", (".spec.replicas", ".status.HPAReplicas"))

    async def reconcile(self, owner: Json) -> None:
        spec = owner["spec"]
        template = json.dumps(spec["template"], sort_keys=True)
        revision = hashlib.sha256(template.encode()).hexdigest()[:9]
        wanted = _replica_set(owner, revision)
        older = self._children_of(owner)
        if not (current := older.pop(wanted["metadata"]["name"], None)):
            await self._api.create(wanted)
            return
        replicas = wanted["spec"]["replicas"]
        await self._scale(current, replicas)
        counts = current["status"]
        is_available = counts.get("availableReplicas", 0) >= replicas
        if is_available:
            await self._point_services_at(owner, revision)
            for replica_set in older.values():
                await self._scale(replica_set, 0)
        status = {
            "observedGeneration": str(owner["metadata"]["generation"]),
            "phase": "Healthy" if is_available else "Progressing",
            "currentPodHash": revision,
            "stableRS": revision if is_available else owner.get("status", {}).get("stableRS", ""),
            "replicas": counts["replicas"],
            "HPAReplicas": counts["replicas"],
            "updatedReplicas": counts["replicas"],
            "readyReplicas": counts.get("readyReplicas", 0),
            "availableReplicas": counts.get("availableReplicas", 0),
        }
        await self._set_status(owner, status)

    async def _scale(self, replica_set: Json, replicas: int) -> None:
        if replica_set["spec"]["replicas"] != replicas:
            path = item(replica_set | {"apiVersion": "apps/v1", "kind": "ReplicaSet"})
            await self._api.patch(path, {"spec": {"replicas": replicas}})

    async def _point_services_at(self, rollout: Json, revision: str) -> None:
        services = f"/api/v1/namespaces/{rollout['metadata']['namespace']}/services"
        for strategy in rollout["spec"]["strategy"].values():
            for name in filter(None, map(strategy.get, _SERVICES)):
                await self._api.patch(
                    f"{services}/{name}", {"spec": {"selector": {HASH: revision}}}
                )


def _replica_set(rollout: Json, revision: str) -> Json:
    spec = rollout["spec"]
    template = spec["template"]
    labels = template["metadata"]["labels"] | {HASH: revision}
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": owned_by(rollout, f"{rollout['metadata']['name']}-{revision}", labels),
        "spec": {
            "replicas": spec.get("replicas", 1),
            "minReadySeconds": spec.get("minReadySeconds", 0),
            "selector": {"matchLabels": spec["selector"]["matchLabels"] | {HASH: revision}},
            "template": template | {"metadata": template["metadata"] | {"labels": labels}},
        },
    }
