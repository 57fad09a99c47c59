"""The shapes of workload that are compared.

Each keeps what matters to a drain from its model: the controller, volumes, placement, annotations
and budgets. A grace or a start of minutes is scaled like the other long waits. The event hits the
node of the first pod, which is a database's primary.
"""

import json

from benchmarks.workloads.shape import (
    APP,
    Shape,
    bare_pod,
    deployment,
    disk,
    full_quota,
    job,
    kafka,
    local_volume,
    postgres,
    rollout,
    share,
    stateful_set,
)
from sandbox.folder import Json
from sandbox.kube.apps import apart

_OWN_PODS = {"app": APP}
_KEEP_ONE = ({"minAvailable": 1},)
_LOSE_ONE = ({"maxUnavailable": 1},)
_CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def _empty_dirs(*names: str, **options: str) -> list[Json]:
    return [{"name": name, "emptyDir": options} for name in names]


def _containers(*names: str) -> list[Json]:
    return [{"name": name, "image": f"images.example/{name}"} for name in names]


_ISTIO_VOLUMES = [
    *_empty_dirs("workload-socket", "credential-socket", "workload-certs"),
    *_empty_dirs("istio-envoy", medium="Memory"),
    *_empty_dirs("istio-data"),
    {"name": "istio-podinfo", "downwardAPI": {}},
    {
        "name": "istio-token",
        "projected": {"sources": [{"serviceAccountToken": {"path": "istio-token"}}]},
    },
    {"name": "istiod-ca-cert", "configMap": {"name": "istio-ca-root-cert"}},
]
_ISTIO_POD = {
    "serviceAccountName": "default",
    "initContainers": _containers("istio-init"),
    "containers": _containers(APP, "istio-proxy"),
    "volumes": _ISTIO_VOLUMES,
}
_ISTIO_STATUS = {
    "sidecar.istio.io/status": json.dumps(
        {
            "initContainers": ["istio-init"],
            "containers": ["istio-proxy"],
            "volumes": [volume["name"] for volume in _ISTIO_VOLUMES],
            "imagePullSecrets": None,
            "revision": "default",
        }
    )
}

_STARTS_AND_STOPS = (
    Shape(
        "lone",
        "One replica, no budget",
        "The chart that `helm create` writes",
        (deployment,),
        second_copy=True,
    ),
    Shape(
        "short-grace",
        "One replica with 5 s of grace",
        "Online Boutique's services",
        (deployment,),
        grace=5,
        second_copy=True,
    ),
    Shape(
        "slow-start",
        "One replica that takes 25 s to start",
        "SonarQube and other large JVM services",
        (deployment,),
        start=25,
        second_copy=True,
    ),
    Shape(
        "slow-stop",
        "One replica that takes 35 s to stop, with 50 s of grace",
        "ingress-nginx, which waits for its connections",
        (deployment,),
        stop=35,
        grace=50,
        second_copy=True,
    ),
    Shape(
        "min-ready",
        "One replica with `minReadySeconds: 15`",
        "ingress-nginx's `controller.minReadySeconds`",
        (deployment,),
        spec={"minReadySeconds": 15},
        second_copy=True,
    ),
    Shape(
        "recreate",
        "One replica with the strategy `Recreate`",
        "external-dns",
        (deployment,),
        spec={"strategy": {"type": "Recreate"}},
    ),
)

_EMPTY_DIRS = (
    Shape(
        "istio",
        "One replica with a sidecar and its five emptyDirs, `minAvailable: 1`",
        "Istio's injection template",
        (deployment,),
        pod=_ISTIO_POD,
        annotations=_ISTIO_STATUS,
        budgets=_KEEP_ONE,
        second_copy=True,
    ),
    Shape(
        "istio-pair",
        "The same with two replicas on one node",
        "Istio's injection template",
        (deployment,),
        replicas=2,
        pod=_ISTIO_POD,
        annotations=_ISTIO_STATUS,
        budgets=_KEEP_ONE,
        second_copy=True,
    ),
    Shape(
        "coredns",
        "Two critical replicas on one node, an emptyDir `tmp`, `minAvailable: 1`",
        "AKS's CoreDNS add-on",
        (deployment,),
        replicas=2,
        pod={"priorityClassName": "system-node-critical", "volumes": _empty_dirs("tmp")},
        labels={"k8s-app": "kube-dns", "kubernetes.azure.com/managedby": "aks"},
        budgets=_KEEP_ONE,
        second_copy=True,
    ),
    Shape(
        "scratch-memory",
        "One replica with an emptyDir in memory",
        "The Deployment of Strimzi's operator",
        (deployment,),
        pod={"volumes": _empty_dirs("strimzi-tmp", medium="Memory")},
        second_copy=True,
    ),
    Shape(
        "scratch-marked",
        "One replica with emptyDirs that `safe-to-evict-local-volumes` names",
        "Argo CD's repo server, marked as the cluster autoscaler's FAQ says",
        (deployment,),
        pod={"volumes": _empty_dirs("tmp", "helm-working-dir")},
        annotations={f"{_SAFE_TO_EVICT}-local-volumes": "tmp,helm-working-dir"},
        second_copy=True,
    ),
    Shape(
        "data-emptydir",
        "A StatefulSet of one with its data in an emptyDir",
        "Prometheus Operator with no `storage`",
        (stateful_set,),
        pod={"volumes": _empty_dirs("prometheus-db")},
        data="pod",
    ),
    Shape(
        "data-emptydir-pair",
        "Two such pods on one node, `maxUnavailable: 1`",
        "Bitnami's Redis replicas with persistence off",
        (stateful_set,),
        replicas=2,
        pod={"volumes": _empty_dirs("redis-data")},
        budgets=_LOSE_ONE,
        data="pod",
        needs_a_person=True,
    ),
)

_NO_ROOM = (
    Shape(
        "full-quota",
        "One replica under a full quota, `maxUnavailable: 1`",
        "Kubernetes' task on pod quotas",
        (full_quota, deployment),
        budgets=_LOSE_ONE,
    ),
    Shape(
        "full-quota-pair",
        "Two replicas on one node under a full quota, `minAvailable: 1`",
        "Kubernetes' task on pod quotas",
        (full_quota, deployment),
        replicas=2,
        budgets=_KEEP_ONE,
    ),
    Shape(
        "zone-anti-affinity",
        "One replica that shuns its own zone, in a pool with one zone",
        "Bitnami's `podAntiAffinityPreset: hard`, by zone",
        (deployment,),
        pod={"affinity": apart(_OWN_PODS, required=True, by="topology.kubernetes.io/zone")},
    ),
    Shape(
        "host-anti-affinity",
        "Two replicas that need a node each, no spare node, `maxUnavailable: 1`",
        "Argo CD's high availability manifests",
        (deployment,),
        replicas=2,
        nodes=2,
        spare=0,
        pod={"affinity": apart(_OWN_PODS, required=True)},
        budgets=_LOSE_ONE,
    ),
    Shape(
        "hard-spread",
        "Two replicas spread with `DoNotSchedule`, no spare node, `minAvailable: 1`",
        "Kubernetes' page on topology spread",
        (deployment,),
        replicas=2,
        nodes=2,
        spare=0,
        pod={
            "topologySpreadConstraints": [
                {
                    "maxSkew": 1,
                    "topologyKey": "kubernetes.io/hostname",
                    "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": {"matchLabels": _OWN_PODS},
                }
            ]
        },
        budgets=_KEEP_ONE,
    ),
)

_BUDGETS = (
    Shape(
        "budget-percentage",
        "Three replicas on one node, `minAvailable: 50%`",
        "Kubernetes' task on budgets",
        (deployment,),
        replicas=3,
        budgets=({"minAvailable": "50%"},),
        second_copy=True,
    ),
    Shape(
        "budget-zero",
        "One replica, `maxUnavailable: 0`",
        "Kubernetes' task on budgets, for a single instance",
        (deployment,),
        budgets=({"maxUnavailable": 0},),
        second_copy=True,
    ),
    Shape(
        "two-budgets",
        "One replica under two budgets, which the API server never evicts",
        "A chart's budget beside one that a Kyverno rule generates",
        (deployment,),
        budgets=(*_KEEP_ONE, *_LOSE_ONE),
        second_copy=True,
    ),
    Shape(
        "always-allow",
        "Two replicas on one node, `minAvailable: 1` with `AlwaysAllow`",
        "Kubernetes' advice for draining nodes",
        (deployment,),
        replicas=2,
        budgets=({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"},),
        second_copy=True,
    ),
    Shape(
        "do-not-disrupt",
        "One replica with `karpenter.sh/do-not-disrupt`",
        "Karpenter's page on disruption",
        (deployment,),
        annotations={"karpenter.sh/do-not-disrupt": "true"},
        second_copy=True,
        needs_a_person=True,
    ),
    Shape(
        "not-safe-to-evict",
        'Two slow replicas on one node with `safe-to-evict: "false"`, `minAvailable: 1`',
        "The cluster autoscaler's FAQ",
        (deployment,),
        replicas=2,
        start=20,
        annotations={_SAFE_TO_EVICT: "false"},
        budgets=_KEEP_ONE,
        second_copy=True,
        needs_a_person=True,
    ),
)

_VOLUMES = (
    Shape(
        "disk",
        "A StatefulSet of one with an Azure disk",
        "Bitnami's PostgreSQL",
        (disk, stateful_set),
        pod=_CLAIM,
    ),
    Shape(
        "deployment-disk",
        "A Deployment of one with an Azure disk",
        "Grafana with persistence on",
        (disk, deployment),
        pod=_CLAIM,
    ),
    Shape(
        "share",
        "A Deployment of one with a ReadWriteMany share",
        "WordPress on Azure Files",
        (share, deployment),
        pod=_CLAIM,
        second_copy=True,
    ),
    Shape(
        "local-volume",
        "A StatefulSet of one on a local PersistentVolume",
        "The local static provisioner",
        (local_volume, stateful_set),
        pod=_CLAIM,
        data="node",
    ),
)

_CONTROLLERS = (
    Shape("bare-pod", "A pod with no controller", "`kubectl run`", (bare_pod,), data="pod"),
    Shape("job", "A long Job", "Kubernetes' page on Jobs", (job,)),
    Shape(
        "job-waits",
        "A long Job with `podReplacementPolicy: Failed`",
        "A training Job, which must not run twice",
        (job,),
        spec={"podReplacementPolicy": "Failed"},
    ),
    Shape(
        "rollout-canary",
        "A Rollout of one whose Service selects every revision",
        "Argo Rollouts' basic canary",
        (rollout,),
        spec={"strategy": {"canary": {"steps": [{"setWeight": 20}, {"pause": {}}]}}},
        second_copy=True,
    ),
    Shape(
        "rollout-blue-green",
        "A Rollout of one whose Service selects on the hash",
        "Argo Rollouts' blue-green example",
        (rollout,),
        spec={"strategy": {"blueGreen": {"activeService": APP}}},
    ),
    Shape(
        "postgres",
        "A primary and two replicas, a node each",
        "CloudNativePG",
        (postgres,),
        replicas=3,
        nodes=3,
        grace=300,
        spec={"podAntiAffinityType": "required"},
    ),
    Shape(
        "postgres-together",
        "A primary and a replica on one node",
        "CloudNativePG",
        (postgres,),
        replicas=2,
        grace=300,
    ),
    Shape("postgres-single", "A primary alone", "CloudNativePG", (postgres,), grace=300),
    Shape(
        "kafka",
        "Three brokers, a node each",
        "Strimzi with Drain Cleaner",
        (kafka,),
        replicas=3,
        nodes=3,
        start=10,
        pod={"affinity": apart({"strimzi.io/name": f"{APP}-kafka"}, required=True)},
    ),
    Shape(
        "kafka-together",
        "Three brokers on one node",
        "Strimzi with Drain Cleaner",
        (kafka,),
        replicas=3,
        start=10,
    ),
)

SHAPES = {
    shape.name: shape
    for group in (_STARTS_AND_STOPS, _EMPTY_DIRS, _NO_ROOM, _BUDGETS, _VOLUMES, _CONTROLLERS)
    for shape in group
}
