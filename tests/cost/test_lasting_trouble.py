"""Neither a lasting fault nor a restless node makes a run cost actions without end."""

import pytest

from tests.cost import scenes
from tests.world.host import WATCHER
from tests.world.instances import DURABLE


def in_an_hour(world):
    before = world.engine.actions.total()
    world.run("1h")
    return world.engine.actions.total() - before


def on(world, group):
    return lambda *_: world.host.stack[-1].instance.group == group


def test_a_held_repair_whose_node_flaps_soon_stops_being_told_of_each_flap(world, vm):
    scenes.paused_repair(world)
    vm.mend()
    vm.flap(down="1m", up="20s", fixed_by="nothing")
    assert in_an_hour(world) <= 60
    assert in_an_hour(world) <= 24


def test_a_run_that_takes_no_more_news_is_still_woken_at_once_for_its_next_step(world, vm):
    scenes.repair_awaiting_approval(world)
    trap = world.wire.fail("compute", when=on(world, WATCHER))
    world.run("30m")
    trap.remove()
    assert not world.engine.runs[world.repair(vm).run].custom_status["sleep"]["takes_news"]
    world.operator.answer(vm, approved=True)
    world.run("15s")
    assert vm.steps == ["restart"]


def test_a_run_tries_only_three_times_an_hour_once_the_table_has_been_down_for_long(world):
    scenes.paused_repair(world)
    world.outage("table")
    assert in_an_hour(world) <= 40
    assert in_an_hour(world) <= 12


@pytest.mark.parametrize(
    ("calls", "group"), [("table.commit", None), ("table", DURABLE), ("compute", DURABLE)]
)
def test_a_stage_that_stays_due_is_called_every_five_minutes_and_soon_after_the_fault(
    world, vm, calls, group
):
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.steps)
    world.run("18m")
    trap = world.wire.fail(calls, when=group and on(world, group))
    world.run("20m")
    assert in_an_hour(world) <= 100
    trap.remove()
    entries = len(world.repair(vm).timeline)
    world.run("5m20s")
    assert len(world.repair(vm).timeline) > entries
