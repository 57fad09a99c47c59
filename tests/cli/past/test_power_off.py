"""A restart that is made as a power-off and a start reads as one restart."""

import pytest

from tests.world.controllers import Controllers


@pytest.fixture
def hung(world, apps):
    world.configure("workloads: {failover: true, fence: power_off}")
    apps.managed_disk = True
    Controllers(world).stateful_set("db", on=[apps[0]])
    world.run("1m")
    apps[0].fail("hung")
    world.run_until(lambda: apps[0].calls)
    return apps[0]


def test_it_counts_as_one_restart_and_names_both_calls(world, hung, run, ask):
    for shown in run("status"), run("explain", "--live", hung.name):
        assert "ARM accepted the power-off." in shown
    world.run("15m")
    data = ask("history", hung.name)
    (repair,) = (each for each in data["incidents"] if each["kind"] == "repair")
    calls = [(each["step"], each["action"]) for each in repair["attempts"]]
    assert calls == [("restart", "power-off"), ("restart", "start")]
    assert data["summary"]["steps"]["restart"] == {"tried": 1, "cured": 1}
    assert "Repaired by nodemend (restart)" in run("report")


def test_cancel_says_that_the_vm_is_still_started(world, hung, run):
    assert "still starts the VM" in run("cancel", hung.name)
    world.run("5m")
    assert hung.power == "running"
