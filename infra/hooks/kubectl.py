"""Runs kubectl against one cluster, as whoever is signed in to az, with its own kubeconfig."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from functools import partial

from infra.hooks.clusters import VERSION, Cluster
from infra.hooks.programs import HookError, az, run

#: The audience of every AKS API server.
_AKS = "6dae42f8-4368-4678-94ff-3960e28e3630"

#: Takes kubectl's arguments and the files that they name; returns its output.
Kubectl = Callable[[str, Mapping[str, str]], str]


def connect(cluster: Cluster) -> Kubectl:
    """Returns a way to run kubectl: from here if that works, or else inside the cluster."""
    try:
        direct = partial(_run_here, _kubeconfig(cluster))
        direct("get --raw /version --request-timeout=10s", {})
    except HookError as error:
        return partial(_run_inside, cluster, error)
    return direct


def _kubeconfig(cluster: Cluster) -> str:
    # Not `az aks get-credentials`: even with --file, it has kubelogin rewrite the user's own.
    url = f"{cluster.id}/listClusterUserCredential?api-version={VERSION}"
    issued = az("rest", "--method", "post", "--url", url)["kubeconfigs"][0]["value"]
    fields = r"^\s*(server|certificate-authority-data): (\S+)"
    server = dict(re.findall(fields, base64.b64decode(issued).decode(), re.M))
    token = az(
        "account", "get-access-token", "--resource", _AKS, "--subscription", cluster.subscription
    )
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "aks", "cluster": server}],
            "users": [{"name": "aks", "user": {"token": token["accessToken"]}}],
            "contexts": [{"name": "aks", "context": {"cluster": "aks", "user": "aks"}}],
            "current-context": "aks",
        }
    )


def _run_here(kubeconfig: str, arguments: str, files: Mapping[str, str]) -> str:
    own = ("--kubeconfig", "kubeconfig", "--cache-dir", "cache")
    return run("kubectl", *own, *arguments.split(), files={**files, "kubeconfig": kubeconfig})


def _run_inside(cluster: Cluster, why: HookError, arguments: str, files: Mapping[str, str]) -> str:
    try:
        result = az(
            *("aks", "command", "invoke", "--subscription", cluster.subscription),
            *("--resource-group", cluster.group, "--name", cluster.name),
            *("--command", f"kubectl {arguments}"),
            *(word for name in files for word in ("--file", name)),
            files=files,
        )
        # az exits with 0 whatever became of the command.
        result = (result or {}).get("properties") or result or {}
        if result.get("exitCode") != 0:
            raise HookError(result.get("logs") or result.get("reason") or "It did not finish.")
    except HookError as error:
        raise HookError(f"From here: {why}\nThrough `az aks command invoke`: {error}") from error
    return str(result.get("logs") or "")
