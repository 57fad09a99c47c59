"""ARM's front door: routes each call, checks it, injects faults and records it."""

import asyncio
import json
from http import HTTPStatus

from aiohttp import web

from sandbox.arm.access import Access
from sandbox.arm.calls import ArmError, Call, Route
from sandbox.arm.throttle import Throttle
from sandbox.cloud.identity import ARM, Entra, Principal
from sandbox.cloud.model import new_id
from sandbox.folder import Folder, Json
from sandbox.layout import ArmFault

_CHANGES_A_VM = ("restart", "reimage", "redeploy", "power-off", "start", "approve", "replace")
_CODES = {403: "AuthorizationFailed", 409: "OperationNotAllowed"}


class Gateway:
    def __init__(
        self, routes: list[Route], entra: Entra, access: Access, throttle: Throttle, folder: Folder
    ) -> None:
        self._routes = routes
        self._entra = entra
        self._access = access
        self._folder = folder
        self._throttle = throttle
        self.faults: list[ArmFault] = []

    async def handle(self, request: web.Request) -> web.Response:
        principal = self._entra.caller(request, ARM)
        for route in self._routes:
            if match := route.match(request):
                break
        else:
            self._record(request, principal, None, [], 404)
            message = f"The sandbox does not simulate {request.method} {request.path}."
            return ArmError(404, "InvalidResourceType", message).response()
        parts, body = match.groupdict(), _json(await request.read())
        nodes, fault = route.nodes(parts, body), ArmFault(route.operation)
        try:
            caller = self._admit(request, principal, route)
            self._access.check_links(caller, body)
            resource = parts.get("id", request.path) + parts.get("pool", "")
            headers = self._throttle.take(route.operation, resource)
            fault = self._take_fault(route, nodes) or fault
            response = _answer(route, Call(request, parts, body, caller, fault))
            response.headers.update(headers)
        except ArmError as error:
            response = error.response()
        response.headers["x-ms-request-id"] = new_id()
        self._record(request, principal, route, nodes, None if fault.drop else response.status)
        await asyncio.sleep(fault.delay)
        if fault.drop and request.transport:
            request.transport.abort()
        return response

    def _admit(self, request: web.Request, principal: Principal | None, route: Route) -> Principal:
        if principal is None:
            message = "The access token is missing, expired or meant for another audience."
            raise ArmError(401, "InvalidAuthenticationToken", message)
        if "api-version" not in request.query:
            raise ArmError(400, "MissingApiVersionParameter", "The api-version is required.")
        if route.action:
            self._access.check(principal, route.action, request.path)
        return principal

    def _take_fault(self, route: Route, nodes: list[str]) -> ArmFault | None:
        for fault in self.faults:
            if fault.times and fault.operation == route.operation and fault.node in (None, *nodes):
                fault.times -= 1
                return fault
        return None

    def _record(
        self,
        request: web.Request,
        principal: Principal | None,
        route: Route | None,
        nodes: list[str],
        status: int | None,
    ) -> None:
        operation = route.operation if route else None
        outcome = {"status": status, "request_id": request.headers.get("x-ms-client-request-id")}
        self._folder.arm_requests.add(
            method=request.method,
            path=request.path,
            caller=principal.name if principal else None,
            node=nodes[0] if nodes else None,
            operation=operation,
            **outcome,
        )
        if operation in _CHANGES_A_VM:
            for node in nodes:
                self._folder.calls.add(kind="arm", node=node, operation=operation, **outcome)


def _answer(route: Route, call: Call) -> web.Response:
    fault = call.fault
    if not (fault.status or fault.drop):
        return route.answer(call)
    if fault.accept:
        route.answer(call)
    status = HTTPStatus(fault.status or 500)
    code = fault.code or _CODES.get(status) or status.phrase.replace(" ", "")
    wait = fault.retry_after or (1 if status == 429 else None)
    headers = {"Retry_After": str(wait)} if wait else {}
    raise ArmError(status.value, code, "The sandbox was told to fail this call.", **headers)


def _json(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
