"""Freezes between dates, and when a window next opens. The world's clock starts at 09:00 UTC."""

from datetime import datetime, timedelta

import pytest

from shared.policy.schema import Freeze, Window
from tests.world.clock import at


def freeze(start, end):
    times = (f"{at(offset):%Y-%m-%d %H:%M}" for offset in (start, end))
    return "{{start: {}, end: {}, time_zone: UTC, reason: sale}}".format(*times)


def test_no_attempt_is_made_until_the_last_of_two_freezes_ends(world, vm):
    world.configure(f"guards: {{freezes: [{freeze('10m', '20m')}, {freeze('1m', '10m')}]}}")
    vm.fail(fixed_by="restart")
    world.run("8m")
    verdict = world.verdict(vm)
    assert (verdict.reason, verdict.look_again) == ("change_freeze", at("20m"))
    assert "(sale)" in verdict.message
    world.run_until(lambda: vm.calls)
    assert [call.at for call in vm.calls] == [at("20m")]


def test_a_freeze_that_begins_holds_the_next_step(world, vm):
    world.configure(f"guards: {{freezes: [{freeze('8m', '2h')}]}}")
    vm.fail(fixed_by="reimage")
    world.run("35m")
    assert (len(vm.calls), world.repair(vm).hold) == (1, "change_freeze")


@pytest.mark.parametrize(
    ("utc", "frozen"),
    [
        ("2026-12-19 22:59Z", False),
        ("2026-12-19 23:00Z", True),
        ("2027-01-04 22:59Z", True),
        ("2027-01-04 23:00Z", False),
    ],
)
def test_a_freeze_covers_both_of_its_days_whole_in_its_time_zone(utc, frozen):
    holidays = Freeze(start="2026-12-20", end="2027-01-04", time_zone="Europe/Amsterdam")
    assert holidays.covers(datetime.fromisoformat(utc)) == frozen


@pytest.mark.parametrize("days", [["sun"], ["mon", "sat"]])
def test_the_next_opening_is_when_the_window_is_first_open_across_a_change_of_clocks(days):
    window = Window(days=days, start="22:00", end="06:00", time_zone="Europe/Amsterdam")
    hours = [datetime.fromisoformat("2026-03-20 00:00Z") + timedelta(hours=n) for n in range(500)]
    for now in (hour for hour in hours[:300] if not window.is_open(hour)):
        assert window.next_opening(now) == next(h for h in hours if h > now and window.is_open(h))
