"""A VM and the kubelet on it: what is really so, whatever the app believes."""

from dataclasses import dataclass

from shared.model.arm_objects import Vm
from shared.model.kube_objects import IMAGE_LABEL, POOL_LABEL, SPOT_KEY, ZONE_LABEL, Taint
from tests.world.clock import START, span
from tests.world.drainers import Autoscaler, Karpenter, Kubectl, Kured
from tests.world.host_failures import HostFailure
from tests.world.scheduled import ScheduledEvent, show_events

#: Each cures whatever the ones before it cure.
CURES = ("restart", "reimage", "redeploy", "nothing")
#: not_ready: the kubelet says so. hung: the whole VM is stuck. cut_off: it runs, unheard.
#: silent: no heartbeat, yet Ready stays True. Any other kind is the name of a node condition.
KINDS = ("not_ready", "hung", "cut_off", "silent", "never_joined", "flapping")
_MUTE = ("hung", "cut_off", "silent", "never_joined")
#: Until the node controller sets Ready to Unknown.
GRACE = span("50s")
LONG_AGO = START - span("30d")


@dataclass(eq=False)
class Ailment:
    kind: str
    fixed_by: str
    #: For flapping: whether it is out just now.
    down: bool = False


class Machine:
    def __init__(self, world, pool, machine_id, name, zone):
        self.world, self.clock, self._kube = world, world.clock, world.kube
        self.pool, self.id, self.name, self.zone = pool, machine_id, name, zone
        self.vm_id, self.boot_id = self._kube.new_uid() + world.suffix, self._kube.new_uid()
        self.exists, self.up = True, True
        self.power, self.provisioning, self.changed = "running", "succeeded", LONG_AGO
        self.image = "AKSUbuntu-2204gen2containerd-202611.02.0"
        self.ailment = self.host_failure = None
        #: While it is off by the app's doing, that call.
        self.powered_off_by = None
        #: Whether Resource Health has ever said that it is unavailable.
        self.reported_unavailable = False
        #: Every kind of fault that it has had.
        self.kinds = set()
        #: The calls for it that reached ARM from the app, and the operation that runs on it.
        self.calls, self.operation = [], None
        #: By step, what becomes of its next operations: "hang", "no_reboot" or an error code. A
        #: power-off or a start that "fails_late" has its effect, and then reports an error.
        self.fates = {}
        self.takes = {"restart": "1m", "reimage": "3m", "redeploy": "5m", "boot": "30s"}
        self.takes |= {"power-off": "30s", "start": "30s"}
        self.events = []
        #: The other machines that the event of its next restart or redeploy names too.
        self.shares_next_event_with = ()
        self.serial_log = ""
        #: Every Node that it has registered, oldest first.
        self.nodes = []
        #: Whether its kubelet has its connection to the API server.
        self.connected = not world.api_outage
        #: The start and the end of each time in which it was really well. The last may go on.
        self.well_times = []
        #: How often it has really gone to down from well, or from ailing but Ready.
        self.lapses = 0
        #: How often its disk has been wiped.
        self.wipes = 0
        #: The operations and events that have rebooted it since its kubelet last reported. None
        #: stands for a start after it was stopped.
        self.unheard_reboots = []
        #: Is called once, when it has next booted.
        self.after_next_boot = None
        self._downs, self._has_to_register = 0, False

    def __repr__(self):
        return self.name

    @property
    def node(self):
        node = self._kube.objects.get(self.name)
        return node if self.nodes and node is self.nodes[-1] else None

    @property
    def steps(self):
        return [call.step for call in self.calls]

    @property
    def kind(self):
        return self.ailment.kind if self.ailment else None

    @property
    def heard(self):
        return self.exists and self.up and self.kind not in _MUTE

    @property
    def is_stuck(self):
        """Says whether nothing in the VM can act, not even to approve an event."""
        return self.kind == "hung" or bool(self.host_failure)

    @property
    def well_since(self):
        """None unless it runs, has no fault, and has a Node or is about to register one."""
        began, ended = self.well_times[-1] if self.well_times else (None, None)
        return None if ended else began

    def has_awaited_our_step(self, since):
        """Says whether ARM has been at work on a step of the app's at any moment since then."""
        return any(c.state == "running" or (c.ended and c.ended > since) for c in self.calls)

    def has_disk(self, wipes):
        """Says whether it still has the disk that it had after so many wipes."""
        return self.exists and self.wipes == wipes

    def unwell_since(self, at_least):
        """The end of the last time in which it was well for so long."""
        ends = (end for began, end in self.well_times if end and end - began >= at_least)
        return max(ends, default=LONG_AGO)

    def fail(self, kind="not_ready", *, fixed_by="restart"):
        self.clock.note(self.name, f"fails: {kind}, fixed by {fixed_by}")
        self.lapses += self._ails_but_is_ready and kind in KINDS and kind != "flapping"
        self.ailment = Ailment(kind, fixed_by)
        self.kinds.add(kind)
        self.report()

    def flap(self, *, down="1m", up="4m", fixed_by="restart"):
        self.fail("flapping", fixed_by=fixed_by)

        def turn(ailment):
            if self.ailment is ailment and self.exists:
                ailment.down = not ailment.down
                self.lapses += ailment.down
                self.report()
                self.clock.after(down if ailment.down else up, turn, ailment)

        turn(self.ailment)

    def lose_host(self, **options):
        """Takes `reported_after` and `heals_after`."""
        return self.host_failure or HostFailure(self, **options)

    def mend(self):
        """The fault goes away without a reboot."""
        self.clock.note(self.name, "is well again")
        self.ailment = None
        if self.heard and not self.node:
            self.register()
        self.report()

    def add_pod(self, name="web", **options):
        """Takes `budgets`, `stops_in` and the fields of a Pod."""
        return self._kube.workloads.add(self.name, name, **options)

    def schedule(self, event_type, notice="10m", **options):
        return ScheduledEvent(self, event_type, notice, **options)

    def kubectl_cordon(self):
        self.node.cordon("kubectl")

    def kubectl_drain(self, **options):
        return Kubectl(self, **options).start()

    def kured(self, **options):
        return Kured(self, **options).start()

    def scale_down(self, **options):
        return Autoscaler(self, **options).start()

    def karpenter_disrupt(self, **options):
        return Karpenter(self, **options).start()

    def stop(self, power="deallocated", *, by=None):
        self.clock.note(self.name, f"is {power}")
        self.power, self.powered_off_by = power, by
        self.go_down()
        self.world.cloud_provider.notice_stop()

    def start(self, lasts="30s"):
        self.power, self.powered_off_by = "running", None
        self.reboot("restart", lasts)

    def remove(self, *, node_lingers="1m"):
        if not self.exists:
            return
        self.clock.note(self.name, "its VM is deleted")
        self.exists = False
        self.go_down()
        self.pool.count -= 1
        if self.operation:
            self.operation.end("OperationPreempted")
        self.clock.after(node_lingers, self.world.with_api_server, self._drop_node)

    def reboot(self, step, lasts, *, by=None):
        """Takes the VM down now and starts it after that long."""
        self.unheard_reboots.append(by)
        self.wipes += step != "restart"
        self.go_down()
        self.clock.after(span(lasts) + span(self.takes["boot"]), self._boot, step, self._downs)

    @property
    def _ails_but_is_ready(self):
        return self.up and self.kind not in (None, *KINDS)

    def go_down(self):
        self.lapses += self._ails_but_is_ready
        self.up = False
        self._downs += 1
        self.report()

    def register(self, *, long_ago=False):
        """A new Node gets its providerID a moment later, from the cloud node manager."""
        self._has_to_register = not self.connected
        if self._has_to_register:
            self._note_health()
            return
        self._drop_node()
        labels = {POOL_LABEL: self.pool.name, "kubernetes.io/os": self.pool.system}
        labels |= {ZONE_LABEL: f"westeurope-{self.zone}", IMAGE_LABEL: self.image}
        node = self._kube.register(self.name, labels, "", LONG_AGO if long_ago else None)
        self.nodes.append(node)
        for earlier in (m for m in self.pool if m.name == self.name and m is not self):
            for event in earlier.events:  # its Node has given way to this one
                event.note_shown(False)
        if self.pool.spot:
            node.labels[SPOT_KEY] = "spot"
            node.taints.append(Taint(SPOT_KEY, "NoSchedule", "spot"))
        provider_id = f"azure://{self.id}"
        if long_ago:
            node.set_condition("Ready", "True", since=LONG_AGO)
            node.edit(provider_id=provider_id)
            self.well_times.append([LONG_AGO, None])
        else:
            self.clock.note(self.name, "registers a new Node")
            self.clock.after("5s", self.world.with_api_server, self._name_vm, node, provider_id)
        self.report()

    def disconnect(self):
        self.connected = False
        if node := self.node:
            node.lease_stopped = node.lease_stopped or self.clock.now

    def reconnect(self, late):
        """The API server is back. The kubelet finds that out when its back-off has run out."""

        def connect(back):
            if back == self.world.api_back and not self.world.api_outage:
                self.connected = True
                if self._has_to_register and self.heard:
                    self.register()
                self.report()

        self.clock.after(late, connect, self.world.api_back)
        if node := self.node:
            self.clock.after(GRACE, self._miss_heartbeats, node)

    def report(self):
        """Brings its Node up to date, as far as anybody is there to do it."""
        self._note_health()
        if not (node := self.node):
            for event in self.events:
                event.note_shown(False)
            return
        if not (self.heard and self.connected):
            node.lease_stopped = node.lease_stopped or self.clock.now
            self.clock.after(GRACE, self._miss_heartbeats, node)
            return
        self.unheard_reboots.clear()
        if node.lease_stopped:
            self._kube.workloads.clear(self.name, terminating_only=True)
        node.edit(lease_stopped=None, boot_id=self.boot_id)
        out = self.kind == "not_ready" or (self.kind == "flapping" and self.ailment.down)
        node.set_condition("Ready", str(not out))
        for name in sorted({*node.conditions, self.kind or "Ready"} - {*KINDS, "Ready"}):
            if not name.endswith("Scheduled"):
                node.set_condition(name, str(name == self.kind))
        show_events(self, node)

    def view(self):
        """As ARM shows it."""
        return Vm(
            machine=self.id,
            vm_id=self.vm_id,
            computer_name=self.name,
            pool=self.pool.name,
            zone=self.zone,
            windows=self.pool.system == "windows",
            provisioning=self.provisioning,
            changed=self.changed,
            power=self.power,
            agent_ready=self.up and self.kind != "hung",
            statuses=(f"ProvisioningState/{self.provisioning}", f"PowerState/{self.power}"),
        )

    def _name_vm(self, node, provider_id):
        node.edit(provider_id=provider_id)
        if any(event.pending for event in self.events):
            self._kube.on_news()

    def _note_health(self):
        well = self.heard and not self.ailment and (self.node or self._has_to_register)
        if well and not self.well_since:
            self.well_times.append([self.clock.now, None])
        elif self.well_since and not well:
            self.well_times[-1][1] = self.clock.now
            self.lapses += 1

    def _boot(self, step, downs):
        if downs != self._downs or (self.host_failure and step != "redeploy"):
            return
        if self.host_failure:
            self.host_failure.end()
        self.clock.note(self.name, f"boots after a {step}")
        self.up, self.boot_id = True, self._kube.new_uid()
        if self.ailment and CURES.index(step) >= CURES.index(self.ailment.fixed_by):
            self.ailment = None
        if self.heard and (not self.node or (step == "reimage" and self.pool.registers_anew)):
            self.register()
        self.report()
        if action := self.after_next_boot:
            self.after_next_boot = None
            action()

    def _drop_node(self):
        if node := self.node:
            node.delete()
            self._kube.workloads.clear(self.name)
            for event in self.events:
                event.note_shown(False)

    def _miss_heartbeats(self, node):
        if self.world.api_outage or not node.lease_stopped:
            return
        overdue = self.clock.now - max(node.lease_stopped, self.world.api_back) >= GRACE
        if overdue and not (self.kind == "silent" and self.exists):
            node.set_condition("Ready", "Unknown")
