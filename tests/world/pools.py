"""An agent pool and the machines in it."""

from collections import Counter
from itertools import count

from shared.model.arm_objects import DRAIN_TIMEOUT, Pool, Scale
from shared.model.ids import ClusterId, MachineId
from shared.model.kube_objects import HOSTED_KEY, KARPENTER_LABEL, POOL_LABEL, Taint
from shared.model.steps import VmKind
from tests.world.machines import Machine
from tests.world.upgrades import Upgrader

SUBSCRIPTION = "00000000-1111-2222-3333-444444444444"
NODE_GROUP = "MC_rg-shop_aks-shop_westeurope"
CLUSTER = ClusterId.parse(
    f"/subscriptions/{SUBSCRIPTION}/resourceGroups/rg-shop"
    "/providers/Microsoft.ContainerService/managedClusters/aks-shop"
)
_HOSTED_GROUP = "99999999-8888-7777-6666-555555555555", "hobo-world-rg"
_SUBNETS = (
    f"/subscriptions/{SUBSCRIPTION}/resourceGroups/rg-shop"
    "/providers/Microsoft.Network/virtualNetworks/shop/subnets"
)


class AgentPool:
    """It is also the list of every machine that it has had."""

    def __init__(
        self,
        world,
        name,
        *,
        system="linux",
        spot=False,
        scale_set=True,
        owner="aks",
        managed_disk=False,
        vm_sizes=("standard_d8ds_v5",),
        base_36=False,
    ):
        """Besides "aks", `owner` is "karpenter", "microsoft" for hosted nodes or "aci"."""
        self._world, self.name = world, name
        self.system, self.spot, self.scale_set = system, spot, scale_set and owner == "aks"
        self.owner, self.managed_disk, self._base_36 = owner, managed_disk, base_36
        #: Plain VMs take these in turn.
        self.vm_sizes, self.size_of = vm_sizes, {}
        #: By size, the VMs that a scale-up is still making.
        self.coming = Counter()
        #: Whether a VirtualMachines pool's profile keeps counting the VMs that AKS has deleted.
        self.keeps_profile, self.deleted = False, Counter()
        self.mode, self.error = "User", ""
        self.count, self.state, self.stopped, self.autoscaled = 0, "succeeded", False, False
        self.subnet = name
        #: Whether an evicted spot VM is stopped instead of deleted.
        self.deallocates = False
        #: Whether a reimaged machine comes back as a new Node.
        self.registers_anew = True
        self.has_quota = True
        #: An upgrade sets these.
        self.drains_at_once, self.drain_timeout = 1, DRAIN_TIMEOUT
        self._machines = []

    def __getitem__(self, index):
        return self._machines[index]

    def __len__(self):
        return len(self._machines)

    def add(self, *, joins=True, long_ago=False, size=None):
        """The new VM takes the lowest free instance id, which a deleted one may have had."""
        taken = {machine.name for machine in self if machine.exists}
        machine_id, name = next(pair for n in count() if (pair := self._address(n))[1] not in taken)
        made = Machine if self.owner == "aks" else _OutsideAnyPool
        machine = made(self._world, self, machine_id, name, zone=str(len(self) % 3 + 1))
        self.size_of[machine] = size or self.vm_sizes[len(self) % len(self.vm_sizes)]
        self._machines.append(machine)
        self._world.arm.machines[machine_id] = machine
        self.count += 1
        self._world.kube.workloads.clear(name)
        if joins:
            machine.register(long_ago=long_ago)
        else:
            machine.fail("never_joined")
        return machine

    def upgrade(self, **options):
        return Upgrader(self._world, self, **options).start()

    def view(self):
        kind = VmKind.SCALE_SET if self.scale_set else VmKind.PLAIN
        return Pool(
            count=self.count,
            state=self.state,
            stopped=self.stopped,
            autoscaled=self.autoscaled,
            subnet=f"{_SUBNETS}/{self.subnet}",
            vm_kind=kind.with_disk(managed=self.managed_disk),
            ephemeral_disks=not self.managed_disk,
            windows=self.system == "windows",
            system=self.mode == "System",
            sizes=None if self.scale_set else {size: self._scale(size) for size in self.vm_sizes},
            error=self.error if self.state == "failed" else "",
            drains_at_once=self.drains_at_once,
            drain_timeout=self.drain_timeout,
        )

    def _scale(self, size):
        present = sum(machine.exists and self.size_of[machine] == size for machine in self)
        wanted = present + self.coming[size] + self.deleted[size] * self.keeps_profile
        return Scale(wanted=wanted, present=present, autoscaled=self.autoscaled)

    def _address(self, number):
        group = SUBSCRIPTION, self._world.node_group.lower()
        group = _HOSTED_GROUP if self.owner == "microsoft" else group
        stem = f"aks-{self.name}{self._world.suffix}"
        if not self.scale_set:
            name = f"{stem}-vms{number}"
            return MachineId(*group, None, name), name
        # Decimal, where Azure counts in base 36: from the eleventh on, guessing the name fails.
        scale_set = f"{stem}-vmss"
        machine_id = MachineId(*group, scale_set, str(number))
        return machine_id, machine_id.usual_name if self._base_36 else f"{scale_set}{number:06}"


class _OutsideAnyPool(Machine):
    """A virtual node's providerID names a VM that is not there, as the worst that it could say."""

    def register(self, *, long_ago=False):
        super().register(long_ago=long_ago)
        if not (node := self.node):
            return
        if self.pool.owner == "microsoft":
            node.taints.append(Taint(HOSTED_KEY, "NoSchedule", "true"))
        else:
            del node.labels[POOL_LABEL]
            karpenter = self.pool.owner == "karpenter"
            marks = {KARPENTER_LABEL: self.pool.name} if karpenter else {"type": "virtual-kubelet"}
            node.labels.update(marks)
        node.edit()
