"""Keeps the shutdown and out-of-service taints as Azure's cloud provider does."""

from collections.abc import Mapping

from sandbox.cloud.model import Machine
from sandbox.folder import Json
from sandbox.kube.api import Api
from sandbox.kube.conditions import shows_ready
from sandbox.kube.manifests import SHUTDOWN_TAINT

_OUT_OF_SERVICE = {
    "key": "node.kubernetes.io/out-of-service",
    "value": "nodeshutdown",
    "effect": "NoExecute",
}


async def keep_taints(api: Api, machines: Mapping[str, Machine], node: Json) -> None:
    """Follows the shutdown taint with out-of-service, and takes both off a Ready node.

    Out-of-service goes whoever put it there. A shutdown taint on a VM that was never stopped is a
    user's own, to try an exemption, and is left alone.
    """
    vm, taints = machines.get(node["metadata"]["name"]), node["spec"].get("taints", [])
    shutdown = [t for t in taints if t["key"] == SHUTDOWN_TAINT] if vm and vm.was_stopped else []
    out = [t for t in taints if all(t[key] == _OUT_OF_SERVICE[key] for key in ("key", "effect"))]
    if shows_ready(node):
        lifted = out + shutdown if vm and vm.power == "running" else out
        wanted = [taint for taint in taints if taint not in lifted]
    else:
        wanted = [*taints, _OUT_OF_SERVICE] if shutdown and not out else taints
    if wanted != taints:
        # After a conflict, the change that caused it brings the node here again.
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        path = f"/api/v1/nodes/{node['metadata']['name']}"
        await api.patch(path, {"metadata": version, "spec": {"taints": wanted}})
