"""A few cells of `./dev bench --only workloads`, on the real control plane.

They are judged by what happened and in which order, never by how long it took. Every limit is far
away, so a loaded machine makes them slower and does not change the result.
"""

from concurrent.futures import ThreadPoolExecutor
from copy import replace

import pytest

from benchmarks.workloads.arena import open_arena
from benchmarks.workloads.catalogue import SHAPES
from benchmarks.workloads.cells import Cell, Ending, Event, Way
from benchmarks.workloads.times import Times
from benchmarks.workloads.trial import run_cell

pytestmark = pytest.mark.sandbox
TIMES = Times(speedup=30, drain=300, recovery=120)
CELLS = (
    ("rollout-canary", Event.REDEPLOY, Way.ALONE),
    ("rollout-canary", Event.REDEPLOY, Way.FULL),
    ("istio", Event.REPAIR, Way.FULL),
    ("full-quota-pair", Event.REDEPLOY, Way.FULL),
    ("data-emptydir", Event.REPAIR, Way.ALONE),
    ("data-emptydir", Event.REPAIR, Way.DEFAULTS),
    ("kafka-together", Event.REPAIR, Way.DEFAULTS),
    ("postgres-together", Event.REPAIR, Way.DEFAULTS),
)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Starts every cell, and returns a function that waits for one of them."""
    folder = tmp_path_factory.mktemp("comparison")
    with ThreadPoolExecutor(len(CELLS)) as threads, open_arena(folder, TIMES) as arena:

        def start(name, event, way):
            quick = replace(SHAPES[name], start=0.3, stop=0.3)
            return threads.submit(run_cell, arena, Cell(quick, event, way))

        running = {cell: start(*cell) for cell in CELLS}

        def finished(*cell):
            result = running[cell].result()
            print(*result.story, sep="\n")
            assert result.ending is Ending.DONE
            assert not result.ran_twice
            return result

        yield finished
    assert (folder / "logs/simulators.log").read_text() == ""


def test_surge_keeps_a_rollout_up_that_kubectl_takes_down(outcome):
    assert outcome("rollout-canary", Event.REDEPLOY, Way.ALONE).down > 0
    assert outcome("rollout-canary", Event.REDEPLOY, Way.FULL).down == 0


def test_a_pod_with_a_sidecar_is_moved_before_its_vm_restarts(outcome):
    result = outcome("istio", Event.REPAIR, Way.FULL)
    assert (result.down, result.below_budget) == (0, 0)


def test_under_a_full_quota_surge_backs_out_and_the_pods_leave_in_turn(outcome):
    result = outcome("full-quota-pair", Event.REDEPLOY, Way.FULL)
    assert (result.down, result.below_budget) == (0, 0)


def test_a_restart_keeps_the_data_that_kubectl_deletes(outcome):
    assert outcome("data-emptydir", Event.REPAIR, Way.ALONE).lost_data
    assert not outcome("data-emptydir", Event.REPAIR, Way.DEFAULTS).lost_data


def test_strimzi_moves_its_brokers_one_by_one_before_the_restart(outcome):
    result = outcome("kafka-together", Event.REPAIR, Way.DEFAULTS)
    assert (result.down, result.below_budget) == (0, 0)


def test_the_replica_leaves_so_that_cloudnative_pg_can_switch_over(outcome):
    assert outcome("postgres-together", Event.REPAIR, Way.DEFAULTS).down == 0
