"""Builds the Kubernetes objects that give the app its rights."""

import json
import re

from infra.hooks import environment
from infra.hooks.arm import INFRA

BASE, DELETE_PODS, SURGE = "nodemend-remediator", "nodemend-delete-pods", "nodemend-surge"
ROLES = {
    BASE: "clusterrole.yaml",
    DELETE_PODS: "clusterrole-delete-pods.yaml",
    SURGE: "clusterrole-surge.yaml",
}
#: The hooks take these away wherever an earlier release has bound them.
RETIRED = ["nodemend-failover"]


def wanted() -> list[str]:
    """Returns the ClusterRoles that the parameters switch on."""
    switches = {
        BASE: True,
        DELETE_PODS: environment.flag("NODEMEND_ALLOW_DELETE_PODS"),
        SURGE: environment.flag("NODEMEND_ALLOW_SURGE"),
    }
    return [role for role, on in switches.items() if on]


def own_name(app: str, role: str) -> str:
    """Returns this deployment's name for a binding or a policy. Deployments share the roles."""
    return f"{role}-{app.removeprefix('nodemend-')}"


def role(name: str) -> str:
    """Returns a ClusterRole's manifest."""
    return (INFRA / ROLES[name]).read_text(encoding="utf-8")


def binding(app: str, role: str, annotations: dict[str, str] | None = None) -> str:
    """Returns the manifest that binds a ClusterRole to the app's identity."""
    extra = {"annotations": annotations} if annotations else {}
    group = "rbac.authorization.k8s.io"
    found = {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": own_name(app, role), **extra},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": group, "kind": "User", "name": _user()}],
    }
    return json.dumps(found, indent=2) + "\n"


def admission(app: str) -> str:
    """Returns the admission policy that confines this app's patches of pods."""
    text = (INFRA / "admission-surge.yaml").read_text(encoding="utf-8")
    text = re.sub(rf"(?m)(?<=: ){SURGE}$", own_name(app, SURGE), text)
    return text.replace("NODEMEND_USER", _user())


def _user() -> str:
    # AKS knows a managed identity as a user named by its object id.
    return environment.required("NODEMEND_PRINCIPAL_ID")
