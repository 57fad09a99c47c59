"""Keeps the app's Azure roles outside its own resource group equal to the parameters."""

from collections.abc import Collection, Sequence

from infra.hooks import arm, environment
from infra.hooks.clusters import Cluster
from infra.hooks.programs import HookError
from shared.policy.optional_roles import APPROVE_EVENTS, POWER_OFF

_VERSION = "2022-04-01"
_START = "Microsoft.Compute/virtualMachines/start/action"


def grant(app: str, subscription: str, clusters: Sequence[Cluster], topics: Sequence[str]) -> None:
    """Grants access to these, and takes back whatever else the app had in the subscription."""
    principal = environment.required("NODEMEND_PRINCIPAL_ID")
    replace = environment.flag("NODEMEND_ALLOW_REPLACE")
    subnets = environment.distinct(subnet for c in clusters if replace for subnet in c.subnets)
    scopes = [*topics, *subnets, *(c.id for c in clusters), *(c.node_group_id for c in clusters)]
    unassign(subscription, _mark(app), but={(scope.lower(), principal) for scope in scopes})

    def deploy(node_groups: list[str]) -> None:
        arm.deploy(
            "access.bicep",
            {
                "appName": app,
                "mark": _mark(app),
                "principalId": principal,
                "clusterIds": [cluster.id for cluster in clusters],
                "nodeResourceGroups": node_groups,
                "allowReplace": replace,
                "allowPowerOff": environment.flag(POWER_OFF.parameter),
                "allowApproveEvents": environment.flag(APPROVE_EVENTS.parameter),
                "subnetIds": subnets,
                "topicIds": topics,
            },
            name=f"{app}-access",
            subscription=subscription,
            location=environment.required("AZURE_LOCATION"),
        )

    # A locked-down group may refuse the assignment, and that must not cost the others theirs.
    deploy([cluster.node_group for cluster in clusters if not cluster.locked_down])
    for cluster in (cluster for cluster in clusters if cluster.locked_down):
        print(
            f"{cluster.name}: its node resource group is locked down; only replace can repair, "
            "and only in an agent pool."
        )
        try:
            deploy([cluster.node_group])
        except HookError as error:
            print(f"{cluster.name}: nodemend may not even read its VMs. {error}")


def revoke(app: str, subscription: str) -> None:
    """Deletes the app's role assignments and custom roles in a subscription."""
    unassign(subscription, _mark(app))
    for role in _definitions(subscription, _mark(app)):
        arm.delete(role["id"], _VERSION)


def may_start_vms_in(app: str, subscription: str) -> set[str]:
    """Returns the ids of the resource groups in which the app may start VMs now."""
    starting = {
        role["name"].lower()
        for role in _definitions(subscription, _mark(app))
        if any(_START in each["actions"] for each in role["properties"]["permissions"])
    }
    return {
        each["properties"]["scope"]
        for each in (_assignments(subscription, _mark(app)) if starting else ())
        if each["properties"]["roleDefinitionId"].rpartition("/")[2].lower() in starting
    }


def unassign(subscription: str, mark: str, but: Collection[tuple[str, str]] = ()) -> None:
    """Deletes the assignments that carry the mark, but for these (scope, principal) pairs."""
    for assignment in _assignments(subscription, mark):
        found = assignment["properties"]
        if (found["scope"].lower(), found["principalId"]) not in but:
            arm.delete(assignment["id"], _VERSION)


def _definitions(subscription: str, mark: str) -> list[arm.Resource]:
    return _marked(subscription, mark, "roleDefinitions", "&$filter=type eq 'CustomRole'")


def _assignments(subscription: str, mark: str) -> list[arm.Resource]:
    return _marked(subscription, mark, "roleAssignments")


def _marked(subscription: str, mark: str, kind: str, query: str = "") -> list[arm.Resource]:
    collection = f"/subscriptions/{subscription}/providers/Microsoft.Authorization/{kind}"
    found = arm.each(collection, _VERSION, query)
    return [each for each in found if each["properties"].get("description") == mark]


def _mark(app: str) -> str:
    return f"Access for {app}"
