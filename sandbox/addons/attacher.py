"""The disk driver's attacher, which carries VolumeAttachments out."""

import asyncio
from collections.abc import Mapping

from sandbox.cloud.disks import DRIVER, Disks, handle_of
from sandbox.cloud.model import Machine
from sandbox.folder import Json
from sandbox.kube.control_plane import ControlPlane
from sandbox.kube.informer import Informer
from sandbox.kube.manifests import timestamp
from sandbox.kube.reconciler import Reconciler

PATH = "/apis/storage.k8s.io/v1/volumeattachments"
_FINALIZER = "external-attacher/disk-csi-azure-com"
_RETRY_SECONDS = 1


class Attacher:
    def __init__(
        self,
        plane: ControlPlane,
        attachments: Informer,
        volumes: Informer,
        disks: Disks,
        machines: Mapping[str, Machine],
    ) -> None:
        self._plane = plane
        self._volumes = volumes
        self._disks = disks
        self._machines = machines
        #: The disk of each VolumeAttachment, whose PersistentVolume may go first.
        self._handles: dict[str, str] = {}
        self._work = Reconciler(attachments, plane.serving, self._reconcile)

    async def _reconcile(self, attachment: Json) -> None:
        metadata = attachment["metadata"]
        if attachment["spec"]["attacher"] != DRIVER:
            return
        if "deletionTimestamp" in metadata:
            if _FINALIZER in metadata.get("finalizers", ()):
                await self._detach(attachment)
        elif _FINALIZER not in metadata.get("finalizers", ()):
            await self._patch(attachment, {"finalizers": [_FINALIZER]})
        elif not attachment["status"]["attached"]:
            await self._attach(attachment)

    async def _attach(self, attachment: Json) -> None:
        if vm := self._machines.get(attachment["spec"]["nodeName"]):
            await asyncio.sleep(self._disks.seconds_to_attach(vm))
        if not (problem := self._try_to_attach(attachment)):
            await self._patch(attachment, {}, {"attached": True, "attachError": None})
            return
        if attachment["status"].get("attachError", {}).get("message") != problem:
            error = {"message": problem, "time": timestamp()}
            await self._patch(attachment, {}, {"attachError": error})
        await asyncio.sleep(_RETRY_SECONDS)
        self._work.queue(attachment)

    def _try_to_attach(self, attachment: Json) -> str | None:
        node, name = attachment["spec"]["nodeName"], volume_of(attachment)
        volume = self._volumes.items.get(name)
        if not volume or not (disk := handle_of(volume)):
            return f"The PersistentVolume {name!r} is missing, or is not a disk."
        if not (vm := self._machines.get(node)):
            return f"The VM of {node} was not found."
        if (holder := self._disks.holder(disk)) and holder is not vm:
            return f"The disk {disk} is already attached to {holder.name}."
        self._disks.attach(disk, name, vm)
        self._handles[attachment["metadata"]["uid"]] = disk
        return None

    async def _detach(self, attachment: Json) -> None:
        disk = self._handles.pop(attachment["metadata"]["uid"], None)
        vm = self._machines.get(attachment["spec"]["nodeName"])
        if disk and vm and self._disks.holder(disk) is vm:
            await asyncio.sleep(self._disks.seconds_to_detach(vm))
            self._disks.detach(disk, vm)
        await self._patch(attachment, {"$deleteFromPrimitiveList/finalizers": [_FINALIZER]})

    async def _patch(self, attachment: Json, metadata: Json, status: Json | None = None) -> None:
        await self._plane.serving.wait()
        path = f"{PATH}/{attachment['metadata']['name']}"
        # The name comes again with the same disk and node. A version keeps this off a successor.
        body = {
            "metadata": metadata | {"resourceVersion": attachment["metadata"]["resourceVersion"]}
        }
        if status:
            path, body["status"] = f"{path}/status", status
        await self._plane.api.patch(path, body)


def volume_of(attachment: Json) -> str:
    return str(attachment["spec"]["source"].get("persistentVolumeName", ""))
