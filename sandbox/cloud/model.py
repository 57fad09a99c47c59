"""The state of the simulated clusters, pools and VMs."""

import asyncio
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

from sandbox.kube.control_plane import ControlPlane
from sandbox.layout import (
    LOCATION,
    SUBSCRIPTION,
    Cluster,
    EventType,
    FaultKind,
    FixedBy,
    Pool,
    UpgradeSettings,
)
from sandbox.pace import Pace

UPGRADE_FAILED = "UpgradeFailed"
_STOPPED = ("Failed", "Canceled")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_HOSTED_GROUP = "/subscriptions/99999999-8888-7777-6666-555555555555/resourceGroups/hobo-sandbox-rg"
_WITH_HEARTBEATS = (None, "not-ready", "flapping")


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return str(uuid.uuid4())


@dataclass(eq=False)
class ManagedCluster:
    layout: Cluster
    plane: ControlPlane
    api_url: str
    #: The app's way to the API server.
    relayed_api_url: str
    node_group: str
    pools: dict[str, "AgentPool"] = field(default_factory=dict)
    power: str = "Running"
    provisioning: str = "Succeeded"
    entra: bool = True
    lockdown: bool = False
    #: False from the start of a control plane outage until the kubelets are back.
    kubelets_connected: bool = True

    def __post_init__(self) -> None:
        self.lockdown = self.lockdown or self.layout.automatic

    @property
    def agent_pools(self) -> dict[str, "AgentPool"]:
        """Those that AKS's API knows."""
        return {name: pool for name, pool in self.pools.items() if pool.layout.owner == "aks"}

    @property
    def node_group_id(self) -> str:
        return f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{self.node_group}"


def node_group_of(layout: Cluster) -> str:
    return f"MC_{layout.group}_{layout.name}_{LOCATION}"


@dataclass(eq=False)
class Upgrade:
    """An Upgrade holds what is left to do of one that is running or has stopped."""

    old: list["Machine"]
    surge: list["Machine"] = field(default_factory=list)


@dataclass(eq=False)
class AgentPool:
    cluster: ManagedCluster
    layout: Pool
    autoscaling: bool
    machines: dict[str, "Machine"] = field(default_factory=dict)
    next_instance: int = 0
    power: str = "Running"
    provisioning: str = "Succeeded"
    etag: str = field(default_factory=new_id)
    #: The code with which its last operation failed, and what AKS said of it.
    error: str | None = None
    error_message: str | None = None
    upgrade_settings: UpgradeSettings = field(default_factory=UpgradeSettings)
    upgrade: Upgrade | None = None
    #: How many upgrades of its node image have begun.
    image_upgrades: int = 0

    @property
    def pace(self) -> Pace:
        """Returns its own pace, or else its cluster's."""
        return self.layout.pace or self.cluster.layout.pace

    @property
    def node_image(self) -> str:
        """Returns the version of the image that a new or reimaged VM gets."""
        is_linux = self.layout.os == "Linux"
        family = "AKSUbuntu-2404gen2containerd" if is_linux else "AKSWindows-2022-containerd"
        return f"{family}-202601.13.{self.image_upgrades}"

    @property
    def has_stopped_upgrade(self) -> bool:
        """Says whether a write would resume an upgrade. A pool that is set to Failed has one."""
        return self.provisioning in _STOPPED and self.error in (None, UPGRADE_FAILED)

    @property
    def why_busy(self) -> str | None:
        """Says why AKS would not begin an operation on the pool now."""
        for state in (self, self.cluster):
            if state.provisioning not in ("Succeeded", *_STOPPED) or state.power != "Running":
                return f"Operation is not allowed while {state.power}, {state.provisioning}."
        return None

    def end_operation(self, error: str | None, message: str | None = None) -> None:
        """Leaves the pool Succeeded, or Failed with that error."""
        self.provisioning, self.etag = "Failed" if error else "Succeeded", new_id()
        self.error, self.error_message = error, message

    def of_size(self, vm_size: str) -> list["Machine"]:
        return [vm for vm in self.machines.values() if vm.size == vm_size]

    @property
    def scale_set_id(self) -> str:
        compute = f"{self.cluster.node_group_id}/providers/Microsoft.Compute"
        return f"{compute}/virtualMachineScaleSets/{self.layout.prefix}"


@dataclass(eq=False)
class Fault:
    #: None for a node that stays Ready and only shows `condition`.
    kind: FaultKind | None
    fixed_by: FixedBy
    condition: str | None = None
    since: datetime = field(default_factory=now)
    #: Whether a flapping node is down at the moment.
    dipped: bool = False


@dataclass(eq=False)
class Operation:
    """A long-running ARM operation."""

    node: str | None
    id: str = field(default_factory=new_id)
    status: str = "InProgress"
    error: str | None = None
    started: datetime = field(default_factory=now)
    ended: datetime | None = None
    done: asyncio.Event = field(default_factory=asyncio.Event)

    def end(self, error: str | None = None) -> None:
        failed = "Canceled" if error == "OperationPreempted" else "Failed"
        self.status, self.error, self.ended = failed if error else "Succeeded", error, now()
        self.done.set()


@dataclass(eq=False)
class ScheduledEvent:
    type: EventType
    not_before: datetime
    description: str
    by_event_grid: bool
    by_condition: bool
    source: str = "Platform"
    status: str = "Scheduled"
    id: str = field(default_factory=new_id)
    #: Set by a cancellation, or when the VM goes first.
    withdrawn: asyncio.Event = field(default_factory=asyncio.Event)
    #: This is set when somebody lets it start before its time.
    approved: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def duration(self) -> int:
        return 1 if self.type == "Freeze" else -1

    @property
    def not_before_text(self) -> str:
        return format_datetime(self.not_before, usegmt=True) if self.status == "Scheduled" else ""


class Machine:
    def __init__(self, pool: AgentPool, instance: int | str, number: int) -> None:
        layout = pool.layout
        self.pool = pool
        if layout.plain_vms:
            #: The Node's name, which is the computer name in lower case.
            self.name = instance if isinstance(instance, str) else f"{layout.prefix}{instance}"
            self.instance = self.vm_name = self.name
            self.computer_name = self.name
            group = _HOSTED_GROUP if layout.owner == "microsoft" else pool.cluster.node_group_id
            parent = f"{group}/providers/Microsoft.Compute"
        else:
            digits = (_DIGITS[int(instance) // 36**place % 36] for place in reversed(range(6)))
            self.name = layout.prefix + "".join(digits)
            self.instance, self.vm_name = str(instance), f"{layout.prefix}_{instance}"
            self.computer_name = layout.prefix + self.name[-6:].upper()
            parent = pool.scale_set_id
        self.id = f"{parent}/virtualMachines/{self.instance}"
        self.address = f"10.224.{number // 250}.{number % 250 + 4}"
        self.zone = layout.zones[len(pool.machines) % len(layout.zones)] if layout.zones else None
        sizes = layout.vm_sizes if layout.plain_vms else layout.vm_sizes[:1]
        self.size = sizes[len(pool.machines) % len(sizes)]
        self.shape = layout.shapes.get(self.name) or next(iter(layout.shapes.values()), None)
        if self.shape:
            self.zone, self.size = self.shape.zone, self.shape.size
        self.vm_id = new_id()
        self.boot_id = new_id()
        self.created = self.provisioned = now() - timedelta(days=3)
        self.provisioning = "Succeeded"
        self.provisioning_error: str | None = None
        self.power = "running"
        #: ARM shows this in place of `power` during a power-off or a start.
        self.changing_power: str | None = None
        #: Whether the cloud provider has ever seen it stopped.
        self.was_stopped = False
        self.booted = True
        #: False on a node that an upgrade has just made, until its network plugin has started.
        self.has_network = True
        #: What the Node says, which lags behind `ready` when the kubelet is cut off.
        self.shown_ready = True
        self.fault: Fault | None = None
        self.events: list[ScheduledEvent] = []
        self.operation: Operation | None = None
        self.rebooting = asyncio.Lock()
        self.removed = asyncio.Event()

    @property
    def provider_id(self) -> str:
        if self.pool.layout.owner == "aci":
            return ""
        group = self.pool.cluster.node_group
        return "azure://" + self.id.replace(group, group.lower())

    @property
    def pace(self) -> Pace:
        """Returns the pace of its pool."""
        return self.pool.pace

    @property
    def event_owner(self) -> str:
        """Returns the ARM id of the resource that its scheduled events belong to."""
        return self.id if self.pool.layout.plain_vms else self.pool.scale_set_id

    @property
    def linux(self) -> bool:
        return self.pool.layout.os == "Linux"

    @property
    def fault_kind(self) -> FaultKind | None:
        return self.fault.kind if self.fault else None

    @property
    def kubelet_is_up(self) -> bool:
        """Whether the kubelet would reach an API server that was there."""
        up = self.booted and self.power == "running" and not self.removed.is_set()
        return up and self.fault_kind in _WITH_HEARTBEATS

    @property
    def reachable(self) -> bool:
        """Whether the kubelet and the node problem detector reach the API server."""
        return self.kubelet_is_up and self.pool.cluster.kubelets_connected

    @property
    def ready(self) -> bool:
        down = self.fault and (self.fault.kind == "not-ready" or self.fault.dipped)
        return self.reachable and self.has_network and not down

    def begin_operation(self) -> Operation:
        """Has ARM show it as Updating, until the fleet ends the operation."""
        self.operation = Operation(self.name)
        self.set_provisioning("Updating")
        return self.operation

    def set_provisioning(self, state: str, error: str | None = None) -> None:
        self.provisioning, self.provisioning_error, self.provisioned = state, error, now()
