"""Azure's scheduled events, which are announced and then really happen to the VM."""

import uuid
from email.utils import format_datetime

from shared.model.kube_objects import NodeEvent
from tests.world.clock import span

BOTH = ("eventgrid", "condition")
_LASTS = {"Freeze": "10s", "Reboot": "1m", "Redeploy": "5m"}
_TYPE = "Microsoft.ResourceNotifications.MaintenanceResources.ScheduledEventEmitted"


class ScheduledEvent:
    """With `happens=False` it stays as announced until the test moves it on.

    `also` are further machines that it names. Each has a part of its own in `parts`, under the same
    id. Event Grid's notices are those of the first, and name them all.
    """

    def __init__(
        self,
        machine,
        event_type,
        notice,
        *,
        via=BOTH,
        source="Platform",
        happens=True,
        ids=True,
        also=(),
        part_of=None,
    ):
        self.machine, self.type, self.source = machine, event_type, source
        self._clock = machine.clock
        site = machine.world
        self.id = str(uuid.UUID(int=(site.number << 96) + site.kube.new_version()))
        self.names, self.parts = [machine, *also], []
        if part_of:
            self.id, self.names, self.parts = part_of.id, part_of.names, part_of.parts
        self.parts.append(self)
        self.via = (via,) if isinstance(via, str) else via
        #: Whether the condition gives the EventId, as only newer node images do.
        self.ids = ids
        self.happens = happens
        #: Set where a repair call of the app raised it.
        self.ours = False
        #: For an operation's event: lets that operation go on.
        self.on_release = None
        #: By status, what Event Grid was or would have been given.
        self.notices = {}
        self.announced = self._clock.now
        #: From when until when a condition has shown it.
        self.shown = []
        #: Whether its node had the means to show it, were the API server there.
        self.would_show = "condition" in self.via and machine.heard and bool(machine.node)
        machine.events.append(self)
        self.move(notice)
        self.first_date = self.date()
        for other in also:
            options = {"via": via, "source": source, "ids": ids, "happens": happens}
            ScheduledEvent(other, event_type, notice, part_of=self, **options)

    @property
    def pending(self):
        return self.status in ("Scheduled", "Started")

    @property
    def has_succeeded(self):
        return self.status == "Completed"

    def move(self, notice):
        self.not_before = (self._clock.now + span(notice)).replace(microsecond=0)
        self._become("Scheduled")
        if self.happens:
            self._clock.at(self.not_before, self._happen, self.not_before)

    def release(self):
        """As an approval does: it starts now, on every VM that it names."""
        for part in self.parts:
            if part.on_release:
                self._clock.soon(part.on_release)
            elif part.status == "Scheduled":
                self._clock.soon(part._happen, part.not_before)

    def start(self):
        self._become("Started")

    def complete(self):
        if self.pending:
            self._become("Completed")

    def cancel(self):
        if self.status == "Scheduled":
            self._become("Canceled")

    def send(self, status, **options):
        """Has Event Grid deliver one of its notices, perhaps again or late."""
        self.machine.world.grid.publish("on_scheduled_event", self.notices[status], **options)

    def note_shown(self, shown):
        was_shown = bool(self.shown) and self.shown[-1][1] is None
        if shown and not was_shown:
            self.shown.append([self._clock.now, None])
        elif was_shown and not shown:
            self.shown[-1][1] = self._clock.now

    def message(self):
        when = f": {self.date()}" if self.status == "Scheduled" else ""
        return (
            f"{self.type} {self.status}{when}. DurationInSeconds: -1. {self._description()} "
            "For more information, see https://aka.ms/aks/scheduledevents"
            + (f" EventId: {self.id}" if self.ids else ".")
        )

    def _description(self):
        done = {"Reboot": "restarted", "Redeploy": "redeployed"}.get(self.type)
        asked = f"Virtual machine is going to be {done} as requested by authorized user."
        return asked if done and self.source == "User" else ""

    def _happen(self, not_before):
        machine = self.machine
        if self.status != "Scheduled" or not_before != self.not_before:
            return
        self.start()
        if self.type == "Preempt" and machine.pool.deallocates:
            machine.stop()
        elif self.type in ("Preempt", "Terminate"):
            machine.remove()
        elif self.type != "Freeze" and machine.exists and machine.power == "running":
            step = "redeploy" if self.type == "Redeploy" else "restart"
            machine.reboot(step, _LASTS[self.type], by=self)
        self._clock.after(_LASTS.get(self.type, "10s"), self.complete)

    def _become(self, status):
        self.status = status
        when = f" for {self.not_before:%a %H:%M:%S}" if status == "Scheduled" else ""
        what = f"{self.source} {self.type} {self.id[-4:]} is {status}{when}, via {self.via}"
        self._clock.note(self.machine.name, what)
        self.notices[status] = self._notice()
        if "eventgrid" in self.via and self is self.parts[0]:
            self.send(status)
        self.machine.report()

    def date(self):
        return format_datetime(self.not_before, usegmt=True)

    def _notice(self):
        vm = self.machine.id
        owner = str(vm).rpartition("/virtualMachines/")[0] if vm.scale_set else str(vm)
        resource = {
            "id": f"{owner}/providers/microsoft.maintenance/scheduledevents/{self.id}",
            "type": "microsoft.maintenance/scheduledEvents",
            "properties": {
                "EventId": self.id,
                "EventSource": self.source,
                "EventStatus": self.status,
                "EventType": self.type,
                "NotBefore": self.date() if self.status == "Scheduled" else "",
                "Resources": [machine.id.label for machine in self.names],
                "ResourceType": "VirtualMachine",
            },
        }
        return _TYPE, self._clock.now, resource


def show_events(machine, node):
    """As the node problem detector does: on Linux only, and only the first by its date as text."""
    if machine.pool.system == "windows":
        return
    shown = [event for event in machine.events if event.pending and "condition" in event.via]
    firsts = []
    for event in shown if len(shown) > 1 else ():
        posted = NodeEvent(
            node=node.name,
            reason=f"{event.type}Scheduled",
            message=event.message(),
            time=machine.clock.now,
        )
        machine.world.kube.posted.append(("custom-plugin-monitor", posted))
    for name, events in (
        ("VMEventScheduled", shown),
        ("PreemptionScheduled", [event for event in shown if event.type == "Preempt"]),
    ):
        if first := min(events, key=ScheduledEvent.date, default=None):
            node.set_condition(name, "True", first.message())
            firsts.append(first)
        elif name in node.conditions or name == "VMEventScheduled":
            node.set_condition(name, "False")
    for event in machine.events:
        event.note_shown(event in firsts)
