"""Says what a pod keeps on its node, and so what is lost if the pod is evicted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"

#: These are the drivers of network shares, which attach to no node, whatever the access mode says.
_SHARES = ("file.csi.azure.com", "blob.csi.azure.com", "nfs.csi.k8s.io", "smb.csi.k8s.io")
AZURE_FILE, AZURE_DISK = _SHARES[0], "disk.csi.azure.com"


class Loss(Enum):
    """Loss lists what an eviction can cost a pod that a restart of its node would not."""

    NO_CONTROLLER = auto()
    EMPTY_DIR = auto()
    #: The data stays on the node, so the pod can start nowhere else.
    LOCAL_VOLUME = auto()


@dataclass(frozen=True, slots=True)
class Scratch:
    """A Scratch row names emptyDirs that some software adds to pods and refills at each start."""

    whose: str
    #: These are patterns for the volumes' names.
    volumes: tuple[str, ...]
    source: str
    #: If this is set, the row is only for pods with this label and value.
    label: tuple[str, str] | None = None


SCRATCH = (
    Scratch(
        "Istio's sidecar",
        ("istio-*", "workload-socket", "workload-certs", "credential-socket"),
        "the annotation sidecar.istio.io/status, which lists what the injector adds",
    ),
    Scratch(
        "Linkerd's sidecar",
        ("linkerd-proxy-init-xtables-lock",),
        "linkerd/linkerd2: charts/partials/templates/_volumes.tpl",
    ),
    Scratch(
        "AKS's add-ons, such as coredns",
        ("*",),
        "AKS evicts them in every upgrade",
        label=("kubernetes.azure.com/managedby", "aks"),
    ),
    Scratch(
        "CloudNativePG",
        ("scratch-data",),
        "cloudnative-pg/cloudnative-pg: pkg/specs/volumes.go",
    ),
    Scratch(
        "KubeVirt, which carries a VM's disks along when it migrates",
        ("*",),
        "kubevirt/kubevirt: pod-eviction-admitter.go",
        label=("kubevirt.io", "virt-launcher"),
    ),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Volume:
    """A Volume is a PersistentVolume that is bound to a claim."""

    name: str
    claim: str
    #: Says whether pods on several nodes may mount it at once.
    shareable: bool
    #: A Node's status gives it this name, if a CSI driver attaches it.
    attached_as: str | None = None
    #: Says whether it is a folder or a device of some node.
    on_a_node: bool = False
    #: Its node affinity asks for these values. A CSI driver for local disks names the node.
    pinned_to: frozenset[str] = frozenset()

    def is_local_to(self, node: str) -> bool:
        """Says whether a pod that uses it on this node could use it on no other."""
        return self.on_a_node or node in self.pinned_to


def holds_data(
    on_disk: Iterable[str], labels: Mapping[str, str], annotations: Mapping[str, str]
) -> bool:
    """Says whether any of these emptyDirs, which are not in memory, is more than scratch."""
    if annotations.get(SAFE_TO_EVICT) == "true":
        return False
    safe = annotations.get(_SAFE_VOLUMES, "").replace(",", " ").split()
    return any(name not in safe and not _is_scratch(name, labels) for name in on_disk)


def _is_scratch(volume: str, labels: Mapping[str, str]) -> bool:
    rows = (row for row in SCRATCH if row.label is None or row.label in labels.items())
    return any(fnmatchcase(volume, pattern) for row in rows for pattern in row.volumes)


def is_shareable(driver: str, access_modes: tuple[str, ...], *, block: bool) -> bool:
    """Says whether a volume can be mounted on two nodes at once. In doubt it cannot."""
    if "ReadWriteOncePod" in access_modes:
        return False
    if driver in _SHARES:
        return True
    if driver == AZURE_DISK and not block:  # only a raw device can be an Azure shared disk
        return False
    return bool(access_modes) and all(mode.endswith("Many") for mode in access_modes)
