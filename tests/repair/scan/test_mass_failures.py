"""Nodes that fail together are one event, and pods leave those that Azure itself has down."""

import pytest

from shared.model.cluster_rows import SNAPSHOT
from shared.model.kube_objects import IMAGE_LABEL
from shared.model.mass_failures import CLOSED_MASS_FAILURES
from shared.model.outages import OUTAGES
from tests.repair.failover.dead_nodes import at_azures_pace
from tests.world.clock import span
from tests.world.world import World

shop = pytest.fixture(at_azures_pace)


def opened(world):
    return world.rows(SNAPSHOT)[""].mass_failures


def one_on_each(shop, machines):
    return [shop.deployment(f"web{n}", on=[each]) for n, each in enumerate(machines)]


def within_a_lease(world, machines, fail):
    """As in life, their last heartbeats are spread over 10 s."""
    for number, machine in enumerate(machines):
        world.clock.after(10 * number // len(machines), fail, machine)


# A zone goes.


@pytest.mark.parametrize("offset", [0, 7, 14, 21, 28])
def test_a_zones_deployments_move_with_one_alert_and_no_repair(world, shop, offset):
    zone = world.in_zone("1")
    webs, db = one_on_each(shop, zone), shop.stateful_set("db", on=zone[-1])
    world.run(offset)
    within_a_lease(world, zone, lambda machine: machine.lose_host(reported_after="30s"))
    world.run("20m")
    assert max(web.downtime for web in webs) <= span(82)
    assert (world.arm.calls, db.outages[-1][1], len(db.all_pods)) == ([], None, 1)
    (alert,) = world.alerts()
    assert (alert.reason, alert.severity) == ("breaker_open", "critical")
    assert f"zone westeurope-1 ({len(zone)} of its {len(zone)} nodes)" in alert.text
    assert "Service Health" in alert.advice
    assert not any(word in alert.advice for word in ("firewall", "skip"))


@pytest.mark.parametrize(("reported_after", "down"), [(90, 105), (200, 220)])
def test_pods_move_soon_after_a_late_report_and_not_before(world, shop, reported_after, down):
    webs = one_on_each(shop, world.in_zone("2"))
    world.lose_zone("2", reported_after=reported_after)
    world.run("5m")
    assert all(span(reported_after + 10) <= web.downtime <= span(down) for web in webs)
    assert len(world.alerts()) == 1


def test_the_workloads_with_no_ready_pod_go_first(world, shop):
    zone, elsewhere = world.in_zone("1"), world.in_zone("2")
    shop.deployment("spread", on=[*zone, elsewhere[0]])
    shop.deployment("doubled", on=zone[-2:])
    shop.deployment("lone", on=[zone[-1]])
    order = []
    world.wire.on("kube.evict", list, times=99, when=lambda pods, _: order.extend(pods))
    world.lose_zone("1", reported_after="30s")
    world.run("2m")
    first = {pod.workload for pod, _ in order[:2]}
    assert (first, len(order)) == (
        {"Deployment shop/doubled", "Deployment shop/lone"},
        len(zone) + 3,
    )


def test_each_nodes_verdict_says_why_a_pod_has_not_moved(world, shop):
    first, *_ = world.lose_zone("1", reported_after="30s")
    shop.deployment("cache", on=[first], empty_dir=True)
    shop.stateful_set("db", on=first)
    world.run("4m")
    message = world.verdict(first).message
    assert "shop/cache-1 (it has data in an emptyDir)" in message
    assert "only with proof that they have stopped: shop/db-0" in message


def test_it_is_recorded_once_when_the_last_node_is_back(world, shop):
    zone = world.lose_zone("1", heals_after="10m")
    world.run("9m")
    (failure,) = opened(world)
    assert (failure.size, failure.down_in_azure) == (len(zone), len(zone))
    world.run("6m")
    (closed,) = world.rows(CLOSED_MASS_FAILURES).values()
    assert (opened(world), closed.id, closed.shared[0].kind) == ((), failure.id, "zone")
    assert {outage.mass_failure for outage in world.rows(OUTAGES).values()} == {failure.id}


def test_a_zone_of_stopped_vms_is_one_page_though_no_breaker_opens(world, shop):
    zone = world.in_zone("3")
    dbs = [shop.stateful_set(f"db{n}", on=each) for n, each in enumerate(zone)]
    within_a_lease(world, zone, lambda machine: machine.stop("stopped"))
    world.run("20m")
    (alert,) = world.alerts()
    assert (alert.reason, alert.severity) == ("mass_failure", "critical")
    assert max(db.downtime for db in dbs) <= span(125)


def test_marking_its_nodes_to_be_skipped_raises_no_second_page(world, shop):
    zone = world.lose_zone("1")
    shop.stateful_set("db", on=zone[0])
    world.run("7m")
    for machine in zone:
        machine.node.label("nodemend/skip")
    world.run("10m")
    assert [each.reason for each in world.alerts() if each.severity != "info"] == ["breaker_open"]


def test_observe_mode_moves_nothing_and_sends_one_card(world, shop):
    world.configure("mode: observe")
    webs = one_on_each(shop, world.lose_zone("1", reported_after="10s"))
    world.run("5m")
    (alert,) = world.alerts()
    assert ("would move" in alert.text, all(w.pods[0].untouched for w in webs)) == (True, True)


# What still moves nothing.


@pytest.mark.parametrize("offset", [0, 7, 14, 21, 28])
@pytest.mark.parametrize("kind", ["cut_off", "hung"])
def test_not_even_the_first_node_of_a_network_fault_is_failed_over(world, shop, kind, offset):
    zone = world.in_zone("1")
    pods = [
        each.pods[0] for each in (*one_on_each(shop, zone), shop.stateful_set("db", on=zone[0]))
    ]
    world.run(offset)
    within_a_lease(world, zone, lambda machine: machine.fail(kind, fixed_by="nothing"))
    world.run("5m")
    assert (all(pod.untouched for pod in pods), world.arm.calls) == (True, [])
    (alert,) = world.alerts()
    assert ("No pod is being moved" in alert.text, "scale up" in alert.advice) == (True, False)


@pytest.mark.parametrize(
    "why", ["rest cut off", "monitoring gap", "pause", "old report", "by user"]
)
def test_azures_word_alone_is_not_enough(world, shop, why):
    zone = world.in_zone("1")
    pods = [web.pods[0] for web in one_on_each(shop, zone)]
    if why in ("old report", "by user"):
        context = "Customer Initiated" if why == "by user" else None
        for machine in zone:
            world.grid.report_health(machine, "Unavailable", context=context)
        world.run("5m" if why == "old report" else 0)
        for machine in zone:
            machine.fail("cut_off", fixed_by="nothing")
    else:
        world.lose_zone("1", reported_after="10s")
    match why:
        case "rest cut off":
            world.run("2s")
            world.configure("guards: {shared_fault_within: 0s}")  # so that it is no monitoring gap
            for machine in world.in_zone("2")[:4]:
                machine.fail("cut_off")
        case "monitoring gap":
            world.outage("kube", lasts="3m")
        case "pause":
            world.operator.pause()
    world.run("4m50s")
    assert all(pod.untouched for pod in pods)


# What they share.


def test_a_bad_node_image_is_named_in_one_warning():
    with World({"apps": 9}) as world:
        for machine in world.pools["apps"][:6]:
            machine.node.label(IMAGE_LABEL, "AKSUbuntu-202612.01.0")
            world.clock.after(machine.id.name + "0s", machine.fail, "ContainerRuntimeProblem")
        world.run("15m")
        (alert,) = world.alerts()
        assert (alert.severity, len(alert.nodes)) == ("warning", 6)
        assert "6 nodes have ContainerRuntimeProblem" in alert.text
        assert "node image AKSUbuntu-202612.01.0 (6 of its 6 nodes)" in alert.text
        assert "node image upgrades" in alert.advice


def test_the_upgrade_that_made_them_is_named(world, apps):
    upgrade = apps.upgrade(surge_takes="1m")
    world.run_until(lambda: sum(len(each.nodes) > 1 for each in apps) >= 4)
    for machine in [each for each in apps if each.node and each.node.created > upgrade.began][:4]:
        machine.fail("KubeletProblem", fixed_by="nothing")
    world.run("7m")
    (alert,) = world.alerts("mass_failure")
    assert "They share the upgrade of pool apps" in alert.text


def test_a_subnet_that_two_pools_share_is_named(world):
    for name in ("spot", "win"):
        world.pools[name].subnet = "edge"
        for machine in world.pools[name]:
            machine.fail("cut_off")
    world.run("3m")
    (alert,) = world.alerts()
    assert "subnet shop/edge (4 of its 4 nodes)" in alert.text
    assert "network security group" in alert.advice


def test_a_few_nodes_with_nothing_in_common_are_no_event():
    with World({"apps": 30}) as world:
        for machine in world.pools["apps"][:3]:
            machine.fail()
        world.run("8m")
        assert opened(world) == ()


def test_nodes_that_are_scaled_down_are_no_event(world, apps):
    for machine in apps[:6]:
        machine.stop()
    world.run("8m")
    assert opened(world) == ()


def test_two_symptoms_are_two_events(world, apps):
    for machine in world.pools["system"]:
        machine.fail("KernelDeadlock")
    world.run("10m")
    for machine in apps[:4]:
        machine.fail("hung")
    world.run("3m")
    assert [(each.symptom, each.size) for each in opened(world)] == [
        ("KernelDeadlock", 3),
        ("down", 4),
    ]
    assert [each.reason for each in world.alerts()] == ["mass_failure", "breaker_open"]


# One after another, and what is left of one.

PAGES = "alerts: {routes: [{channel: oncall, kind: pagerduty, severity: critical}]}"


def with_pages(world):
    world.add_channels("pagerduty", "oncall")
    world.configure(PAGES)


def test_a_second_zone_is_an_event_of_its_own_and_no_monitoring_gap(world, shop):
    with_pages(world)
    webs = one_on_each(shop, world.in_zone("3"))
    world.lose_zone("1", reported_after="30s")
    world.run("8m")
    world.lose_zone("3", reported_after="30s")
    world.run("5m")
    assert max(web.downtime for web in webs) <= span(72)
    first, second = world.alerts()
    assert ("zone westeurope-1" in first.text, "zone westeurope-3" in second.text) == (True, True)
    assert len(world.pagerduty.open) == 2


def test_a_straggler_is_alerted_on_by_itself_and_hides_no_later_failure(world, shop, apps):
    with_pages(world)
    straggler, *others = zone = world.in_zone("1")
    shop.stateful_set("db", on=straggler)
    straggler.lose_host()
    for machine in others:
        machine.lose_host(heals_after="7m")
    world.run("20m")
    (page,) = world.pagerduty.open
    assert (opened(world), straggler.name in page["payload"]["summary"]) == ((), True)
    shop.deployment("web", on=[zone[-1]], min_available=1)
    zone[-1].fail("hung")
    world.run("12m")
    assert [alert.node for alert in world.alerts("PodsFailedOver")] == [zone[-1].name]


def test_its_page_lasts_while_its_nodes_are_down_though_the_breaker_closes(world, shop):
    with_pages(world)
    zone = world.lose_zone("1")
    world.run("8m")
    for machine in zone:
        machine.node.label("nodemend/skip")
    world.run("15m")
    assert (len(world.alerts("breaker_cleared")), len(world.pagerduty.open)) == (0, 1)
    for machine in zone:
        machine.node.label("nodemend/skip", None)
    world.run("5m")
    assert len(world.alerts()) == 1


def test_a_breakers_alert_does_not_speak_for_another_symptom(world, apps):
    world.configure("health: {conditions: {KernelDeadlock: {action: repair}}}")
    for machine in world.pools["system"]:
        machine.fail("cut_off")
    world.run("4m")
    for machine in apps[:5]:
        machine.fail("KernelDeadlock")
    world.run("3m")
    assert "5 nodes have KernelDeadlock" in world.alerts("mass_failure")[0].text


def test_a_pool_with_routes_of_its_own_is_told_too(world, apps):
    world.configure("pools: {spot: {alerts: {routes: [{channel: oncall}]}}}")
    for machine in (*apps[:4], *world.pools["spot"]):
        machine.fail("ReadonlyFilesystem")
    world.run("8m")
    assert {post.channel for post in world.teams.posts} == {"default", "oncall"}


def test_a_node_that_fails_minutes_later_and_shares_nothing_has_its_own_cards(world, shop, apps):
    world.configure("guards: {max_unhealthy: 100%}")
    for machine in world.pools["system"]:
        machine.fail("cut_off")
    world.run("4m")
    shop.deployment("web", on=[apps[0]])
    apps[0].fail("hung")
    world.run("2m")
    assert [each.size for each in opened(world)] == [3]
    assert [alert.node for alert in world.alerts("PodsFailedOver")] == [apps[0].name]


def test_a_breaker_that_opens_again_after_its_all_clear_is_news(world):
    world.configure("guards: {shared_fault_within: 3m, settle_for: 2m}")
    world.operator.pause()
    stays, returns, _ = world.pools["system"]
    for machine in (stays, returns):
        machine.fail(fixed_by="nothing")
    world.run("4m")
    returns.mend()
    world.run("2m")
    returns.fail(fixed_by="nothing")
    world.run("2m")
    reasons = [each.reason for each in world.alerts() if each.reason.startswith("breaker")]
    assert reasons == ["breaker_open", "breaker_cleared", "breaker_open"]
