"""`pause` and `resume` with shell-style patterns."""

import pytest

from shared.model.cluster_rows import PAUSES
from shared.model.kinds import APP
from shared.model.repair_rows import HANDOVERS
from shared.table.transaction import Change, Transaction


def stored(world):
    return Transaction(world.table, APP).all(PAUSES)


def test_a_pattern_holds_the_clusters_that_it_matches_until_it_is_resumed(world, terminal, vm):
    prod = world.add_cluster("AKS-Prod-1", {"apps": 10}).pools["apps"][0]
    paused = terminal.pause(cluster="aks-prod-*")
    assert (paused.data["matches"], paused.data["warnings"]) == (["AKS-Prod-1"], [])
    assert "`nodemend resume --cluster 'aks-prod-*'`" in paused.text
    vm.fail()
    prod.fail()
    world.run("8m")
    assert (vm.steps, prod.steps) == (["restart"], [])
    assert "repairs on cluster aks-prod-* until" in terminal.status().text

    one = terminal.resume(cluster="aks-prod-1")
    assert "Still covered by the pause of repairs on cluster aks-prod-*" in one.text
    assert (one.data["ended"], terminal.resume(cluster="aks-shop").data["covered_by"]) == ([], [])
    assert len(terminal.resume(cluster="AKS-prod-*").data["ended"]) == 1
    world.run("1m")
    assert prod.steps == ["restart"]


@pytest.mark.parametrize(
    ("scope", "count"),
    [({"pool": "a*"}, 1), ({"node": "*apps*[0-2]"}, 3), ({"pool": "app?", "node": "*0"}, 1)],
)
def test_a_pattern_for_pools_or_nodes_holds_a_repair(world, terminal, apps, scope, count):
    assert len(terminal.pause(**scope).data["matches"]) == count
    assert not any("?" in key for key in stored(world))
    apps[0].fail()
    world.run("7m")
    assert apps[0].steps == []
    assert len(terminal.resume(node=apps[0].name).data["covered_by"]) == 1
    assert (len(terminal.resume(**scope).data["ended"]), stored(world)) == (1, {})


@pytest.mark.parametrize(
    "scope", [{"cluster": "prod-*"}, {"pool": "a[0-9"}, {"node": "a|*"}, {"cluster": "/x/*"}]
)
def test_a_malformed_pattern_or_one_for_no_cluster_pauses_nothing(world, terminal, scope):
    assert (terminal.pause(**scope).exit_code, stored(world)) == (2, {})


@pytest.mark.parametrize("kind", ["pool", "node"])
def test_a_pattern_for_no_pool_or_node_is_stored_with_a_warning(world, terminal, kind):
    (warning,) = terminal.pause(**{kind: "gpu*"}).data["warnings"]
    assert (f"known to have a {kind} gpu*" in warning, len(stored(world))) == (True, 1)


def test_a_pattern_takes_back_no_node(world, terminal, vm):
    vm.fail(fixed_by="nothing")
    world.run_until(lambda: vm.calls)
    terminal.cancel(vm.name)
    assert "takes back no node" in terminal.resume(node="*").text
    assert len(world.rows(HANDOVERS)) == 1


def test_an_unreadable_pause_keeps_its_pattern(world, terminal):
    world.table.commit(APP, [Change(PAUSES.row("|app~|"), "{", None)])
    assert terminal.status().data["pauses"][0]["pool"] == "app?"
    assert terminal.resume(pool="app?").data["removed_rows"]
