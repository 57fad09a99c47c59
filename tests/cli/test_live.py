"""The operators' commands, against the running app."""

import json

import pytest

from sandbox.cloud.identity import AKS

pytestmark = pytest.mark.sandbox
OPERATOR = "operator@example.com"


def of(items, name, key="node"):
    return next((item for item in items if item[key] == name), {})


@pytest.fixture(autouse=True)
def _no_pause_outlives_its_test(ask):
    yield
    for pause in ask("status")["pauses"]:
        ask("resume", *(f"--{k}={pause[k]}" for k in ("cluster", "pool", "node") if pause[k]))


@pytest.fixture
def until(box, ask):
    """Waits until `status` has the node under a heading, with these values."""

    def wait(heading, node, **values):
        def look():
            found = of(ask("status")[heading], node)
            return found if found and values.items() <= found.items() else None

        return box.wait_for(look, timeout=60, every=0.3)

    return wait


def test_a_pause_holds_a_repair_and_the_records_tell_its_story(box, live, ask, until, new_pool):
    pool, (node,) = new_pool()
    paused = ask("pause", "--node", node.upper(), "--reason", "[b]look\x1b[2J", "--for", "1h")
    assert (paused["pause"]["node"], paused["pause"]["by"]) == (node, OPERATOR)
    assert paused["warnings"] == []
    ask("pause", "--cluster", "AKS-SHOP", "--pool", pool, "--reason", "upgrade")
    box.break_node(node)
    until("holds", node, reason="paused")
    assert of(ask("explain", "--live")["nodes"], node, "name")["reason"] == "paused"
    text = live("status").stdout
    assert f"{node} in aks-shop: paused" in text
    assert "[b]look [2J" in text

    resumed = ask("resume", "--node", node)
    assert [pause["node"] for pause in resumed["ended"]] == [node]
    assert [pause["pool"] for pause in resumed["covered_by"]] == [pool]
    assert box.arm_calls(node) == []
    assert ask("resume", "--pool", pool)["pauses"] == []

    box.wait_for(lambda: ask("history", node)["summary"]["repairs"].get("recovered"), 60, 0.3)
    history = ask("history", node)
    (repair,) = history["incidents"]
    assert repair["timeline"][0]["reason"] == "RepairStarted"
    assert history["summary"]["steps"]["restart"] == {"tried": 1, "cured": 1}
    assert history["summary"]["time_to_repair"]["median_seconds"] > 0
    assert "Restart cured 1 of 1" in live("history", node).stdout
    assert ask("history", node, "--since", "1ms")["incidents"] == []

    for name in (node, repair["id"], repair["id"][:-3]):
        assert ask("evidence", name)["evidence"][0]["before"] == "restart"
    assert "no space left on device" in live("evidence", node).stdout


def test_status_counts_an_unhealthy_node_that_the_breaker_does_not(box, ask, until, new_pool):
    _, (node,) = new_pool()
    box.kubectl("label", "node", node, "nodemend/skip=true")
    box.break_node(node)
    until("holds", node, reason="skipped")
    status = ask("status")
    assert status["clusters"][0]["unhealthy"] >= len(status["holds"]) >= 1


def test_approve_deny_and_taking_a_node_back(box, live, ask, until, new_pool):
    _, (approved, denied) = new_pool(2, "careful")
    box.break_node(approved, denied)
    waiting = until("incidents", approved, state="awaiting_approval")
    until("incidents", denied, state="awaiting_approval")
    verdict = of(ask("explain", "--live")["nodes"], approved, "name")
    assert (verdict["action"], verdict["reason"]) == ("hold", "awaiting_approval")
    assert "Several incidents" in live("approve", "repair-").stderr

    assert ask("approve", waiting["id"])["by"] == OPERATOR
    assert live("deny", waiting["id"]).exit_code == 2
    assert ask("deny", denied)["answer"] == "denied"
    handover = until("handovers", denied)
    assert f"denied by {OPERATOR}" in handover["message"]
    box.wait_for(lambda: box.arm_calls(approved))
    assert box.arm_calls(denied) == []

    assert ask("resume", "--node", denied)["handovers"][0]["incident"] == handover["incident"]
    assert until("incidents", denied)["id"] != handover["incident"]


def test_a_drain_that_came_by_event_grid_shows(box, ask, until, new_pool):
    _, (node,) = new_pool()
    box.event(node, "Redeploy", 600, via="eventgrid")
    until("incidents", node, kind="drain", state="waiting")
    assert of(ask("explain", "--live")["nodes"], node, "name")["reason"] == "drain_not_due"


def test_a_paused_drain_and_a_vm_that_never_joined_show(box, ask, until, new_pool):
    pool, (drained, unjoined) = new_pool(2)
    ask("pause", "--pool", pool, "--drains", "--reason", "test")
    box.event(drained, "Redeploy", 14)
    box.break_node(unjoined, kind="never-joined")
    until("incidents", drained, state="paused")
    assert "Drains are paused" in of(ask("explain")["nodes"], drained, "name")["message"]
    until("holds", unjoined, fault="never_joined")
    assert "no Node" in of(ask("explain")["nodes"], unjoined, "name")["message"]
    ask("resume", "--pool", pool)


def test_explain_runs_the_deployed_policy_or_falls_back_to_the_last_scan(
    box, nodemend, ask, until, new_pool, deployed, monkeypatch
):
    _, (node,) = new_pool()
    ask("pause", "--reason", "everything")
    box.break_node(node)
    until("holds", node, reason="paused")
    # Under the default policy it would not be due for five minutes.
    fresh = json.loads(nodemend("explain", "--live", "-o", "json").stdout)
    monkeypatch.setenv("REFUSED", AKS[0])
    result = nodemend("explain", "--live", "-o", "json")
    assert "the last scan stored" in result.stderr
    for printed, source in ((fresh, "live"), (json.loads(result.stdout), "stored")):
        assert printed["clusters"][0]["source"] == source
        assert of(printed["nodes"], node, "name")["reason"] == "paused"
    assert len(ask("resume")["ended"]) == 1


def test_the_nodes_of_a_selector_are_drained_in_turn_until_one_cancel(live, ask, new_pool):
    pool, nodes = new_pool(3)
    asked = ask("drain", "-l", f"kubernetes.azure.com/agentpool={pool}", "--reason", "x", "--yes")
    states = [(each["node"], each["state"]) for each in asked["nodes"]]
    assert states == list(zip(sorted(nodes), ("started", "held", "held"), strict=True))
    assert f"cancel {asked['batch']}" in live("status").stdout
    assert len(ask("cancel", asked["batch"])["withdrawn"]) == 2


def test_a_pattern_is_a_key_that_the_table_takes(ask):
    scope = "--cluster", "aks-sh?p", "--pool", "sys[a-z]*"
    assert ask("pause", *scope, "--reason", "x")["matches"] == ["system in aks-shop"]
    assert len(ask("resume", *scope)["ended"]) == 1


def test_a_pause_on_an_unknown_name_warns(box, ask):
    node = box.nodes("system")[0]
    for scope, warning in (
        (["--pool", "typo"], "pool typo"),
        (["--node", "typo"], "node typo"),
        (["--pool", "apps", "--node", node], "is in pool system"),
    ):
        assert warning in ask("pause", *scope, "--reason", "test")["warnings"][0]
        assert ask("pause", *scope, "--reason", "again")["replaced"]["reason"] == "test"
        assert len(ask("resume", *scope)["ended"]) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pause", "--reason", "x", "--node", ""], "--node '' is refused"),
        (["pause", "--reason", "x", "--pool", "a|b"], "--pool 'a|b' is refused"),
        (["pause", "--reason", "x", "--node", "a/b"], "is refused"),
        (["pause", "--reason", "x", "--cluster", ""], "It watches aks-shop"),
        (["pause", "--reason", " "], "--reason is empty"),
        (["pause", "--reason", "x", "--for", "4"], "needs a unit"),
        (["pause", "--reason", "x", "--until", "2020-01-01T00:00Z"], "has passed"),
        (["pause", "--reason", "x", "--for", "1h", "--until", "2999-01-01T00:00Z"], "not both"),
        (["drain", "--reason", "x"], "Give one or more nodes"),
        (["drain", "a", "A", "--reason", "x"], "Named more than once: a."),
        (["approve", "nobody"], "No open repair"),
        (["approve", ""], "Name a node"),
        (["evidence", "nobody"], "No repair matches"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(live, ask, arguments, cause):
    result = live(*arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert ask("status")["pauses"] == []
