"""What the tests of failover share."""

from shared.model.incidents import CLOSED_FAILOVERS, FAILOVERS
from tests.world.controllers import OUT_OF_SERVICE, Controllers


def with_failover(world):
    """Is a fixture that switches failover on, and checks at the end that no pod ran twice."""
    world.configure("workloads: {failover: true}")
    world.arm.nodes_approve_events = True
    world.arm.longest_hold = "1ms"  # so a restart takes its 60 s
    shop = Controllers(world)
    shop.detach_takes = "10s"
    yield shop
    assert shop.ran_twice == []


def at_azures_pace(world):
    """Is the same fixture with Azure's real waits, in which VMs can be powered off."""
    world.configure("workloads: {failover: true}")
    world.pools["apps"].managed_disk = True
    shop = Controllers(world)
    yield shop
    assert shop.ran_twice == []


def is_fenced(vm):
    return any(taint.key == OUT_OF_SERVICE for taint in vm.node.taints)


def was_fenced(world):
    taints = (taint for patch in world.kube.patches for taint in patch.spec.get("taints", ()))
    return any(taint.key == OUT_OF_SERVICE for taint in taints)


def failovers(world):
    return [*world.rows(FAILOVERS).values(), *world.rows(CLOSED_FAILOVERS).values()]


def failover(world):
    (only,) = failovers(world)
    return only


def hang(world, vm, offset=0, fixed_by="nothing"):
    world.run(offset)
    vm.fail("hung", fixed_by=fixed_by)
