"""Who may do what: the roles in infra/roles.json, and the lockdown's deny assignment."""

import json

from aiohttp import web

from sandbox.arm.calls import GROUP, ArmError, Call, Route
from sandbox.arm.documents import subnet_id
from sandbox.cloud.fleet import Fleet
from sandbox.cloud.identity import CLIENT_ID, OPERATOR, Principal
from sandbox.folder import Json
from sandbox.plan import ROOT

_PERMISSIONS = "/providers/microsoft.authorization/permissions"
_JOIN = "Microsoft.Network/virtualNetworks/subnets/join/action"


class Access:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._roles: dict[str, list[str]] = json.loads((ROOT / "infra/roles.json").read_text())
        self.may_replace = False
        #: The keys in roles.json of the further rights to the node resource group that are granted.
        self.opted_in: list[str] = []
        #: In lower case.
        self.revoked: set[str] = set()

    def routes(self) -> list[Route]:
        action = "Microsoft.Authorization/permissions/read"
        pattern = f"(?P<scope>{GROUP}.*){_PERMISSIONS}"
        return [Route("GET", pattern, "permissions", action, self._permissions)]

    def check(self, principal: Principal, action: str, scope: str) -> None:
        who = f"The client '{CLIENT_ID}' with object id '{principal.object_id}'"
        what = f"action '{action}' over scope '{scope}'"
        if not self._allows(principal, action, scope):
            raise ArmError(
                403,
                "AuthorizationFailed",
                f"{who} does not have authorization to perform {what} or the scope is invalid. "
                "If access was recently granted, please refresh your credentials.",
            )
        for cluster in self._fleet.clusters.values():
            group = cluster.node_group_id
            if cluster.lockdown and _within(scope, group) and not action.endswith("/read"):
                raise ArmError(
                    403,
                    "DenyAssignmentAuthorizationFailed",
                    f"{who} has permission to perform {what}; however, the access is denied "
                    f"because of the deny assignment at scope '{group}'.",
                )

    def check_links(self, principal: Principal, body: Json) -> None:
        """ARM checks the subnet that a body names, even where it does not change."""
        subnet = (body.get("properties") or {}).get("vnetSubnetID")
        if subnet and not self._allows(principal, _JOIN, subnet):
            raise ArmError(
                403,
                "LinkedAuthorizationFailed",
                f"The client '{CLIENT_ID}' does not have permission to perform action '{_JOIN}' "
                f"on the linked scope(s) '{subnet}' or the linked scope(s) are invalid.",
            )

    def _allows(self, principal: Principal, action: str, scope: str) -> bool:
        return principal == OPERATOR or action.lower() in map(str.lower, self._granted(scope))

    def _granted(self, scope: str) -> list[str]:
        clusters = self._fleet.clusters.values()
        actions = []
        if any(_within(scope, cluster.layout.id) for cluster in clusters):
            actions += self._roles["cluster"] + (self._roles["replace"] if self.may_replace else [])
        if any(_within(scope, cluster.node_group_id) for cluster in clusters):
            for role in ("nodeResourceGroup", *self.opted_in):
                actions += self._roles[role]
        subnets = (subnet_id(pool) for cluster in clusters for pool in cluster.pools.values())
        if self.may_replace and any(_within(scope, subnet) for subnet in subnets):
            actions += self._roles["subnet"]
        return [action for action in actions if action.lower() not in self.revoked]

    def _permissions(self, call: Call) -> web.Response:
        """As in Azure, this knows nothing of deny assignments."""
        actions = ["*"] if call.principal == OPERATOR else self._granted(call.parts["scope"])
        role = {"actions": actions, "notActions": [], "dataActions": [], "notDataActions": []}
        return web.json_response({"value": [role]})


def _within(scope: str, parent: str) -> bool:
    return f"{scope}/".lower().startswith(f"{parent}/".lower())
