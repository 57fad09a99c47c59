"""A row that the app cannot read is kept and reported, and holds back only what it is about."""

import pytest

from shared.model.ids import digest
from shared.model.kube_objects import MARK
from tests.world.world import CLUSTER, World

#: By kind: its key, given the machine that it is about; and whether other repairs go on.
ROWS = {
    "node": (lambda vm: digest(vm.name), True),
    "repair": (lambda vm: vm.id.key, True),
    "handover": (lambda vm: vm.id.key, True),
    "events": (lambda vm: vm.id.key, True),
    "health": (lambda vm: vm.id.key, True),
    "pause": (lambda vm: f"||{vm.name}", True),
    "snapshot": (lambda vm: "", False),
    "ledger": (lambda vm: "", False),
}
HARMLESS = {"bookmark": "", "inventory": "", "address": "", "drain": "x|y"}


def spoil(world, kind, key):
    partition = "_app" if kind == "pause" else CLUSTER.key
    world.table.write(partition, f"{kind}|{key}", "{}", format=2)
    return lambda: world.table.get(partition, f"{kind}|{key}").format == 2


@pytest.mark.parametrize("kind", [*ROWS, *HARMLESS])
def test_an_unreadable_row_is_kept_and_told_of_and_holds_only_what_it_is_about(kind):
    with World({"apps": 10, "spot": 2}) as world:
        about, other, orphan = world.pools["apps"][:3]
        key, others_go_on = ROWS.get(kind, (lambda _: HARMLESS[kind], True))
        is_kept = spoil(world, kind, key(about))
        world.configure("guards: {max_in_flight: 2}")
        pods = [machine.add_pod() for machine in world.pools["spot"]]
        for machine, via in zip(world.pools["spot"], ("eventgrid", "condition"), strict=True):
            machine.schedule("Preempt", "30s", via=via)
        about.fail()
        other.fail()
        orphan.node.annotate(MARK, '{"holders":["drain-x"],"cordon":true,"taint":false}')
        orphan.node.cordon("nodemend")
        world.run("10m")

        assert all(pod.evicted for pod in pods)
        assert (bool(about.calls), bool(other.calls)) == (kind in HARMLESS, others_go_on)
        assert not orphan.node.cordoned
        assert is_kept()
        (alert,) = world.alerts("unreadable_row")
        assert f"{kind}|{key(about)}" in alert.text
        assert any(f"{kind}|" in post.text for post in world.teams.posts)


def test_a_running_repair_whose_row_turns_unreadable_keeps_its_place(world, apps):
    apps[0].fail(fixed_by="nothing")
    world.run_until(lambda: apps[0].calls, "10m")
    spoil(world, "repair", apps[0].id.key)
    apps[1].fail()
    world.run("15m")
    assert (apps[1].calls, world.verdict(apps[1]).reason) == ([], "max_in_flight")


def test_a_running_drain_whose_row_turns_unreadable_keeps_its_place(world, apps):
    world.configure("drain: {events: {reboot: drain}}")
    apps[0].schedule("Reboot", "9m", happens=False)
    world.run_until(lambda: apps[0].node.cordoned, "9m")
    spoil(world, "drain", world.drain(apps[0]).key)
    apps[1].schedule("Reboot", "9m", happens=False)
    world.run("8m")
    assert (apps[1].node.cordoned, world.drain(apps[1]).hold) == (False, "max_optional")


def test_another_clusters_unreadable_pause_holds_nothing_here(world, vm):
    spoil(world, "pause", "other-1||")
    vm.fail()
    assert world.finish(vm).outcome == "recovered"


def test_a_vm_whose_own_row_is_unreadable_is_drained_and_uncordoned_all_the_same(world, vm):
    spoil(world, "events", vm.id.key)
    pod = vm.add_pod()
    vm.schedule("Redeploy")
    world.run("9m")
    assert (pod.gone, vm.node.cordoned) == (True, True)
    world.run("10m")
    assert not vm.node.bears_our_traces


def test_a_cordon_is_left_whose_incident_cannot_be_read(world, vm):
    vm.schedule("Redeploy", "3m", happens=False)
    world.run("10s")
    spoil(world, "drain", world.drain(vm).key)
    world.run("1h")
    assert vm.node.cordoned
