"""Makes the workloads of the part `zone`, in proportion to the cluster's size."""

from dataclasses import dataclass

from sandbox.folder import Json
from sandbox.kube import apps
from sandbox.kube.pods import START_SECONDS
from sandbox.layout import LOCATION

ZONE = "1"
#: The numbers below are for this many nodes.
FULL_SIZE = 300
START_UP = 10
_ZONE_LABEL = "topology.kubernetes.io/zone"
_PER_NAMESPACE = 25


@dataclass(frozen=True)
class Kind:
    """A Kind is one sort of workload, of which the cluster has `count`."""

    name: str
    what: str
    count: int
    replicas: int = 1
    budget: Json | None = None
    may_run_twice: bool = True
    has_room: bool = True


KINDS = (
    Kind("lone", "Deployment of one", 600),
    Kind("guarded", "Deployment of one, `minAvailable: 1`", 60, budget={"minAvailable": 1}),
    Kind("pair", "Deployment of two", 120, 2),
    Kind("trio", "Deployment of three, `maxUnavailable: 1`", 120, 3, {"maxUnavailable": 1}),
    Kind("large", "Deployment of ten, `minAvailable: 80%`", 24, 10, {"minAvailable": "80%"}),
    Kind("pinned", "Deployment of one that runs only in that zone", 12, has_room=False),
    Kind("recreate", "Deployment of one, `Recreate`", 15, may_run_twice=False),
    Kind("db", "StatefulSet of one with a disk", 15, may_run_twice=False),
)


@dataclass(frozen=True)
class Workload:
    """A Workload is one controller. Its name is its pods' label `app`."""

    kind: Kind
    namespace: str
    name: str

    def controller(self) -> Json:
        """Returns its manifest. Its pods ask for so little that two zones have room for all."""
        container = {"name": "app", "image": "images.example/app"}
        pod: Json = {"containers": [container | {"resources": {"requests": {"cpu": "500m"}}}]}
        if not self.kind.has_room:
            pod["nodeSelector"] = {_ZONE_LABEL: f"{LOCATION}-{ZONE}"}
        if self.kind.name == "db":
            # One in three starts in the zone, however few there are, and each may leave it.
            zone = f"{LOCATION}-{int(self.name.rpartition('-')[2]) % 3 + 1}"
            term = {"matchExpressions": [{"key": _ZONE_LABEL, "operator": "In", "values": [zone]}]}
            wish = [{"weight": 100, "preference": term}]
            pod["affinity"] = {
                "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}
            }
            manifest = apps.stateful_set(self.namespace, self.name, pod)
        else:
            strategy = None if self.kind.may_run_twice else {"type": "Recreate"}
            manifest = apps.deployment(
                self.namespace, self.name, pod, replicas=self.kind.replicas, strategy=strategy
            )
        manifest["spec"]["template"]["metadata"]["annotations"] = {START_SECONDS: str(START_UP)}
        return manifest


def population(nodes: int) -> list[Workload]:
    """Returns the workloads for a cluster of that size, with at least one of each kind."""
    named = [
        (kind, f"{kind.name}-{number}")
        for kind in KINDS
        for number in range(max(1, kind.count * nodes // FULL_SIZE))
    ]
    teams = len(named) // _PER_NAMESPACE + 1
    return [
        Workload(kind, f"team-{place % teams}", name) for place, (kind, name) in enumerate(named)
    ]
