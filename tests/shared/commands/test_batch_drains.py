"""`nodemend drain` for several nodes: the real command, against the app on the stepped clock."""

import pytest

from shared.model.kube_objects import POOL_LABEL
from shared.model.requests import MOST_NODES, REQUESTS
from tests.world.clock import span


def cordoned(machines):
    return [n for n, machine in enumerate(machines) if machine.node.cordoned]


def states(command):
    return [each["state"] for each in command.data["nodes"]]


def test_nodes_take_turns_in_the_order_given_and_each_has_its_whole_time(world, terminal, apps):
    chosen = [apps[2], apps[0], apps[1]]
    pods = [machine.add_pod() for machine in chosen]
    command = terminal.drain_several(*chosen, length="3m")
    assert (command.exit_code, states(command)) == (0, ["started", "held", "held"])
    assert "3 nodes, 1 at a time (drain.max_optional). The last begins in about 6m" in command.text
    assert f"in this order: {apps[0]}, {apps[1]}." in terminal.status().text
    seen = []
    for _ in range(66):
        seen.append(cordoned(chosen))
        world.run("10s")
    assert list(dict.fromkeys(str(each) for each in seen if each)) == ["[0]", "[1]", "[2]"]
    drains = [world.drain(machine) for machine in chosen]
    assert [drain.closed - drain.opened for drain in drains] == [span("3m")] * 3
    assert all(pod.gone for pod in pods)
    assert {alert.reason for alert in world.alerts()} == {"DrainStarted", "DrainDrained"}


def test_each_pool_has_its_own_cap_and_a_lone_drain_counts(world, terminal, apps):
    world.configure("drain: {max_optional: 30%}")
    terminal.drain(apps[9], "1h")
    command = terminal.drain_several(*apps[:4], world.pools["system"][0])
    assert states(command) == ["started", "started", "held", "held", "started"]
    assert f"{apps[2]}, pool apps, VM {apps[2].id.label}: in about 59m" in command.text


def test_the_app_resolves_a_selector(world, terminal, apps):
    for machine in apps[3], apps[1]:
        machine.node.edit(labels=machine.node.labels | {"disk": "old"})
    command = terminal.drain_several(selector=f"disk in (old, bad),{POOL_LABEL}!=spot")
    assert [each["node"] for each in command.data["nodes"]] == [apps[1].name, apps[3].name]


def test_a_node_may_wait_for_longer_than_a_lone_request_does(world, terminal, apps):
    terminal.drain_several(apps[0], apps[1], length="3h")
    world.skip("179m")
    world.run("3m")
    assert cordoned(apps) == [1]


def test_a_node_whose_turn_is_a_day_late_is_dropped_with_an_alert(world, terminal, apps):
    world.operator.pause("2d", drains=True)
    assert states(terminal.drain_several(apps[0], apps[1], length="1m")) == ["held", "held"]
    world.skip("25h")
    world.run("20s")
    assert (len(world.alerts("request_dropped")), cordoned(apps)) == (2, [])


def test_cancel_stops_the_whole_batch_and_no_other_drain(world, terminal, apps):
    world.configure("drain: {max_optional: 30%}")
    terminal.drain(apps[9])
    batch = terminal.drain_several(*apps[:5]).data["batch"]
    world.run("10s")
    done = terminal.cancel(batch).data
    assert (len(done["cancelled"]), len(done["withdrawn"])) == (2, 3)
    world.run("2m")
    assert cordoned(apps) == [9]


def test_cancelling_one_node_gives_the_next_its_turn(world, terminal, apps):
    batch = terminal.drain_several(*apps[:3]).data["batch"]
    terminal.cancel(apps[1].name)
    assert f"`nodemend cancel {batch}`" in terminal.cancel(apps[0].name).text
    world.run("2m")
    assert cordoned(apps) == [2]


def test_a_node_that_has_gone_by_its_turn_is_passed_over(world, terminal, apps):
    first, second, third = apps[:3]
    terminal.drain_several(first, second, third, length="1m")
    second.remove(node_lingers=0)
    world.run("90s")
    assert (third.node.cordoned, len(world.alerts("request_dropped"))) == (True, 1)


def test_a_drain_for_a_reboot_gets_the_next_place(world, terminal, apps):
    world.configure("drain: {events: {reboot: drain}, lead_time: 15m}")
    terminal.drain_several(apps[0], apps[1], length="2m")
    apps[5].schedule("Reboot", "15m")
    world.run("3m")
    assert cordoned(apps) == [5]


def test_the_plan_says_when_a_pool_is_left_with_no_schedulable_node(world, terminal):
    world.configure("drain: {max_optional: 100%}")
    command = terminal.drain_several(selector=f"{POOL_LABEL}=spot")
    assert "leaves pool spot with NO schedulable node" in command.text
    assert states(command) == ["started", "started"]


def test_a_node_that_has_become_its_pools_last_waits_for_another(world, terminal):
    first, second = world.pools["spot"]
    assert "NO schedulable" not in terminal.drain_several(first, second, length="1m").text
    world.run("10s")
    first.fail()
    terminal.cancel(first.name)
    world.run("3m")
    assert not second.node.cordoned
    assert "last schedulable node of its pool" in terminal.status().text
    first.mend()
    world.run("30s")
    assert second.node.cordoned


def test_a_node_that_is_drained_already_gets_the_new_time_and_takes_no_turn(world, terminal, apps):
    terminal.drain(apps[0], "1m")
    command = terminal.drain_several(apps[1], apps[0], length="1h")
    assert states(command) == ["held", "started"]
    assert "in about 1h" in command.text
    terminal.cancel(command.data["batch"])
    world.run("2m")
    assert cordoned(apps) == []


def test_those_further_back_cost_no_reads(world, terminal, apps):
    terminal.drain_several(*apps[:6])
    world.run("30s")
    changes = len(world.table.changes)
    world.run("1m")
    written = {c.key for c in world.table.changes[changes:] if c.key.startswith(REQUESTS.row(""))}
    assert len(written) == 1


def test_declining_leaves_nothing(world, terminal, apps):
    command = terminal.drain_several(*apps[:2], at_the_prompt=lambda: False)
    assert (command.exit_code, states(command)) == (1, ["declined"] * 2)
    assert (list(world.rows(REQUESTS)), world.kube.patches) == ([], [])


def test_a_node_cannot_wait_in_two_batches(terminal, apps):
    terminal.drain_several(*apps[:2])
    assert f"Already waiting for a drain: {apps[1]}" in terminal.drain_several(*apps[1:3]).text


@pytest.mark.parametrize(
    ("nodes", "options", "policy", "says"),
    [
        ([0, "typo"], {}, "", "It has no node typo."),
        (["one", "two"], {}, "", "There is no node among one, two in aks-shop."),
        ([0, 1, 0], {}, "", "Named more than once"),
        ([f"n{n}" for n in range(MOST_NODES + 1)], {}, "", "drains at most 50"),
        ([], {"selector": "disk=none"}, "", "There is no node with disk=none in aks-shop."),
        ([], {"selector": "disk in old"}, "", "'disk in old' is not KEY=VALUE"),
        ([], {"selector": " "}, "", "it is empty"),
        ([0], {"selector": "a=b"}, "", "or else --selector"),
        ([], {"selector": "!x"}, "pools: {spot: {mode: observe}}", "is in observe mode"),
        ([0, 1], {}, "drain: {max_optional: 0}", "drain.max_optional is 0"),
        ([0, 1, 2], {"length": "20d"}, "", "would wait over 30d"),
    ],
)
def test_a_mistake_starts_nothing(world, terminal, apps, nodes, options, policy, says):
    if policy:
        world.configure(policy)
    command = terminal.drain_several(*(apps[n] if n in (0, 1, 2) else n for n in nodes), **options)
    assert (command.exit_code, says in command.text) == (2, True), command.text
    assert (list(world.rows(REQUESTS)), world.kube.patches) == ([], [])


def test_a_selector_for_too_many_nodes_or_for_two_clusters_is_refused(world, terminal):
    world.add_cluster(pools={"apps": MOST_NODES + 1})
    selector = f"{POOL_LABEL}=apps"
    assert "Add --cluster" in terminal.drain_several(selector=selector).text
    assert "That is 51 nodes" in terminal.drain_several(selector=selector, cluster="aks-blog").text


def test_the_largest_batch_is_one_plan_that_shows_the_unusual_pods(world, terminal):
    machines = world.add_cluster(pools={"big": MOST_NODES}).pools["big"]
    for n in range(30):
        machines[0].add_pod(f"web{n}")
    machines[0].add_pod("z-cache", empty_dir=True)
    world.run("1m")
    command = terminal.drain_several(selector=f"{POOL_LABEL}=big", length="10m")
    assert states(command) == ["started"] * 5 + ["held"] * 45
    first = command.data["nodes"][0]
    assert (first["pods"][0]["pod"], first["more_pods"]) == ("shop/z-cache", 16)
    assert len(terminal.cancel(command.data["batch"]).data["withdrawn"]) == 45
