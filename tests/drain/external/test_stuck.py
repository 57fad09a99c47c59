"""Whatever the policy, one alert says what holds a drain that somebody else has begun."""

import math
from itertools import cycle

import pytest

from shared.model.kube_objects import RefusedEvictions
from tests.drain.external.conftest import finish, releases
from tests.world.clock import at

STUCK = "ExternalDrainStuck"


@pytest.mark.parametrize("mode", ["observe", "enforce"])
@pytest.mark.parametrize("has_other_pod", [True, False])
def test_one_alert_names_the_node_the_workload_the_budget_the_drainer_and_the_fix(
    world, shop, apps, vm, mode, has_other_pod
):
    world.configure(f"mode: {mode}")
    shop.deployment("web", on=[vm], min_available=1)
    shop.deployment("api", on=apps[0 if has_other_pod else 1 : 3])
    vm.kubectl_drain()
    world.run("2h")
    (alert,) = world.alerts()
    assert (alert.reason, alert.node, alert.severity) == (STUCK, vm.name, "warning")
    assert at("3m") <= alert.time <= at("4m15s")
    for words in ("a drain by kubectl", "Deployment shop/web", "the budget web", "minAvailable: 1"):
        assert words in alert.text
    assert "workloads.assist_drains: true" in alert.advice
    assert (world.drain(vm).is_stuck, world.kube.patches, releases(world)) == (True, [], [])


@pytest.mark.parametrize(
    ("start", "who"),
    [
        (lambda vm: vm.kured(), "kured"),
        (lambda vm: vm.karpenter_disrupt(tightened=True), "Karpenter"),
        (lambda vm: vm.pool.upgrade(), "AKS's upgrade"),
    ],
)
def test_it_says_who_is_draining(world, shop, vm, start, who):
    shop.stateful_set("db", on=vm, min_available=1)
    start(vm)
    world.run("10m")
    (alert,) = world.alerts(STUCK)
    assert f"a drain by {who}." in alert.text
    assert "It is not surged: it belongs to a StatefulSet." in alert.text
    assert "assist_drains" not in alert.advice


@pytest.mark.parametrize("has_other_pod", [True, False])
def test_a_node_that_is_merely_cordoned_gets_no_alert_and_no_surge(
    world, shop, apps, vm, has_other_pod
):
    world.configure("workloads: {assist_drains: true}")
    shop.deployment("web", on=[vm], min_available=1)
    shop.deployment("api", on=apps[0 if has_other_pod else 1 : 3])
    vm.kubectl_cordon()
    world.run("1h")
    assert (world.alerts(), world.drains(), releases(world)) == ([], [], [])


def test_a_drain_of_another_node_does_not_make_a_cordon_with_free_pods_a_drain(world, shop, apps):
    for machine in apps[:2]:
        shop.deployment(f"web{machine.name[-1]}", on=[machine], min_available=1)
    shop.deployment("api", on=[apps[0], apps[5]])
    apps[0].kubectl_cordon()
    apps[1].kubectl_drain()
    world.run("10m")
    assert [alert.node for alert in world.alerts()] == [apps[1].name]


@pytest.mark.parametrize("order", [("cordon", "drain"), ("drain", "cordon"), ("drain", "drain")])
def test_of_two_nodes_with_only_held_pods_just_those_being_drained_alert(world, shop, apps, order):
    for machine in apps[:2]:
        shop.deployment(f"web{machine.name[-1]}", on=[machine], min_available=1)
    for machine, command in zip(apps, order, strict=False):
        getattr(machine, f"kubectl_{command}")()
        world.run("20m")
    drained = [apps[number].name for number, command in enumerate(order) if command == "drain"]
    assert [alert.node for alert in world.alerts()] == drained


@pytest.mark.parametrize("gap", [0, "1s", "3s"])
@pytest.mark.parametrize("stops_in", [0, 2])
def test_a_drain_just_after_another_nodes_cordon_is_the_one_that_is_named(
    world, shop, apps, gap, stops_in
):
    for machine in apps[:2]:
        shop.deployment(f"web{machine.name[-1]}", on=[machine], min_available=1)
    shop.deployment("api", on=apps[1:3], stops_in=stops_in)
    apps[0].kubectl_cordon()
    world.run(gap)
    apps[1].kubectl_drain(lists_after="0.1s")
    world.run("20m")
    (alert,) = world.alerts()
    assert (alert.node, alert.workloads) == (apps[1].name, ("Deployment shop/web1",))


def test_a_drain_that_only_the_count_showed_gets_no_alert_once_it_has_stopped(world, shop, vm):
    shop.deployment("web", on=[vm], min_available=1)
    finish(world, vm.kubectl_drain(timeout="12s"), then="1h")
    assert world.alerts() == []


def test_a_cordon_that_is_drained_later_is_noticed_behind_several_api_servers(world, shop, vm):
    world.kube.metrics.instances = 3
    shop.deployment("web", on=[vm], min_available=1)
    vm.kubectl_cordon()
    world.run("1h")
    vm.kubectl_drain()
    world.run("1h")
    assert [alert.reason for alert in world.alerts()] == [STUCK]
    assert world.drain(vm).is_stuck


def test_without_the_right_to_metrics_only_a_drain_that_has_evicted_is_known(world, shop, apps):
    world.kube.forbid("/metrics")
    for machine in apps[:2]:
        shop.deployment(f"web{machine.name[-1]}", on=[machine], min_available=1)
    shop.deployment("api", on=[apps[0], apps[5]])
    apps[0].kubectl_drain()
    apps[1].kubectl_cordon()
    world.run("1h")
    assert [alert.node for alert in world.alerts()] == [apps[0].name]


def test_pods_that_leave_in_turn_are_not_stuck(world, shop, vm):
    shop.deployment("web", on=[vm] * 6, max_unavailable=1, starts_in="2m")
    assert finish(world, vm.kubectl_drain()) == "succeeded"
    assert (world.alerts(), world.drains()) == ([], [])


def test_it_ends_without_another_card_when_the_budget_is_eased(world, shop, vm):
    web = shop.deployment("web", on=[vm], min_available=1)
    drain = vm.kubectl_drain()
    world.run("10m")
    web.change(min_available=0)
    assert finish(world, drain) == "succeeded"
    assert (world.drain(vm).outcome, len(world.alerts())) == ("drained", 1)


def test_it_ends_when_the_drainer_has_given_up_and_begins_anew_with_the_next(world, shop, vm):
    shop.deployment("web", on=[vm], min_available=1)
    assert finish(world, vm.kubectl_drain(timeout="10m"), then="1h").startswith("failed")
    assert (world.drain(vm).outcome, vm.node.cordoned, len(world.alerts())) == (
        "abandoned",
        True,
        1,
    )
    vm.kubectl_drain()
    world.run("10m")
    assert len(world.alerts(STUCK)) == 2


def test_it_does_not_end_before_the_instance_that_refuses_has_been_read(world, shop, apps, vm):
    world.configure("drain: {stuck_after: 1m}")
    shop.deployment("web", on=[vm], min_available=1)
    shop.deployment("api", on=apps[:2])
    elsewhere = [RefusedEvictions("other", 0)] * 9
    answers = cycle([*elsewhere, None])
    world.kube.metrics.read, read = lambda: next(answers) or read(), world.kube.metrics.read
    vm.kubectl_drain()
    world.run("30m")
    assert (len(world.alerts()), world.drain(vm).is_stuck) == (1, True)


def test_it_ends_although_the_count_is_slow_to_read(world, shop, apps, vm):
    shop.deployment("web", on=[vm], min_available=1)
    world.wire.stall("kube.refused_evictions", "2s", times=math.inf)
    finish(world, vm.kubectl_drain(timeout="5m"), then="20m")
    assert world.drain(vm).outcome == "abandoned"


def test_a_refusal_now_and_then_does_not_make_a_cordon_a_drain(world, shop, apps, vm):
    shop.deployment("web", on=[vm], min_available=1)
    (other,) = shop.deployment("api", on=[apps[1]], min_available=1).pods
    vm.kubectl_cordon()
    for _ in range(30):
        world.run("2m")
        world.kube.metrics.count_refusal(other, "descheduler", ())
    assert world.alerts() == []


def test_a_new_instance_sends_no_second_alert(world, shop, vm):
    shop.deployment("web", on=[vm], min_available=1)
    vm.kubectl_drain()
    for _ in range(3):
        world.run("10m")
        world.host.restart()
    assert (len(world.alerts()), len(world.drains())) == (1, 1)


def test_a_cordon_from_before_the_instance_began_is_found(world, shop, vm):
    shop.deployment("web", on=[vm], min_available=1)
    vm.kubectl_drain()
    world.run("1m")
    world.host.restart()
    world.run("5m")
    assert len(world.alerts(STUCK)) == 1


def test_a_stuck_drain_does_not_hold_the_repair_of_another_node(world, shop, apps, vm):
    shop.deployment("web", on=[vm], min_available=1)
    vm.kubectl_drain()
    world.run("5m")
    apps[1].fail()
    assert world.finish(apps[1], within="30m").outcome == "recovered"
