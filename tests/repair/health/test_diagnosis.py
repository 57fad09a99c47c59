"""Why a node has gone quiet, and faults of the network that no repair can cure."""

import pytest

from tests.world.clock import at


@pytest.fixture
def no_breaker(world):
    world.configure("guards: {max_unhealthy: 100%, max_in_flight: 100%}")


@pytest.mark.parametrize(
    ("kind", "sentence"),
    [("hung", "is powered on, but Azure's agent"), ("cut_off", "does not reach the API server")],
)
def test_the_repair_says_which_it_is(world, vm, kind, sentence):
    vm.fail(kind)
    world.run("6m")
    assert sentence in world.repair(vm).cause


def test_a_failed_host_is_left_to_azure_for_half_an_hour(world, vm):
    vm.fail("hung")
    world.grid.report_health(vm, "Unavailable", context="Platform Initiated")
    world.run("10m")
    assert "Azure is healing it" in world.verdict(vm).message
    world.run_until(lambda: vm.calls)
    assert world.now == at("36m")
    assert "guards.platform_wait (30m) has run out" in world.repair(vm).cause


def test_the_repair_starts_when_the_host_is_back_but_the_node_is_not(world, vm):
    vm.fail("hung")
    world.grid.report_health(vm, "Unavailable")
    world.run("8m")
    world.grid.report_health(vm, "Available")
    world.run("3m")
    assert vm.steps == ["restart"]
    assert "run out" not in world.repair(vm).cause


def test_a_vm_that_its_owner_took_down_is_no_failed_host(world, vm):
    vm.fail("hung")
    world.grid.report_health(vm, "Unavailable", context="Customer Initiated")
    world.run("6m")
    assert vm.steps == ["restart"]


@pytest.mark.usefixtures("no_breaker")
@pytest.mark.parametrize("shared", ["pool apps", "subnet shop/backend", "zone westeurope-1"])
def test_three_nodes_cut_off_together_are_one_alert_that_names_what_they_share(world, apps, shared):
    system, spot = world.pools["system"], world.pools["spot"]
    if "subnet" in shared:
        apps.subnet = system.subnet = spot.subnet = "backend"
    victims = {"pool apps": apps[:3], "zone westeurope-1": (apps[0], system[0], spot[0])}
    for machine in victims.get(shared, (apps[2], system[0], spot[1])):
        machine.fail("cut_off")
    world.run("15m")
    assert world.arm.calls == []
    (alert,) = world.alerts()
    assert f"{shared} (3 " in alert.text


@pytest.mark.usefixtures("no_breaker")
@pytest.mark.parametrize("kinds", [["cut_off"] * 2, ["cut_off", "cut_off", "hung"]])
def test_fewer_than_three_that_are_cut_off_are_repaired(world, apps, kinds):
    for machine, kind in zip(apps, kinds, strict=False):
        machine.fail(kind)
    world.run("6m")
    assert len(world.arm.calls) == len(kinds)


@pytest.mark.usefixtures("no_breaker")
def test_a_node_that_was_restarted_before_the_others_fell_is_not_reimaged(world, apps):
    apps[0].fail("cut_off", fixed_by="nothing")
    world.run("8m")
    for machine in apps[1:3]:
        machine.fail("cut_off", fixed_by="nothing")
    world.run("30m")
    assert [call.step for call in world.arm.calls] == ["restart"]
    assert world.repair(apps[0]).hold == "network_fault"


@pytest.fixture
def cut_off(world, apps, no_breaker):
    """Three machines in a network fault that has been found."""
    for machine in apps[:3]:
        machine.fail("cut_off", fixed_by="nothing")
    world.run("6m")
    return apps[:3]


def test_a_network_fault_is_not_over_when_one_of_its_nodes_is_back(world, cut_off):
    cut_off[0].mend()
    world.run("1h")
    assert world.arm.calls == []
    assert world.verdict(cut_off[1]).reason == "network_fault"


def test_the_last_node_of_a_network_fault_gets_the_settling_time_and_then_a_repair(world, cut_off):
    for machine in cut_off[:2]:
        machine.mend()
    world.run("10m")
    assert world.verdict(cut_off[2]).reason == "settling"
    world.run("1m")
    assert cut_off[2].steps == ["restart"]


def stop_kubelet(machine):
    machine.fail("cut_off")
    machine.node.set_condition("KubeletProblem", "True", "Kubelet service is not running")


@pytest.mark.usefixtures("no_breaker")
def test_three_nodes_whose_kubelets_are_down_are_no_network_fault(world, apps):
    for machine in apps[:3]:
        stop_kubelet(machine)
    world.run("6m")
    for machine in apps[:3]:
        assert machine.steps == ["restart"]
        assert "kubelet is down" in world.repair(machine).cause
        assert "Kubelet service is not running" in world.repair(machine).clue


@pytest.mark.usefixtures("no_breaker")
def test_a_kubelet_problem_that_nobody_has_renewed_hides_no_network_fault(world, apps):
    for machine in apps[:3]:
        machine.node.set_condition("KubeletProblem", "True", "Kubelet service is not running")
    world.configure(
        "guards: {max_unhealthy: 100%, max_in_flight: 100%}\n"
        "health: {conditions: {KubeletProblem: {action: ignore}}}"
    )
    world.run("20m")
    for machine in apps[:3]:
        machine.fail("cut_off")
    world.run("7m")
    assert world.verdict(apps[0]).reason == "network_fault"


def test_a_failed_host_is_waited_for_whatever_its_kubelet_did_before(world, vm):
    stop_kubelet(vm)
    world.grid.report_health(vm, "Unavailable", context="Platform Initiated")
    world.run("10m")
    assert "Azure is healing it" in world.verdict(vm).message
