"""Decodes the fields that the scheduler goes by, which the app itself never reads."""

from msgspec import field

from shared.adapters.kube.manifests import Metadata, Wire
from shared.adapters.kube.pod_manifests import Toleration
from shared.adapters.kube.resource_manifests import ONE, Amounts, Container, Quantities, pod_total
from shared.adapters.kube.volume_manifests import NodeTerms
from shared.workloads.selectors import Selector

#: A node has one of each host port, so they count as resources.
PORT = "host port "


class _Port(Wire):
    host_port: int = 0
    protocol: str = "TCP"


class _Container(Container):
    ports: tuple[_Port, ...] | None = None

    def asked(self) -> Amounts:
        """Returns the container's requests, with each host port as one more."""
        ports = {f"{PORT}{p.host_port}/{p.protocol}": ONE for p in self.ports or () if p.host_port}
        return (self.resources.asked() if self.resources else {}) | ports


class PodTerm(Wire):
    """A term is one required rule of a pod's anti-affinity."""

    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()


class _NodeAffinity(Wire):
    required_during_scheduling_ignored_during_execution: NodeTerms | None = None


class _AntiAffinity(Wire):
    required_during_scheduling_ignored_during_execution: tuple[PodTerm, ...] = ()


class _Affinity(Wire):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)
    pod_anti_affinity: _AntiAffinity = field(default_factory=_AntiAffinity)


class Scheduling(Wire):
    """Holds the scheduling fields of a pod's spec, which all pods of one template share."""

    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    priority: int = 0
    preemption_policy: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] | None = None
    overhead: Quantities | None = None

    def requests(self) -> Amounts:
        """Totals the pod's requests. An init container runs alone, unless it is a sidecar."""
        first = self.init_containers or ()
        running = (*self.containers, *(each for each in first if each.is_sidecar))
        total = pod_total(
            map(_Container.asked, running), map(_Container.asked, first), self.overhead
        )
        return {"pods": ONE} | total

    @property
    def node_terms(self) -> NodeTerms | None:
        """Returns the pod's required node affinity."""
        wanted = (self.affinity or _Affinity()).node_affinity
        return wanted.required_during_scheduling_ignored_during_execution

    @property
    def apart_from(self) -> tuple[PodTerm, ...]:
        """Returns the pod's required anti-affinity."""
        avoided = (self.affinity or _Affinity()).pod_anti_affinity
        return avoided.required_during_scheduling_ignored_during_execution


class ScheduledPod(Wire):
    """Decodes a Pod for its scheduling fields alone."""

    spec: Scheduling = field(default_factory=Scheduling)


class _Allocatable(Wire):
    allocatable: Quantities | None = None


class SizedNode(Wire):
    """Decodes a Node for its allocatable resources alone."""

    status: _Allocatable = field(default_factory=_Allocatable)


class _ClaimSpec(Wire):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""


class Claim(Wire):
    """Decodes a PersistentVolumeClaim for its access modes and its volume."""

    metadata: Metadata
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
