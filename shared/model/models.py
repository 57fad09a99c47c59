"""What nodemend knows about a cluster and its machines at one moment."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from shared.model.ids import MachineId
from shared.model.steps import Step, VmKind

MARK = "nodemend/cordon"
#: On a pod, both a label to list it by and an annotation.
RELEASED = "nodemend/released"
TEMPLATE_HASH = "pod-template-hash"
#: What a released pod tells Argo CD, which would otherwise prune a pod that has no owner.
ARGO_CD_OPTIONS = {
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
POOL_LABEL = "kubernetes.azure.com/agentpool"
KARPENTER_LABEL = "karpenter.sh/nodepool"
HOSTED_KEY = "kubernetes.azure.com/hostedvm"
SPOT_KEY = "kubernetes.azure.com/scalesetpriority"
REMEDIATOR_TAINT = "remediator.kubernetes.azure.com/unschedulable"

Time = Annotated[datetime, Meta(tz=True)]
Action = Literal["none", "wait", "hold", "repair", "drain"]


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Action
    #: A Hold if the action is `hold`, and otherwise a Finding.
    reason: str
    message: str
    steps: tuple[Step, ...] = ()
    look_again: datetime | None = None


class Condition(Struct, frozen=True, gc=False, rename="camel"):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_heartbeat_time: Time | None = None
    last_transition_time: Time | None = None


class Taint(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    key: str
    effect: str = ""
    value: str = ""
    time_added: str | None = None


OUT_OF_SERVICE = Taint("node.kubernetes.io/out-of-service", "NoExecute", "nodeshutdown")


class MarkedEvent(Struct, frozen=True, omit_defaults=True):
    """What a drain is for. While the table is down, this is its only record."""

    incident: str
    type: str
    deadline: Time
    announced: Time
    boot_id: str
    event_id: str | None = None
    #: The node condition that announced it. Its turning False may be the only word of the end.
    condition: str | None = None


class DeletedNode(NamedTuple):
    """A watch gives this for a Node that has been deleted."""

    name: str


#: What we may put on a node beside the cordon.
type Extra = Literal["taint", "label"]


class Mark(Struct, frozen=True, omit_defaults=True):
    """Our annotation on a node: which incidents need it cordoned, and what we added for that."""

    holders: tuple[str, ...]
    cordon: bool
    taint: bool
    events: tuple[MarkedEvent, ...] = ()
    #: Whether the label that keeps it out of load balancers is ours.
    label: bool = False
    #: What the last cordon had to do without, and the refusal that it met.
    left_out: tuple[Extra, ...] = ()
    refusal: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str
    uid: str = ""
    version: str = ""
    provider_id: str = ""
    machine: MachineId | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    unschedulable: bool = False
    mark: Mark | None = None
    windows: bool = False
    boot_id: str = ""
    created: datetime | None = None
    deleting: bool = False
    lease_renewed: datetime | None = None
    #: The disks that are attached to it, or in use on it.
    volumes: frozenset[str] = frozenset()
    #: False for a stand-in: a VM that has no Node.
    registered: bool = True
    #: Why its status could not be read. Nothing is then known of its health.
    problem: str | None = None

    def __post_init__(self) -> None:
        # Whatever its providerID says: a VM that ARM cannot find would count as proof that the
        # node's pods are off.
        if self.machine and self.vm_kind.left_alone:
            object.__setattr__(self, "machine", None)

    @property
    def vm_kind(self) -> VmKind:
        """As far as the Node tells, which is not its OS disk."""
        labels = self.labels
        if labels.get("type") == "virtual-kubelet" or self.has_taint("virtual-kubelet.io/provider"):
            return VmKind.VIRTUAL
        # Anybody may name a pool so, but then its VMs are in the node resource group.
        by_name = (
            self.pool == "hostedpool" and "/resourcegroups/mc_" not in self.provider_id.lower()
        )
        if by_name or HOSTED_KEY in labels or self.has_taint(HOSTED_KEY):
            return VmKind.HOSTED
        return VmKind.AUTO_PROVISIONED if KARPENTER_LABEL in labels else VmKind.of(self.machine)

    @property
    def ready(self) -> bool:
        return self.status("Ready") == "True"

    @property
    def pool(self) -> str:
        labels = self.labels
        pool = labels.get(POOL_LABEL) or labels.get("agentpool")
        return pool or labels.get(KARPENTER_LABEL, "")

    @property
    def spot(self) -> bool:
        tainted = any(taint.key == SPOT_KEY and taint.value == "spot" for taint in self.taints)
        return tainted or self.labels.get(SPOT_KEY) == "spot"

    def status(self, condition: str) -> str | None:
        found = self.conditions.get(condition)
        return found.status if found else None

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)

    def is_flagged(self, key: str) -> bool:
        """An opt-out counts as a label or an annotation, with any value but `false`."""
        values = (self.labels.get(key), self.annotations.get(key))
        return any(value is not None and value.lower() != "false" for value in values)


class Released(Struct, frozen=True):
    """Our annotation on a pod that its ReplicaSet has let go: all that it takes to undo that."""

    hash: str
    workload: str
    incident: str
    cluster: str
    at: Time


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    namespace: str
    name: str
    uid: str
    #: Such as "Deployment shop/web"; None for a pod that nothing will start again.
    workload: str | None = None
    #: Its own controller, such as "ReplicaSet shop/web-5d4f".
    owner: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    phase: str = "Running"
    grace: int = 30
    terminating: bool = False
    #: When the grace of a terminating pod ends.
    stops_by: datetime | None = None
    #: Whether its restartPolicy lets it end.
    runs_to_end: bool = False
    daemon: bool = False
    mirror: bool = False
    #: Whether an emptyDir of it holds data. One that is only scratch does not count.
    empty_dir: bool = False
    created: datetime | None = None
    tolerates_cordon: bool = False
    #: Whether it was made with its node named, and so never met the scheduler.
    pinned: bool = False
    #: Why the scheduler has found no node for it.
    unschedulable: str | None = None
    #: Whether the scheduler is making room for it, by preempting other pods.
    nominated: bool = False
    node: str = ""
    version: str = ""
    ready: bool = True
    ready_since: datetime | None = None
    #: Each container's id and restart count, which only its kubelet writes.
    containers: tuple[str, ...] = ()
    #: Its PersistentVolumeClaims, as NAMESPACE/NAME.
    claims: tuple[str, ...] = ()
    #: Of the priority class system-node-critical or system-cluster-critical.
    critical: bool = False
    #: The annotation by which it asks not to be disrupted.
    protected_by: str | None = None
    #: When that runs out, if it is for a length of time.
    protected_until: datetime | None = None
    #: It has `nodemend/surge: "false"`.
    never_twice: bool = False
    #: In seconds, how long its author lets it stay on an unreachable node. None: the default.
    chosen_toleration: float | None = None
    tolerates_out_of_service: bool = False
    #: Our mark. It stays on a pod that was given back, until its ReplicaSet has adopted it.
    released: Released | None = None
    #: Whether it is released and has not been given back.
    orphaned: bool = False
    #: Those of its annotations that tell Argo CD what to do with it.
    argo_cd: Mapping[str, str] = field(default_factory=dict)
    #: The kind of its workload, such as Deployment, or Pod if it has none.
    kind: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", sys.intern((self.workload or "Pod").partition(" ")[0]))

    @property
    def serving(self) -> bool:
        return self.ready and not self.terminating

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def stays(self) -> bool:
        return self.daemon or self.mirror or self.finished

    def is_protected(self, now: datetime) -> bool:
        """Says whether it asks not to be disrupted at this time."""
        return bool(self.protected_by) and not (
            self.protected_until and now >= self.protected_until
        )


@dataclass(frozen=True, slots=True)
class Eviction:
    """The API server's answer to one eviction."""

    #: denied: an admission webhook or policy said no, and `detail` has its words.
    outcome: Literal[
        "accepted", "gone", "budget", "several_budgets", "throttled", "denied", "error"
    ]
    detail: str = ""
    retry_after: float = 0
    #: When it was accepted.
    at: datetime | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeEvent:
    node: str
    reason: str
    message: str = ""
    time: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Vm:
    machine: MachineId
    vm_id: str
    computer_name: str = ""
    pool: str = ""
    zone: str = ""
    windows: bool = False
    #: In lower case: succeeded, failed, creating, updating, deleting.
    provisioning: str = "succeeded"
    #: When the last operation on the VM ended.
    changed: datetime | None = None
    #: In lower case: running, starting, stopping, stopped, deallocating, deallocated.
    power: str | None = "running"
    agent_ready: bool | None = True
    statuses: tuple[str, ...] = ()
    #: In lower case.
    size: str = ""
    #: Of its OS disk, which is otherwise ephemeral.
    managed_disk: bool = False

    @property
    def stopped(self) -> bool:
        return self.power in ("stopping", "stopped", "deallocating", "deallocated")

    @property
    def busy(self) -> bool:
        return self.provisioning not in ("succeeded", "failed") or self.power == "starting"


@dataclass(frozen=True, slots=True)
class Operation:
    state: Literal["running", "succeeded", "failed"]
    error: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Scale:
    """How many VMs of one size a pool is set to have, and how many it has."""

    wanted: int
    present: int
    autoscaled: bool = False

    def is_below(self, count: int) -> bool:
        """No source says which of the two AKS lowers when it deletes a machine."""
        return min(self.wanted, self.present) < count


@dataclass(frozen=True, slots=True, kw_only=True)
class Pool:
    count: int = 0
    #: ARM's provisioningState, in lower case.
    state: str = "succeeded"
    stopped: bool = False
    autoscaled: bool = False
    subnet: str = ""
    pod_subnet: str = ""
    vm_kind: VmKind = VmKind.SCALE_SET
    windows: bool = False
    system: bool = False
    #: A VirtualMachines pool's scale profiles, by VM size in lower case.
    sizes: Mapping[str, Scale] | None = None
    #: Why its last operation failed, if AKS says.
    error: str = ""

    def scale(self, vm_size: str) -> Scale | None:
        """None if no profile would bring back a VM of that size."""
        if self.sizes is None:
            return Scale(wanted=self.count, present=self.count, autoscaled=self.autoscaled)
        return self.sizes.get(vm_size)

    @property
    def failed(self) -> bool:
        """It may hold a stopped upgrade, which any write to it resumes."""
        return self.state in ("failed", "canceled")

    @property
    def busy(self) -> bool:
        return self.state not in ("succeeded", "failed", "canceled")


@dataclass(frozen=True, slots=True, kw_only=True)
class Cluster:
    subscription: str
    node_group: str
    state: str = "succeeded"
    stopped: bool = False
    locked: bool = False
    entra: bool = True
    pools: Mapping[str, Pool] = field(default_factory=dict)
    auto_provisioning: bool = False
    #: AKS throttled the read, and this is its answer of a few seconds before.
    stale: bool = False

    def owns(self, machine: MachineId) -> bool:
        own = (self.subscription.lower(), self.node_group.lower())
        return (machine.subscription, machine.group) == own
