"""Gives the app's identity the rights in a cluster that a deployment with its policy would."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml

from sandbox.folder import Json
from sandbox.kube.api import Api
from sandbox.kube.control_plane import APP_USER
from sandbox.kube.paths import item
from sandbox.plan import ROOT, may_delete_pods, switches_on

_RBAC = "rbac.authorization.k8s.io"
#: Each file in infra/, and whether a policy calls for it. A new right is one more line here.
FILES: dict[str, Callable[[str], bool]] = {
    "clusterrole.yaml": lambda _: True,
    "clusterrole-delete-pods.yaml": lambda policy: (
        may_delete_pods(policy) or switches_on("failover", policy)
    ),
    "admission-surge.yaml": partial(switches_on, "surge"),
    "clusterrole-surge.yaml": partial(switches_on, "surge"),
}


async def grant(api: Api, policy: str) -> None:
    for name, is_wanted in FILES.items():
        await apply(api, ROOT / "infra" / name, wanted=is_wanted(policy))


async def apply(api: Api, file: Path, *, wanted: bool) -> None:
    """Creates or deletes all that the file holds, and a binding for each of its ClusterRoles."""
    text = file.read_text().replace("NODEMEND_USER", APP_USER)
    manifests = [manifest for manifest in yaml.safe_load_all(text) if manifest]
    # Last to come and first to go, because an admission policy may be what confines the role.
    manifests += [_binding(role) for role in manifests if role["kind"] == "ClusterRole"]
    for manifest in manifests if wanted else reversed(manifests):
        await (api.create(manifest) if wanted else api.delete(item(manifest)))


def _binding(role: Json) -> Json:
    name = role["metadata"]["name"]
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": APP_USER}],
    }
