"""Event Grid: at least once, in no promised order, and again later if the function fails."""

import azure.functions as func

from tests.world.host import Failed

_RETRIES = ("10s", "30s", "1m", "5m", "10m", "30m", "1h")
#: A delivery with no answer by then has failed, though the function goes on.
_TIMEOUT = "30s"
_HEALTH = "Microsoft.ResourceNotifications.HealthResources"


class EventGrid:
    def __init__(self, clock, host):
        self._clock, self._host = clock, host
        #: Gives the delay of each copy of an event.
        self.delays = lambda: [0]
        self.cloud_events = False
        self.undelivered = 0
        self.failed = 0
        #: The time and the properties of each delivery, whatever came of it.
        self.delivered = []

    def publish(self, function, notice, *, delay=None):
        for wait in self.delays() if delay is None else [delay]:
            self.undelivered += 1
            self._clock.after(wait, self._deliver, function, notice, _RETRIES)

    def report_health(self, machine, state, *, context=None):
        """Resource Health's word on a VM, and with a `context` the annotation that explains it."""
        about = {"targetResourceId": str(machine.id), "occurredTime": self._clock.now.isoformat()}
        reports = {"AvailabilityStatusChanged": {"availabilityState": state}}
        if context:
            reports["ResourceAnnotated"] = {"annotationName": "Rebooted", "context": context}
        machine.reported_unavailable |= state == "Unavailable"
        self._clock.note(machine.name, f"Resource Health says {state}")
        for name, properties in reports.items():
            resource = {"id": str(machine.id), "properties": about | properties}
            self.publish("on_health_event", (f"{_HEALTH}.{name}", self._clock.now, resource))

    def _wrap(self, event_type, time, resource):
        common = {"id": "1", "subject": resource["id"], "data": {"resourceInfo": resource}}
        if self.cloud_events:
            return func.CloudEvent(
                **common, source="", type=event_type, time=time, specversion="1.0"
            )
        return func.EventGridEvent(
            **common, topic="", event_type=event_type, event_time=time, data_version="1"
        )

    def _deliver(self, function, notice, retries):
        self.delivered.append((self._clock.now, notice[2]["properties"]))
        settled = []

        def settle(*, failed):
            if settled:
                return
            settled.append(True)
            self.failed += failed
            if failed and retries:
                self._clock.after(retries[0], self._deliver, function, notice, retries[1:])
            else:
                self.undelivered -= 1

        self._clock.after(_TIMEOUT, lambda: settle(failed=True))
        try:
            self._host.invoke(function, self._wrap(*notice))
        except Failed:
            settle(failed=True)
        settle(failed=False)
