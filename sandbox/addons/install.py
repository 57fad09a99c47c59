"""Starts the add-ons of one cluster."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import yaml

from sandbox.addons import attacher
from sandbox.addons.cloud_provider import keep_taints
from sandbox.addons.provisioner import Provisioner
from sandbox.cloud.disks import Disks
from sandbox.cloud.model import Machine, ManagedCluster
from sandbox.kube.informer import Informer
from sandbox.kube.reconciler import Reconciler
from sandbox.kube.volumes import Volumes
from sandbox.tasks import spawn


async def install(
    cluster: ManagedCluster, seen: Volumes, disks: Disks, machines: Mapping[str, Machine]
) -> None:
    plane = cluster.plane
    attachments = Informer(plane.api, attacher.PATH)
    attacher.Attacher(plane, attachments, seen.volumes, disks, machines)
    Provisioner(cluster, seen, attachments)
    Reconciler(seen.nodes, plane.serving, partial(keep_taints, plane.api, machines))
    for informer in (attachments, seen.nodes, seen.claims, seen.volumes):
        spawn(informer.run())
    for manifest in yaml.safe_load_all(Path(__file__).with_name("storage.yaml").read_text()):
        await plane.api.create(manifest)
