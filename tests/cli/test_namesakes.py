"""A name that matches in several clusters is never taken for all of them in silence."""

import pytest

from shared.model.repair_rows import HANDOVERS


@pytest.fixture
def twins(world, windows):
    """Two Windows machines, both named as AKS names the first of such a pool."""
    other = world.add_cluster(pools={"win": 1}).pools["win"][0]
    other.node.delete()
    other.name = windows.name
    other.register(long_ago=True)
    world.run("1m")
    return windows, other


@pytest.mark.parametrize("command", ["repair", "drain"])
def test_a_request_needs_the_cluster_and_reaches_only_that(world, terminal, twins, command):
    ours, other = twins
    refused = getattr(terminal, command)(ours)
    assert (refused.exit_code, "each of aks-blog, aks-shop" in refused.text) == (2, True)
    assert "--cluster aks-blog" in getattr(terminal, command)(ours, cluster="aks-blog").text
    world.run("20s")
    assert (ours.node.cordoned, other.node.cordoned) == (False, True)


def test_a_name_of_one_cluster_is_enough_unless_another_cannot_be_read(world, terminal, twins, vm):
    outage = world.outage("kube", site=twins[1].world)
    assert "aks-blog may have one too" in terminal.drain(vm).text
    outage.end()
    assert terminal.drain(vm).data["cluster"] == "aks-shop"


def test_cancel_and_resume_need_the_cluster(world, terminal, twins):
    ours, other = twins
    for machine in twins:
        machine.fail(fixed_by="nothing")
    world.run_until(lambda: ours.calls and other.calls)
    assert terminal.cancel(ours.name).exit_code == 2
    assert [terminal.cancel(ours.name, m.world.id.name).exit_code for m in twins] == [0, 0]
    assert terminal.resume(node=ours.name).exit_code == 2
    terminal.resume(node=ours.name, cluster="aks-blog")
    assert [len(machine.world.rows(HANDOVERS)) for machine in twins] == [1, 0]


@pytest.mark.parametrize("kind", ["node", "pool"])
def test_a_pause_says_which_clusters_it_covers(terminal, twins, kind):
    scope = {kind: twins[0].name if kind == "node" else "win"}
    assert "each of aks-shop, aks-blog" in terminal.pause(**scope).data["warnings"][0]
    assert len(terminal.resume(**scope).data["ended"]) == 1
    for cluster in ("aks-shop", "aks-blog"):
        assert terminal.pause(cluster=cluster, **scope).data["warnings"] == []
    assert terminal.resume(**scope).exit_code == 2
