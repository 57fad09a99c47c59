"""Manifests for a workload of one's own. Its name is also its pods' label `app`."""

from sandbox.folder import Json


def deployment(
    namespace: str,
    app: str,
    pod: Json,
    *,
    replicas: int = 1,
    annotations: dict[str, str] | None = None,
    strategy: Json | None = None,
) -> Json:
    """`pod` is laid over the pod's spec."""
    template = {
        "metadata": {"labels": {"app": app}, "annotations": annotations or {}},
        "spec": {"containers": [{"name": app, "image": "images.example/app"}]} | pod,
    }
    spec: Json = {"replicas": replicas, "template": template}
    spec |= {"strategy": strategy} if strategy else {}
    return _selecting("apps/v1", "Deployment", namespace, app, spec)


def stateful_set(namespace: str, app: str, pod: Json) -> Json:
    """One pod, with a disk."""
    manifest = deployment(namespace, app, pod)
    manifest["kind"] = "StatefulSet"
    disk = {"metadata": {"name": "data"}, "spec": claim(namespace, "data")["spec"]}
    manifest["spec"] |= {"serviceName": app, "volumeClaimTemplates": [disk]}
    return manifest


def budget(namespace: str, app: str, limit: Json) -> Json:
    return _selecting("policy/v1", "PodDisruptionBudget", namespace, app, limit)


def apart(labels: dict[str, str], *, required: bool, by: str = "kubernetes.io/hostname") -> Json:
    """Returns the affinity that keeps the pods with these labels away from each other."""
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": by}
    if required:
        return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    wish = {"weight": 100, "podAffinityTerm": term}
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}


def claim(namespace: str, name: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }


def _selecting(version: str, kind: str, namespace: str, app: str, spec: Json) -> Json:
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": app, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}} | spec,
    }
