"""ARM's subscriptions, resource groups and deployment history, as the REST reference has them."""

import re
import uuid
from urllib.parse import unquote

from tests.shared.adapters.server import Answer, Server

_PATH = re.compile(
    r"/subscriptions(?:/([^/]+)/resourcegroups"
    r"(?:/([^/]+)/providers/microsoft\.resources/deployments/([^/]+))?)?"
)


def refusal(status, code):
    return Answer(status, {"error": {"code": code, "message": f"{code}."}})


class Arm(Server):
    """Lists only what the caller has a role in, in pages of one with an empty page first."""

    def __init__(self):
        super().__init__(self._answer)
        self.subscriptions, self.groups, self.records = {}, {}, {}
        #: An answer by the lower-case name of a subscription, or of a group.
        self.failing = {}

    def add_subscription(self, name):
        id_ = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
        self.subscriptions[id_] = {
            "id": f"/subscriptions/{id_}",
            "subscriptionId": id_,
            "tenantId": "31c75423-32d6-4322-88b7-c478bdde4858",
            "displayName": name,
            "state": "Enabled",
            "authorizationSource": "RoleBased",
        }
        return id_

    def add_group(self, subscription, name, tags=None):
        id_ = self.add_subscription(subscription)
        self.groups[id_, name.lower()] = {
            "id": f"/subscriptions/{id_}/resourceGroups/{name}",
            "name": name,
            "type": "Microsoft.Resources/resourceGroups",
            "location": "westeurope",
            "properties": {"provisioningState": "Succeeded"},
        } | ({"tags": tags} if tags else {})
        return id_

    def deploy(self, subscription, environment, settings, state="Succeeded"):
        """What `azd provision` leaves. tests/infra/test_finding.py holds the Bicep to this."""
        group = f"rg-nodemend-{environment}"
        id_ = self.add_group(subscription, group, {"azd-env-name": environment})
        site = f"/subscriptions/{id_}/resourceGroups/{group}/providers/Microsoft.Web/sites/nodemend"
        for name, parameters, outputs in (
            ("app", {"settings": {"type": "Object", "value": settings}}, {"id": site}),
            ("identity", {}, {"principalId": "the-principal"}),
        ):
            properties = {"provisioningState": state, "parameters": parameters}
            if state == "Succeeded":
                properties["outputs"] = {
                    key: {"type": "String", "value": value} for key, value in outputs.items()
                }
            self.records[id_, group.lower(), name] = {"name": name, "properties": properties}
        return id_

    def _answer(self, request):
        if not request.headers.get("authorization", "").startswith("Bearer "):
            return refusal(401, "AuthenticationFailed")
        if "api-version" not in request.query:
            return refusal(400, "MissingApiVersionParameter")
        if not (path := _PATH.fullmatch(unquote(request.path).lower())):
            return refusal(404, "InvalidResourceType")
        subscription, group, record = path.groups()
        if subscription is None:
            return self._page(request, list(self.subscriptions.values()))
        if subscription not in self.subscriptions:
            return refusal(404, "SubscriptionNotFound")
        name = group or self.subscriptions[subscription]["displayName"].lower()
        if name in self.failing:
            return self.failing[name]
        if group is None:
            own = [each for (owner, _), each in self.groups.items() if owner == subscription]
            return self._page(request, own)
        found = self.records.get((subscription, group, record))
        return Answer(body=found) if found else refusal(404, "DeploymentNotFound")

    def _page(self, request, items):
        at = int(request.query.get("$skiptoken", 0))
        page = {"value": items[at - 1 : at] if at else []}
        if at < len(items):
            query = f"api-version={request.query['api-version']}&%24skiptoken={at + 1}"
            page["nextLink"] = f"{self.url}{request.path}?{query}"
        return Answer(body=page)
