"""Defines the operators' kinds in a cluster, and starts their stand-ins."""

from functools import partial

from sandbox.kube.api import Api
from sandbox.kube.control_plane import ControlPlane
from sandbox.kube.informer import Informer
from sandbox.operators.cloudnative_pg import CloudNativePg
from sandbox.operators.rollouts import Rollouts
from sandbox.operators.strimzi import Strimzi
from sandbox.tasks import spawn, until


async def define_kinds(api: Api) -> None:
    """Returns once the API server serves each kind."""
    kinds = (CloudNativePg.KIND, Rollouts.KIND, Strimzi.KIND)
    for kind in kinds:
        await api.create(kind.definition())
    for kind in kinds:
        await until(partial(api.get, kind.path))


def start(plane: ControlPlane, pods: Informer) -> None:
    nodes = Informer(plane.api, "/api/v1/nodes")
    replica_sets = Informer(plane.api, "/apis/apps/v1/replicasets")
    CloudNativePg(plane, pods, nodes)
    Rollouts(plane, replica_sets)
    Strimzi(plane, pods)
    spawn(nodes.run())
    spawn(replica_sets.run())
