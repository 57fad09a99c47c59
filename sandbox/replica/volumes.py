"""A dump's claims and volumes, bound as they were, on the sandbox's own storage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sandbox.cloud.disks import DRIVER
from sandbox.folder import Json
from sandbox.kube.volumes import claims_of
from sandbox.replica.allowed import Claim, ClaimSpec, Volume, VolumeSpec, manifest
from shared.model.ids import digest
from shared.workloads.storage import AZURE_FILE, is_shareable

type ClaimName = tuple[str, str]


def storage_of(
    pods: Sequence[Json], claims: Mapping[ClaimName, Claim], volumes: Sequence[Volume], group: str
) -> Iterator[Json]:
    """For these pods' claims. One that the dump lacks becomes a disk in resource group `group`."""
    users: defaultdict[ClaimName, list[Json]] = defaultdict(list)
    for pod in pods:
        for name in claims_of(pod):
            users[pod["metadata"]["namespace"], name].append(pod)
    by_name = {volume.metadata.name: volume for volume in volumes}
    by_claim = {(ref.namespace, ref.name): v for v in volumes if (ref := v.spec.claim_ref)}
    classes = set()
    for key, own in users.items():
        spec = claims[key].spec if key in claims else ClaimSpec()
        volume = by_name.get(spec.volume_name) or by_claim.get(key)
        classes.add(spec.storage_class_name)
        yield from _bound(key, spec, volume, own, group)
    for name in sorted(filter(None, classes)):
        yield manifest(
            "storage.k8s.io/v1",
            "StorageClass",
            {"name": name},
            provisioner=DRIVER,
            volumeBindingMode="WaitForFirstConsumer",
        )


def _bound(
    key: ClaimName, claim: ClaimSpec, volume: Volume | None, pods: Sequence[Json], group: str
) -> Iterator[Json]:
    (namespace, name), given = key, volume.spec if volume else VolumeSpec()
    nodes = {pod["spec"]["nodeName"] for pod in pods} - {""}
    size = given.capacity or (claim.resources and claim.resources.requests) or {"storage": "1Gi"}
    # From one source for both, since Kubernetes binds only those that agree.
    common = {
        "accessModes": given.access_modes or claim.access_modes or ["ReadWriteOnce"],
        "storageClassName": claim.storage_class_name or given.storage_class_name or "",
    }
    metadata: Json = {"namespace": namespace, "name": name}
    if owner := next((pod for pod in pods if _is_ephemeral(name, pod)), None):
        reference = {"apiVersion": "v1", "kind": "Pod", "name": owner["metadata"]["name"]}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    spec = common | {"resources": {"requests": size}}
    if not (volume or nodes or claim.volume_name):
        yield manifest("v1", "PersistentVolumeClaim", metadata, spec=spec)
        return
    bound_to = volume.metadata.name if volume else claim.volume_name or f"pvc-{digest(str(key))}"
    yield manifest("v1", "PersistentVolumeClaim", metadata, spec=spec | {"volumeName": bound_to})
    is_local = given.local or given.host_path
    driver = AZURE_FILE if given.nfs or given.azure_file else given.csi.driver if given.csi else ""
    is_disk = not (is_local or is_shareable(driver, tuple(common["accessModes"]), block=False))
    on_one_vm = len(nodes) < 2 and not any(m.endswith("Many") for m in common["accessModes"])
    if is_disk and on_one_vm:
        handle = f"{group}/providers/Microsoft.Compute/disks/{bound_to}"
        source: Json = {"csi": {"driver": DRIVER, "volumeHandle": handle}}
    elif is_local:
        source = {"local" if given.local and given.node_affinity else "hostPath": {"path": "/data"}}
    else:  # any node can mount it, and nothing has to attach it
        source = {"nfs": {"server": "files.example", "path": "/"}}
    place = {"capacity": size, "nodeAffinity": given.node_affinity}
    yield manifest(
        "v1",
        "PersistentVolume",
        {"name": bound_to, "labels": volume.metadata.labels if volume else None},
        spec=common | source | place | {"claimRef": {"namespace": namespace, "name": name}},
    )


def _is_ephemeral(claim: str, pod: Json) -> bool:
    return any(
        "ephemeral" in volume and claim == f"{pod['metadata']['name']}-{volume['name']}"
        for volume in pod["spec"]["volumes"]
    )
