"""Which cells fail the comparison, and how its table shows them."""

import math

import pytest

from benchmarks.workloads import table, verdict
from benchmarks.workloads.catalogue import SHAPES
from benchmarks.workloads.cells import Ending, Event, Outcome, Way
from benchmarks.workloads.times import Times

TIMES = Times()
AKS = Outcome(10, 0)


def compared(ours, aks=AKS, *, again=None, shape="lone", event=Event.REPAIR):
    outcomes = {Way.ALONE: aks, Way.AGAIN: again or aks, Way.DEFAULTS: aks, Way.FULL: ours}
    return verdict.Comparison(SHAPES[shape], event, outcomes)


@pytest.mark.parametrize(
    ("comparison", "why"),
    [
        (compared(Outcome(11.5, 0)), "no Ready pod"),
        (compared(Outcome(math.inf, 0)), "no Ready pod"),
        (compared(Outcome(0, 2)), "below its budget"),
        (compared(Outcome(0, 0, lost_data=True)), "lost data"),
        (compared(Outcome(0, 0, ran_twice=True)), "ran twice"),
        (compared(Outcome(0, 0, ending=Ending.STUCK)), "neither finished"),
        (compared(Outcome(0, 0, ending=Ending.ASKED)), "asked a person"),
        (compared(Outcome(30, 5), Outcome(10, 0, lost_data=True)), "below its budget"),
    ],
)
def test_a_cell_is_worse(comparison, why):
    (miss,) = verdict.worse_than_aks([comparison], TIMES)
    assert miss.cell.way is Way.FULL
    assert why in miss.why


@pytest.mark.parametrize(
    "comparison",
    [
        pytest.param(compared(Outcome(10.9, 0)), id="within a second"),
        pytest.param(compared(Outcome(15, 0), again=Outcome(13, 0)), id="within the noise"),
        pytest.param(compared(Outcome(math.inf, 0), Outcome(math.inf, 0)), id="both stay down"),
        pytest.param(compared(Outcome(30, 0), Outcome(10, 0, lost_data=True)), id="keeps data"),
        pytest.param(compared(Outcome(30, 0), event=Event.BLIP), id="the blip"),
        pytest.param(
            compared(Outcome(0, 0, ending=Ending.ASKED), shape="do-not-disrupt"), id="protected"
        ),
    ],
)
def test_a_cell_is_not_worse(comparison):
    assert not verdict.worse_than_aks([comparison], TIMES)


@pytest.mark.parametrize(
    ("shape", "event", "must_be_zero"),
    [
        ("lone", Event.REDEPLOY, True),
        ("short-grace", Event.PREEMPT, True),
        ("lone", Event.PREEMPT, False),
        ("lone", Event.HUNG, False),
        ("recreate", Event.REDEPLOY, False),
        ("full-quota", Event.REDEPLOY, False),
    ],
)
def test_surge_must_give_zero_where_there_is_room_and_time(shape, event, must_be_zero):
    comparison = compared(Outcome(0.01, 0), shape=shape, event=event)
    assert bool(verdict.down_in_spite_of_surge([comparison], TIMES)) == must_be_zero


@pytest.mark.parametrize(
    ("ours", "shape", "is_close"),
    [
        (Outcome(13, 0), "disk", True),
        (Outcome(10, 0), "disk", False),
        (Outcome(15, 0), "disk", False),
        (Outcome(13, 0, lost_data=True), "disk", False),
        (Outcome(13, 0), "lone", False),
    ],
)
def test_only_a_cell_that_is_a_little_slow_is_measured_again(ours, shape, is_close):
    assert bool(verdict.close_calls([compared(ours, shape=shape)], TIMES)) == is_close


def test_the_table_hides_no_short_gap_no_loss_and_no_miss():
    aks = Outcome(math.inf, 7.4, lost_data=True, ending=Ending.ASKED)
    comparisons = [compared(Outcome(0.2, 0), aks)]
    misses = verdict.down_in_spite_of_surge(comparisons, TIMES)
    row = table.results(comparisons, misses).splitlines()[-1]
    assert row == "| `lone` | ∞ (7) lost asks / ∞ (7) lost asks / **<1** |"
