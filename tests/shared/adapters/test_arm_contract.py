"""One contract for both stand-ins: the app's adapters on the sandbox's ARM, and tests/world."""

import uuid

import pytest

from shared.model.arm_objects import Scale
from shared.model.errors import Conflict, Forbidden, Gone, Refused
from shared.model.ids import MachineId
from shared.model.steps import VmKind
from shared.policy.layers import merge
from shared.policy.loader import read_layers
from tests.flows.access import services_of
from tests.world.world import World

SMALL, LARGE = "standard_d4ds_v5", "standard_d8ds_v5"
JOIN = "Microsoft.Network/virtualNetworks/subnets/join/action"


class Azure:
    """What the two have in common. A test has one pool."""

    def view(self):
        return self.aks.cluster(self.cluster).pools.get(self.pool)

    def start(self, machine, step):
        return self.compute.start(machine, step, str(uuid.uuid4()))

    def delete(self, name):
        return self.aks.delete_machine(self.cluster, self.pool, name, str(uuid.uuid4()))

    def name_of(self, machine):
        return self.aks.machine_name(self.cluster, self.pool, machine)

    def grow(self, size, vm_size=""):
        self.aks.grow(self.cluster, self.pool, size, vm_size)

    def result(self, machine, url):
        self.until(lambda: self.compute.poll(machine, url).state != "running")
        return self.compute.poll(machine, url)

    def settled(self):
        self.until(lambda: not self.view().busy)
        return self.view()


class InWorld(Azure):
    def __init__(self, world):
        self._world, self.cluster, self.pool = world, world.id, "one"
        self.compute = self.aks = world.arm
        self.until = world.run_until
        world.host.timers_on = False

    def add(self, nodes, *, plain=False, managed=False, **options):
        pool = self._world.add_pool(
            self.pool, nodes, scale_set=not plain, managed_disk=managed, base_36=True, **options
        )
        return [machine.id for machine in pool]

    def set_pool(self, state="Succeeded", *, autoscaled=False):
        pool = self._world.pools[self.pool]
        pool.state, pool.autoscaled = state.lower(), autoscaled

    def lock(self):
        self.aks.locked = True

    def revoke(self, action):
        self.aks.lacking = [action]

    def fail_late(self, machine, step, error):
        self.aks.machines[machine].fates[step] = [error]


class InSandbox(Azure):
    def __init__(self, box, services, add_nodes):
        self._box, self._add_nodes, self.cluster = box, add_nodes, services.settings.clusters[0]
        self.compute, self.aks = services.compute, services.aks
        self.until, self.revoke = box.wait_for, box.revoke

    def add(self, nodes, *, plain=False, managed=False, vm_sizes=(LARGE,), **options):
        names = self._add_nodes(
            nodes,
            plain_vms=plain,
            os_disk="Managed" if managed else "Ephemeral",
            vm_sizes=tuple(size.title() for size in vm_sizes),
            lease_seconds=None,
            **options,
        )
        machines = self._box.machines()
        self.pool = machines[names[0]]["pool"]
        return [MachineId.parse(machines[name]["id"]) for name in names]

    def set_pool(self, state="Succeeded", *, autoscaled=False):
        self._box.set_pool(self.pool, provisioning=state, autoscaling=autoscaled)

    def lock(self):
        self._box.set_cluster(lockdown=True)

    def fail_late(self, machine, step, error):
        self._box.fail_arm(step, machine.usual_name, poll_error=error)


@pytest.fixture(params=["world", pytest.param("sandbox", marks=pytest.mark.sandbox)])
def azure(request):
    if request.param == "world":
        with World(pools={}) as world:
            yield InWorld(world)
        return
    box = request.getfixturevalue("replacing_box")
    yield InSandbox(box, *map(request.getfixturevalue, ("services", "add_nodes")))
    box.set_cluster(lockdown=False)


@pytest.fixture(scope="module")
def replacing_box(box):
    before = read_layers(services_of(box).settings.policy_file)
    box.configure(policy=merge(before, {"repair": {"ladder": ["replace"]}}))
    yield box
    box.configure(policy=before)


def test_an_operation_runs_alone_and_leaves_its_time_on_the_vm(azure):
    (machine,) = azure.add(1, managed=True)
    before = azure.compute.vm(machine)
    url = azure.start(machine, "reimage")
    assert azure.compute.vm(machine).busy
    with pytest.raises(Conflict):
        azure.start(machine, "restart")
    assert azure.result(machine, url).state == "succeeded"
    after = azure.compute.vm(machine)
    assert (after.vm_id, after.busy, after.changed > before.changed) == (before.vm_id, False, True)


def test_a_plain_vm_with_a_managed_disk_cannot_be_reimaged(azure):
    (machine,) = azure.add(1, plain=True, managed=True)
    assert azure.compute.vm(machine).managed_disk
    assert azure.view().vm_kind == VmKind.PLAIN_MANAGED_DISK
    with pytest.raises(Refused, match="custom data"):
        azure.start(machine, "reimage")


@pytest.mark.parametrize("managed", [True, False], ids=["managed", "ephemeral"])
def test_a_scale_set_and_its_vm_show_their_kind_of_os_disk(azure, managed):
    (machine,) = azure.add(1, managed=managed)
    assert azure.compute.vm(machine).managed_disk == managed
    assert azure.view().ephemeral_disks != managed


def test_a_lockdown_refuses_compute_and_not_aks(azure):
    machine, _ = azure.add(2)
    azure.lock()
    with pytest.raises(Forbidden, match="locked"):
        azure.start(machine, "restart")
    assert azure.delete(azure.name_of(machine))


def test_a_machine_is_deleted_by_its_listed_name_and_its_pool_shrinks(azure):
    *_, machine = azure.add(11)
    name, computer_name = azure.name_of(machine), azure.compute.vm(machine).computer_name
    assert (name[-6:], computer_name[-6:]) == ("00000a", "00000A")
    with pytest.raises(Refused, match="InvalidParameter"):
        azure.delete(computer_name)
    assert azure.result(machine, azure.delete(name)).state == "succeeded"
    assert (azure.compute.vm(machine), azure.name_of(machine)) == (None, None)
    assert azure.settled().count == 10
    azure.grow(11)
    assert azure.settled().count == 11


def test_a_delete_can_fail_late_and_the_pool_says_why(azure):
    machine, _ = azure.add(2)
    azure.fail_late(machine, "replace", "PodDrainFailure")
    result = azure.result(machine, azure.delete(azure.name_of(machine)))
    assert (result.state, result.error.partition(":")[0]) == ("failed", "PodDrainFailure")
    assert (azure.view().state, azure.view().error) == ("failed", result.error)
    assert azure.compute.vm(machine)


def test_a_virtual_machines_pool_grows_by_one_size(azure):
    _, machine = azure.add(2, plain=True, vm_sizes=(SMALL, LARGE))
    vm = azure.compute.vm(machine)
    assert (vm.size, vm.managed_disk, azure.view().vm_kind) == (LARGE, False, VmKind.PLAIN)
    with pytest.raises(Refused, match="no scale profile"):
        azure.grow(2, "standard_e4s_v5")
    azure.grow(2, LARGE)
    sizes = {SMALL: Scale(wanted=1, present=1), LARGE: Scale(wanted=2, present=2)}
    assert (azure.settled().sizes, azure.view().count) == (sizes, 3)


@pytest.mark.parametrize("plain", [False, True], ids=["scale set", "plain VMs"])
def test_a_pool_is_written_to_only_to_raise_one_that_is_succeeded(azure, plain):
    azure.add(2, plain=plain)
    azure.grow(1, LARGE)
    for state in ("Failed", "Canceled", "Upgrading"):
        azure.set_pool(state)
        with pytest.raises(Conflict):
            azure.grow(3, LARGE)
    azure.set_pool(autoscaled=True)
    azure.grow(3, LARGE)
    pool = azure.view()
    assert (pool.state, pool.count, pool.autoscaled) == ("succeeded", 2, True)


def test_a_missing_right_to_grow_is_known_beforehand(azure):
    azure.add(1)
    assert azure.aks.lacks_to_grow(azure.cluster, azure.view()) == []
    azure.revoke(JOIN)
    (lacking,) = azure.aks.lacks_to_grow(azure.cluster, azure.view())
    assert lacking.startswith(JOIN)
    with pytest.raises(Forbidden):
        azure.grow(2)


def test_a_scale_set_is_left_out_only_if_it_has_so_many_vms(azure):
    first, _ = azure.add(2)
    cluster = azure.aks.cluster(azure.cluster)

    def is_listed(size):
        vms = azure.compute.pool_vms(cluster, {first.scale_set: size})
        return first in {vm.machine for vm in vms}

    assert [is_listed(size) for size in (1, 2, 3)] == [True, False, True]


def test_auto_provisioned_vms_are_in_no_pool(azure):
    (machine,) = azure.add(1, owner="karpenter")
    cluster = azure.aks.cluster(azure.cluster)
    assert (azure.view(), cluster.auto_provisioning, cluster.owns(machine)) == (None, True, True)
    assert (azure.compute.vm(machine).pool, list(azure.compute.pool_vms(cluster))) == ("", [])
    with pytest.raises(Gone):
        azure.delete(machine.name)


def test_hosted_vms_are_out_of_reach(azure):
    (machine,) = azure.add(1, owner="microsoft")
    assert (azure.view(), azure.aks.cluster(azure.cluster).owns(machine)) == (None, False)
    with pytest.raises(Forbidden):
        azure.compute.vm(machine)
