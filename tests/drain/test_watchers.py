"""How clusters are shared among the timers that watch them."""

import contextvars
import logging

import pytest

from drain.intake import watchers
from shared import telemetry


@pytest.mark.parametrize(
    ("clusters", "busy"), [(0, 0), (1, 1), (25, 1), (26, 2), (75, 3), (100, 4), (130, 4)]
)
def test_each_cluster_has_one_watcher_and_no_more_timers_run_than_are_needed(clusters, busy):
    shares = [watchers.share_of(timer, range(clusters)) for timer in watchers.TIMERS]
    assert sorted(each for share in shares for each in share) == list(range(clusters))
    assert [bool(share) for share in shares] == [True] * busy + [False] * (4 - busy)


def test_a_watch_lasts_until_the_next_has_begun():
    tick = watchers.TICK.total_seconds()
    assert (watchers.RUN_SECONDS // tick + 1) * tick < watchers.WATCH_SECONDS


def test_a_line_that_is_logged_after_its_run_has_ended_is_kept_for_the_next(caplog):
    caplog.set_level(logging.INFO, "nodemend")
    telemetry.log_late_lines()
    caplog.clear()
    with telemetry.outlasted():
        thread = contextvars.copy_context()
        thread.run(telemetry.log, "in_time", None)
    thread.run(telemetry.log, "late", None)
    assert len(caplog.messages) == 1
    telemetry.log_late_lines()
    assert ['"late"' in line for line in caplog.messages] == [False, True]
