"""The instance that watches the nodes does the frequent work, for as long as it has the timer."""

from functools import partial

import pytest

from shared.model.alert_rows import OUTBOX
from shared.periodic import chores
from tests.world.clock import at
from tests.world.host import WATCHER
from tests.world.world import World


def rounds_of_alerts(world):
    def reads_the_outbox(_, prefix, *__):
        return prefix == OUTBOX.row("")

    return world.wire.watch("table.query", when=reads_the_outbox).hits


@pytest.mark.parametrize("conditions", ["watch", "poll"])
def test_alerts_keep_their_own_period_whatever_the_timers_is(conditions):
    with World(policy={"app": {"poll_every": "2m"}}, conditions=conditions) as world:
        rounds = rounds_of_alerts(world)
        world.run("5m")
    assert rounds == [at(10 * number) for number in range(31)]


def test_an_instance_stops_its_chores_once_its_timer_has_stopped_firing(world):
    rounds = rounds_of_alerts(world)
    world.skip("10m")
    assert rounds == [at("10s"), at("20s"), at("30s")]
    world.run("30s")
    assert rounds[3:] == [at("10m30s")]


def test_a_cluster_whose_chores_hang_delays_no_alert_and_no_other_clusters_repair(world):
    other = world.add_cluster()

    def of_the_first(partition, prefix, *_):
        return partition == world.id.key and prefix in ("repair|", "drain|", "request|")

    world.wire.stall("table.query", "1d", times=100, when=of_the_first)
    vm = other.pools["apps"][0]
    vm.fail()
    world.run("25m")
    assert other.repair(vm).outcome == "recovered"
    assert other.rows(OUTBOX) == {}


def test_a_chore_that_hits_a_bug_is_alerted_on_and_goes_on(world):
    def reads_requests(_, prefix, *__):
        return prefix == "request|"

    bug = world.wire.fail("table.query", KeyError("bug"), times=2, when=reads_requests)
    world.run("20s")
    assert bug.hits == [at("10s"), at("20s")]
    assert len(world.alerts("internal_error")) == 1


def test_a_chore_that_got_no_thread_is_started_again_by_the_next_tick(world, monkeypatch):
    services, steps = world.host.instances[WATCHER][0].services, []

    def no_thread(_):
        raise RuntimeError("can't start new thread")

    repeat = partial(chores.of(services).repeat, "probe", None, lambda: steps.append(world.now))
    with monkeypatch.context() as patched:
        patched.setattr(services, "background", no_thread)
        with pytest.raises(RuntimeError):
            repeat()
    repeat()
    world.run(0)
    assert steps == [at(0)]
