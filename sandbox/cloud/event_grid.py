"""Azure's system topics, which deliver to the app, and a custom topic, which it publishes to."""

import asyncio
import logging
from collections.abc import Sequence

import aiohttp
from aiohttp import web

from sandbox.cloud.identity import EVENT_GRID, Entra
from sandbox.cloud.model import Machine, ScheduledEvent, new_id, now
from sandbox.folder import Journal, Json
from sandbox.layout import LOCATION, SUBSCRIPTION
from sandbox.tasks import spawn

# Event Grid's retry schedule, with seconds for minutes.
_RETRY_SECONDS = (0.2, 0.5, 1, 5, 10, 30, 60, 180)


class SystemTopics:
    """At least once and in no particular order, like the real ones."""

    def __init__(self, session: aiohttp.ClientSession, events_url: str, health_url: str) -> None:
        self._session = session
        self._events_url = events_url
        self._health_url = health_url

    def scheduled_event(self, vm: Machine, event: ScheduledEvent, named: Sequence[Machine]) -> None:
        subject = f"{vm.event_owner}/providers/microsoft.maintenance/scheduledevents/{event.id}"
        resource = {
            "id": subject,
            "name": event.id,
            "type": "microsoft.maintenance/scheduledEvents",
            "location": LOCATION,
            "properties": {
                "DurationInSeconds": event.duration,
                "Description": event.description,
                "EventId": event.id,
                "EventSource": event.source,
                "EventStatus": event.status,
                "EventType": event.type,
                "NotBefore": event.not_before_text,
                "Resources": [each.vm_name for each in named],
                "ResourceType": "VirtualMachine",
            },
        }
        if vm.pool.layout.plain_vms:
            subject, resource["id"] = vm.id.lower(), subject.lower()
        data = {"resourceInfo": resource, "apiVersion": "2024-07-01"}
        self._send(self._events_url, "MaintenanceResources.ScheduledEventEmitted", subject, data)

    def availability(self, vm: Machine, *, available: bool) -> None:
        before, after = ("Unavailable", "Available") if available else ("Available", "Unavailable")
        states = {"previousAvailabilityState": before, "availabilityState": after}
        self._health(vm, "AvailabilityStatusChanged", "availabilityStatuses", states)

    def host_failure(self, vm: Machine) -> None:
        self.availability(vm, available=False)
        annotation = {
            "annotationName": "VirtualMachineHostCrashed",
            "reason": "Unexpected host failure",
            "summary": "The host failed. Azure is moving the VM to a healthy host.",
            "context": "Platform Initiated",
            "category": "Unplanned",
        }
        self._health(vm, "ResourceAnnotated", "resourceAnnotations", annotation)

    def stopped_by_user(self, vm: Machine) -> None:
        """Reports a VM that somebody has powered off, for which the platform is not to blame."""
        self.availability(vm, available=False)
        annotation = {
            "annotationName": "VirtualMachineStopInitiatedByControlPlane",
            "reason": "Stopping",
            "summary": "The VM is stopping as requested by an authorized user or process.",
            "context": "Customer Initiated",
            "category": "Not Applicable",
        }
        self._health(vm, "ResourceAnnotated", "resourceAnnotations", annotation)

    def _health(self, vm: Machine, event_type: str, kind: str, properties: Json) -> None:
        name = new_id()
        parent = "" if vm.pool.layout.plain_vms else "virtualMachineScaleSets/"
        target = {
            "targetResourceId": vm.id,
            "targetResourceType": f"Microsoft.Compute/{parent}virtualMachines",
            "occurredTime": _time(),
        }
        data = {
            "resourceInfo": {
                "id": f"{vm.id}/providers/Microsoft.ResourceHealth/{kind}/{name}",
                "name": name,
                "type": f"Microsoft.ResourceHealth/{kind}",
                "properties": target | properties,
            },
            "operationalInfo": {"resourceEventTime": _time()},
            "apiVersion": "2023-12-01",
        }
        late = vm.pace.health_report
        self._send(self._health_url, f"HealthResources.{event_type}", vm.id, data, late)

    def _send(self, url: str, event_type: str, subject: str, data: Json, late: float = 0) -> None:
        event = {
            "id": new_id(),
            "topic": f"/subscriptions/{SUBSCRIPTION}",
            "subject": subject,
            "data": data,
            "eventType": f"Microsoft.ResourceNotifications.{event_type}",
            "dataVersion": "1",
            "metadataVersion": "1",
            "eventTime": _time(),
        }
        spawn(self._deliver(url, event, late))

    async def _deliver(self, url: str, event: Json, late: float) -> None:
        for pause in (late, *_RETRY_SECONDS):
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(30), self._session.post(url, json=[event]) as response:
                    if response.ok or response.status in (400, 403, 413):
                        return
            except (aiohttp.ClientError, TimeoutError):
                continue
        logging.getLogger(__name__).warning("Gave up delivering %s", event["subject"])


class CustomTopic:
    def __init__(self, entra: Entra, journal: Journal) -> None:
        self._entra = entra
        self._journal = journal

    async def publish(self, request: web.Request) -> web.Response:
        if not self._entra.caller(request, EVENT_GRID):
            return _refusal(401, "Unauthorized", "The request has no valid token for Event Grid.")
        try:
            events = await request.json()
        except ValueError:
            events = None
        if request.content_type == "application/cloudevents+json":
            events = [events]
        elif request.content_type != "application/cloudevents-batch+json":
            return _refusal(400, "BadRequest", "This topic takes the CloudEvents 1.0 schema.")
        if not (isinstance(events, list) and all(map(_is_cloud_event, events))):
            return _refusal(400, "BadRequest", "An event needs id, source, type and specversion.")
        for event in events:
            self._journal.add(event=event)
        return web.Response()


def _is_cloud_event(event: object) -> bool:
    return (
        isinstance(event, dict)
        and event.get("specversion") == "1.0"
        and all(event.get(key) for key in ("id", "source", "type"))
    )


def _refusal(status: int, code: str, message: str) -> web.Response:
    return web.json_response({"error": {"code": code, "message": message}}, status=status)


def _time() -> str:
    return now().strftime("%Y-%m-%dT%H:%M:%S.%f0Z")  # Azure writes seven digits
