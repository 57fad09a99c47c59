"""`nodemend drain`: the real command, against the app on the stepped clock."""

from datetime import timedelta

from tests.world.clock import span
from tests.world.controllers import Controllers
from tests.world.pods import Budget
from tests.world.world import told


def test_the_node_is_drained_kept_closed_for_the_time_and_then_opened(world, terminal, vm):
    pod = vm.add_pod()
    command = terminal.drain(vm, "40m")
    world.run("39m")
    assert (command.exit_code, pod.gone, vm.node.cordoned) == (0, True, True)
    drain = world.finish(vm)
    assert (drain.outcome, drain.closed - drain.opened) == ("drained", span("40m"))
    assert (vm.node.bears_our_traces, vm.calls) == (False, [])
    assert [alert.reason for alert in world.alerts()] == ["DrainStarted", "DrainDrained"]
    assert "ada asked for a drain: a drill." in world.alerts()[0].text


def test_a_lone_replica_gets_its_replacement_first(world, terminal, vm):
    world.configure("workloads: {surge: true}")
    web = Controllers(world).deployment("web", on=[vm], min_available=1)
    assert "start its replacement" in terminal.drain(vm, "5m").text
    assert (world.finish(vm).outcome, web.downtime) == ("drained", timedelta())


def test_nothing_is_evicted_while_a_budget_refuses_and_nothing_is_deleted(world, terminal, vm):
    world.configure("drain: {delete_blocked_pods: true}")
    pods = vm.add_pod(), vm.add_pod("db", budgets=[Budget("db")])
    terminal.drain(vm, "12m")
    assert world.finish(vm).outcome == "partial"
    assert [pod.untouched for pod in pods] == [True, True]
    assert "still run there" in world.alerts("DrainPartial")[0].advice


def test_a_pod_that_would_lose_its_data_is_spared_and_that_is_told_at_once(world, terminal, vm):
    web, cache = vm.add_pod(), vm.add_pod("cache", empty_dir=True)
    assert "emptyDir" in terminal.drain(vm).text
    world.run("30s")
    assert (web.gone, cache.untouched, world.drain(vm).outcome) == (True, True, "partial")


def test_it_stays_closed_through_a_reboot_and_a_new_node(world, terminal, vm):
    terminal.drain(vm, "20m")
    world.run("10s")
    vm.reboot("restart", "1m")
    world.run("4m")
    assert vm.node.cordoned
    vm.register()
    world.run("2m")
    assert vm.node.cordoned
    assert world.finish(vm).closed == world.drain(vm).until
    assert not vm.node.bears_our_traces


def test_a_vm_that_takes_the_name_is_left_alone_even_while_arm_is_down(world, terminal, vm):
    terminal.drain(vm)
    world.run("10s")
    world.outage("arm", lasts="3m")
    vm.remove(node_lingers=0)
    new = vm.pool.add()
    pod = new.add_pod()
    assert "The VM is gone" in told(world.finish(vm))
    assert (new.name, new.node.cordoned, pod.untouched) == (vm.name, False, True)


def test_asking_again_changes_the_time(world, terminal, vm):
    terminal.drain(vm, "2m")
    terminal.drain(vm, "6m")
    drain = world.finish(vm)
    assert span("6m") < drain.closed - drain.opened < span("7m")


def test_asking_again_holds_a_node_whose_time_was_up_while_it_was_not_ready(world, terminal, vm):
    terminal.drain(vm, "1m")
    vm.fail()
    world.run("90s")
    terminal.drain(vm, "10m")
    vm.mend()
    world.run("9m")
    assert vm.node.cordoned
    world.run("2m")
    assert not vm.node.cordoned


def test_a_pause_of_drains_holds_it_and_another_drain_is_only_named(world, terminal, apps):
    terminal.drain(apps[0])
    world.operator.pause("1m", drains=True, node=apps[1].name)
    paused, command = world.now, terminal.drain(apps[1], "1m")
    assert [hold["reason"] for hold in command.data["holds"]] == ["paused"]
    assert f"in a drain or a repair: {apps[0]}." in command.text
    drain = world.finish(apps[1])
    assert drain.opened >= paused + span("1m")
    assert drain.closed - drain.opened == span("1m")


def test_observe_mode_refuses_it(world, terminal, vm):
    world.configure("mode: observe")
    assert terminal.drain(vm).exit_code == 2
    assert world.kube.patches == []


def test_a_cordon_that_was_there_stays(world, terminal, vm):
    vm.node.cordon()
    terminal.drain(vm, "1m")
    world.finish(vm)
    assert (vm.node.cordoned_by, vm.node.bears_our_mark) == ("kubectl", False)


def test_it_does_not_keep_a_broken_node_from_its_repair_or_a_preempt_from_its_drain(
    world, terminal, vm, spot
):
    spared = spot.add_pod("cache", empty_dir=True)
    terminal.drain(vm)
    terminal.drain(spot)
    vm.fail()
    spot.schedule("Preempt", "30s")
    world.run("25m")
    assert (world.repair(vm).cured_by, vm.node.cordoned) == ("restart", True)
    assert spared.evicted
