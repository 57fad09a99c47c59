"""Answers for Microsoft.Maintenance, through which a scheduled event is approved."""

from aiohttp import web

from sandbox.arm.calls import GROUP, ArmError, Call, Route
from sandbox.cloud.maintenance import Maintenance
from sandbox.cloud.model import Machine
from sandbox.folder import Json

_OWNER = rf"{GROUP}/providers/microsoft\.compute/(?:virtualmachinescalesets|virtualmachines)/[^/]+"
_EVENT = r"providers/microsoft\.maintenance/scheduledevents/(?P<event>[^/]+)"
_ACTION = "Microsoft.Maintenance/scheduledevents/acknowledge/action"


class ScheduledEvents:
    """An event belongs to its VMs' scale set, or to its plain VM."""

    def __init__(self, maintenance: Maintenance) -> None:
        self._maintenance = maintenance

    def routes(self) -> list[Route]:
        """Returns the one call that there is."""
        pattern = f"(?P<id>{_OWNER})/{_EVENT}/acknowledge"
        return [Route("POST", pattern, "approve", _ACTION, self._acknowledge, self._nodes)]

    def _nodes(self, parts: dict[str, str], _: Json) -> list[str]:
        return [vm.name for vm in self._named(parts)] or [parts["id"]]

    def _named(self, parts: dict[str, str]) -> list[Machine]:
        named = self._maintenance.named_by(parts["event"])
        return named if any(vm.event_owner.lower() == parts["id"] for vm in named) else []

    def _acknowledge(self, call: Call) -> web.Response:
        if not self._named(call.parts):
            raise ArmError(404, "InvalidScheduledEventId", "Scheduled event not found.")
        self._maintenance.approve(call.parts["event"])
        return web.json_response({"value": "Successfully approved the scheduled event."})
