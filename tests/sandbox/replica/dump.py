"""A dump as kubectl prints one, with a secret in every place where one could be."""

import json

from shared.model.ids import digest

SECRET = "hunter2"
ZONE, DISK_ZONE = "topology.kubernetes.io/zone", "topology.disk.csi.azure.com/zone"
POOL = "kubernetes.azure.com/agentpool"
_GROUP = f"/subscriptions/12345678-0000-0000-0000-000000000000/resourceGroups/mc_{SECRET}"
_NOTES = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "nodemend/surge": SECRET}
_COMMAND = {"exec": {"command": [SECRET]}}
_CONTAINER = {
    "name": SECRET,
    "image": f"{SECRET}.azurecr.io/app",
    "command": [SECRET],
    "args": [f"--password={SECRET}"],
    "workingDir": f"/{SECRET}",
    "env": [{"name": SECRET, "value": SECRET}],
    "envFrom": [{"secretRef": {"name": SECRET}}],
    "ports": [{"name": SECRET, "containerPort": 80}],
    "livenessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "a", "value": SECRET}]}},
    "lifecycle": {"preStop": _COMMAND},
    "volumeMounts": [{"name": SECRET, "mountPath": f"/{SECRET}"}],
}
_MOUNTS = [
    {"name": SECRET, "secret": {"secretName": SECRET}},
    {"name": f"{SECRET}-2", "csi": {"driver": "secrets-store", "volumeAttributes": {"a": SECRET}}},
    {"name": "logs", "hostPath": {"path": f"/{SECRET}"}},
]


def tolerating(seconds):
    """A node that is down, for so long. None is for ever."""
    limit = {} if seconds is None else {"tolerationSeconds": seconds}
    return [
        {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute"} | limit
        for state in ("not-ready", "unreachable")
    ]


def requiring(key, *values):
    return {
        "nodeSelectorTerms": [
            {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
        ]
    }


class Dump:
    def __init__(self):
        self.items = [
            {"kind": "Secret", "metadata": {"name": SECRET}, "stringData": {"a": SECRET}},
            {"kind": "ConfigMap", "metadata": {"name": SECRET}, "data": {"a": SECRET}},
        ]

    def __iter__(self):
        return ((item["kind"], item) for item in json.loads(json.dumps(self.items)))

    def write(self, path):
        items = sorted(self.items, key=lambda item: item["kind"] != "Node")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return path

    def add(self, kind, namespace, name, *, labels=None, owner=None, **parts):
        metadata = {"name": name, "uid": digest(f"{kind}{namespace}{name}"), "annotations": _NOTES}
        metadata |= {"labels": labels or {}, "managedFields": [{"manager": SECRET}]}
        metadata |= {"creationTimestamp": "2026-01-01T00:00:00Z"}
        if namespace:
            metadata["namespace"] = namespace
        if owner:
            reference = {"kind": owner[0], "name": owner[1], "controller": True}
            metadata["ownerReferences"] = [reference | {"apiVersion": "apps/v1"}]
        self.items.append(item := {"kind": kind, "metadata": metadata, **parts})
        return item

    def node(self, pool, number, *, zone=1, cpu="3860m", labels=None, taints=()):
        scale_set = f"aks-{pool}-12345678-vmss"
        name, place = f"{scale_set}{number:06}", f"eastus-{zone}"
        vm = f"virtualMachineScaleSets/{scale_set}/virtualMachines/{int(str(number), 36)}"
        usual = {POOL: pool, ZONE: place, DISK_ZONE: place, "kubernetes.io/hostname": name}
        self.add(
            "Node",
            None,
            name,
            labels=usual | {"kubernetes.io/os": "linux"} | (labels or {}),
            spec={
                "providerID": f"azure://{_GROUP}/providers/Microsoft.Compute/{vm}",
                "taints": taints,
            },
            status={
                "allocatable": {"cpu": cpu, "memory": "12Gi", "pods": "110"},
                "addresses": [{"type": "Hostname", "address": SECRET}],
                "conditions": [{"type": "Ready", "status": "True", "message": SECRET}],
                "nodeInfo": {"machineID": SECRET},
            },
        )
        return name

    def pod(self, namespace, name, node, *, labels=None, owner=None, cpu="10m", **spec):
        container = _CONTAINER | {"resources": {"requests": {"cpu": cpu}}}
        usual = {
            "nodeName": node,
            "containers": [container],
            "initContainers": [container],
            "serviceAccountName": SECRET,
            "imagePullSecrets": [{"name": SECRET}],
            "hostAliases": [{"ip": "10.0.0.1", "hostnames": [SECRET]}],
            "terminationGracePeriodSeconds": 1,
            "tolerations": tolerating(300),
        }
        return self.add(
            "Pod",
            namespace,
            name,
            labels=labels,
            owner=owner,
            spec=usual | spec | {"volumes": [*_MOUNTS, *spec.get("volumes", ())]},
            status={
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": "True", "message": SECRET}],
            },
        )

    def deployment(self, namespace, app, nodes, *, strategy=None, **spec):
        labels = {"app": app, "pod-template-hash": "5d4f7c9b8"}
        owner = ("ReplicaSet", f"{app}-5d4f7c9b8")
        pods = [
            self.pod(namespace, f"{owner[1]}-x{n}", node, labels=labels, owner=owner, **spec)
            for n, node in enumerate(nodes)
        ]
        own = _controlling(pods, {"app": app}) | {"strategy": strategy or {"type": "RollingUpdate"}}
        self.add("Deployment", namespace, app, spec=own)
        above = ("Deployment", app)
        self.add("ReplicaSet", namespace, owner[1], owner=above, spec=_controlling(pods, labels))
        old = _controlling(pods, labels | {"pod-template-hash": "old"}) | {"replicas": 0}
        self.add("ReplicaSet", namespace, f"{app}-old", owner=above, spec=old)
        return pods

    def stateful_set(self, namespace, app, nodes, *, zones=(1, 2, 3), local=False, **spec):
        pods = []
        for number, node in enumerate(nodes):
            name = f"{app}-{number}"
            labels = {"app": app, "controller-revision-hash": f"{app}-7b9"}
            labels["statefulset.kubernetes.io/pod-name"] = name
            volume = self.disk(namespace, f"data-{name}", zones=zones, on=node if local else None)
            owner = ("StatefulSet", app)
            pods.append(
                self.pod(
                    namespace, name, node, labels=labels, owner=owner, volumes=[volume], **spec
                )
            )
        self.add("StatefulSet", namespace, app, spec=_controlling(pods, {"app": app}))
        return pods

    def disk(self, namespace, claim, *, zones=(1, 2, 3), on=None, shared=False):
        """Gives it as a pod's volume. With `on` it is local to that node."""
        name = f"pvc-{digest(namespace + claim)}"
        common = {"accessModes": ["ReadWriteMany" if shared else "ReadWriteOnce"]}
        common["storageClassName"] = "premium"
        csi = {
            "driver": "file.csi.azure.com" if shared else "disk.csi.azure.com",
            "volumeHandle": f"{_GROUP}/providers/Microsoft.Compute/disks/{name}",
            "volumeAttributes": {"storageAccountKey": SECRET},
        }
        terms = requiring(DISK_ZONE, *(f"eastus-{zone}" for zone in zones))
        source = {"local": {"path": f"/{SECRET}"}} if on else {"csi": csi}
        if not shared:
            required = requiring("kubernetes.io/hostname", on) if on else terms
            source["nodeAffinity"] = {"required": required}
        size, bound = {"storage": "8Gi"}, {"phase": "Bound"}
        wish = common | {"volumeName": name, "resources": {"requests": size}}
        self.add("PersistentVolumeClaim", namespace, claim, spec=wish, status=bound)
        rest = {"capacity": size, "claimRef": {"namespace": namespace, "name": claim}}
        rest["mountOptions"] = [f"password={SECRET}"]
        self.add("PersistentVolume", None, name, spec=common | source | rest, status=bound)
        return {"name": "data", "persistentVolumeClaim": {"claimName": claim}}

    def budget(self, namespace, app, *, name=None, pods, allowed, **limit):
        self.add(
            "PodDisruptionBudget",
            namespace,
            name or app,
            spec={"selector": {"matchLabels": {"app": app}}} | limit,
            status={
                "disruptionsAllowed": allowed,
                "currentHealthy": pods,
                "desiredHealthy": pods - allowed,
                "expectedPods": pods,
            },
        )


def _controlling(pods, labels):
    spec = {key: value for key, value in pods[0]["spec"].items() if key != "nodeName"}
    template = {"metadata": {"labels": labels, "annotations": _NOTES}, "spec": spec}
    return {"replicas": len(pods), "selector": {"matchLabels": labels}, "template": template}
