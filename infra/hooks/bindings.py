"""Applies the app's rights to a cluster, and takes them away."""

from collections.abc import Sequence

from infra.hooks import kubectl, manifests
from infra.hooks.clusters import Cluster
from infra.hooks.manifests import RETIRED, ROLES, SURGE
from infra.hooks.programs import HookError

_ADMISSION = "validatingadmissionpolicybinding,validatingadmissionpolicy"


def bind(app: str, cluster: Cluster) -> None:
    """Applies and binds the roles that are switched on, and removes the others."""
    roles = manifests.wanted()
    run = kubectl.connect(cluster)
    # First, so that what fails below cannot keep a right that was switched off.
    _remove(run, app, [role for role in (*ROLES, *RETIRED) if role not in roles])
    _apply(run, app, [role for role in roles if role != SURGE])
    if SURGE in roles:
        # A call of its own: kubectl goes on to a file's next object when one is refused.
        run("apply -f nodemend.yaml", {"nodemend.yaml": manifests.admission(app)})
        _apply(run, app, [SURGE])


def unbind(app: str, cluster: Cluster) -> None:
    """Removes the app's bindings, and each role that no other deployment uses."""
    _remove(kubectl.connect(cluster), app, [*ROLES, *RETIRED])


def _apply(run: kubectl.Kubectl, app: str, roles: Sequence[str]) -> None:
    documents = [text for r in roles for text in (manifests.role(r), manifests.binding(app, r))]
    run("apply -f nodemend.yaml", {"nodemend.yaml": "---\n".join(documents)})


def _remove(run: kubectl.Kubectl, app: str, roles: Sequence[str]) -> None:
    names = " ".join(manifests.own_name(app, role) for role in roles)
    run(f"delete clusterrolebinding {names} --ignore-not-found", {})
    # Another deployment that watches this cluster has bindings of its own to the same roles.
    bound = run("get clusterrolebindings -o jsonpath={.items[*].roleRef.name}", {}).split()
    if unused := [role for role in roles if role not in bound]:
        run(f"delete clusterrole {' '.join(unused)} --ignore-not-found", {})
    if SURGE in roles:
        _remove_admission(run, app)


def _remove_admission(run: kubectl.Kubectl, app: str) -> None:
    try:
        run(f"delete {_ADMISSION} {manifests.own_name(app, SURGE)} --ignore-not-found", {})
    except HookError as error:
        # Kubernetes before 1.30 has no admission policies, and needs none while surge is off.
        if "doesn't have a resource type" not in str(error):
            raise
