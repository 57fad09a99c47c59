"""The app is upgraded in the middle of a repair and of a drain, and new runs carry them on.

in-flight/ was taken from commit 4e2065e, in the scene that `scene` sets up again.
"""

import json
from datetime import datetime
from unittest.mock import patch

import pytest

from tests.compatibility.fixtures import HERE, read_lines, store
from tests.world.pods import Budget
from tests.world.world import World

FOLDER = HERE / "in-flight"
TAKEN = json.loads((FOLDER / "world.json").read_text())


def scene(world):
    """What the world and the old release had done by then. The app is not running yet."""
    broken, drained = world.pools["apps"][:2]
    broken.takes["restart"] = "4m"
    broken.fail(fixed_by="reimage")
    pod = drained.add_pod("db-0", budgets=[Budget("db")])
    world.run("5m")
    world.arm.start(broken.id, "restart", TAKEN["request"])
    drained.schedule("Redeploy", "10m")
    for machine, event_id in zip((broken, drained), TAKEN["events"], strict=True):
        machine.events[0].id = event_id
        machine.report()
    drained.node.edit(annotations=TAKEN["annotations"], cordoned_by="nodemend")
    world.run_to(datetime.fromisoformat(TAKEN["time"]))
    return broken, drained, pod


@pytest.fixture
def upgraded():
    world = World({"apps": 10})
    with patch.object(world.grid, "delays", list), patch.object(world.kube, "on_news"):
        machines = scene(world)
    for row in read_lines(FOLDER / "rows.jsonl"):
        store(world.table, row)
    with world:
        runs = [
            world.engine.inherit(
                f"{each.kind}_node",
                {"cluster": each.cluster, "key": each.key, "run": each.run},
                "1",
            )
            for each in (world.drain(machines[1]), world.repair(machines[0]))
        ]
        yield world, runs, *machines
        world.engine.check_replays()


def test_a_repair_goes_on_in_a_new_run_and_repeats_no_call(upgraded):
    world, (_, run), vm, _, _ = upgraded
    assert world.repair(vm).last.state == "running"
    repair = world.finish(vm)
    assert (repair.cured_by, repair.runs, vm.steps) == ("reimage", 2, ["restart", "reimage"])
    assert run.status.name == "FAILED"


def test_a_drain_goes_on_in_a_new_run_and_only_lifts_its_cordon(upgraded):
    world, (run, _), _, vm, pod = upgraded
    pod.budgets[0].allowed = 1
    drain = world.finish(vm)
    assert (drain.outcome, drain.runs, len(pod.asked)) == ("drained", 2, 1)
    assert run.status.name == "FAILED"
    assert [patch.spec for patch in world.kube.patches] == [{"unschedulable": None}]
