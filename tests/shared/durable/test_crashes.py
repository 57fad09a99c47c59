"""Activities run at least once, and the process may die between any two effects."""

import pytest

from shared.model.errors import Conflict, Unavailable
from tests.world.clock import span
from tests.world.functions import SENDERS
from tests.world.wire import Crash
from tests.world.world import World

_FEW_TICKS = {"app": {"scan_every": "1m", "alerts_every": "5m"}}


def is_step(effect):
    """Whether it is one of an incident's writes, and not the routine of a scan."""
    if effect.name == "table.commit":
        return any(change.key.startswith(("repair|", "drain|")) for change in effect.args[1])
    engine = ("engine.schedule_new_orchestration", "engine.raise_orchestration_event")
    return effect.name in ("compute.start", "kube.patch_node", "kube.evict", *engine)


def each_accident(story, error):
    """Plays the story again and again, with the error before and after each write in turn."""

    def play(victim):
        seen = []

        def strike(effect):
            if is_step(effect) and (error is Crash or effect.name == "table.commit"):
                seen.append(effect.name)
                if len(seen) == victim:
                    raise error("Struck.")

        with World({"apps": 1}, _FEW_TICKS) as world:
            world.run(0)
            world.wire.hooks.append(strike)
            story(world, world.pools["apps"][0])
        return len(seen)

    moments = play(0)
    for victim in range(1, moments + 1):
        play(victim)
    return moments


@pytest.mark.parametrize("error", [Crash, Unavailable, Conflict])
def test_a_repair_survives_an_accident_at_any_write_with_one_call(error):
    def story(world, vm):
        world.configure("{health: {repair_after: 1m}, repair: {unconfirmed_wait: 2m}}")
        world.arm.nodes_approve_events = True  # that wait must outlast the hold
        vm.fail()
        world.finish(vm)
        assert (vm.steps, world.repair(vm).outcome) == (["restart"], "recovered"), world.story()

    assert each_accident(story, error) >= 10


@pytest.mark.parametrize("error", [Crash, Unavailable, Conflict])
def test_a_drain_survives_an_accident_at_any_write_and_lifts_its_cordon(error):
    def story(world, vm):
        world.configure("drain: {events: {reboot: drain}, check_every: 30s}")
        pod = vm.add_pod()
        vm.schedule("Reboot", "3m")
        world.finish(vm)
        assert (pod.gone, world.drain(vm).outcome) == (True, "drained"), world.story()
        assert not vm.node.bears_our_traces

    assert each_accident(story, error) >= 10


def test_a_worker_that_dies_after_arm_took_the_reimage_sends_no_second_one(world, vm):
    crash = world.wire.crash("compute.start", after=True, when=lambda _, s, __: s == "reimage")
    vm.fail(fixed_by="reimage")
    repair = world.finish(vm)
    assert crash.hits
    assert vm.steps == ["restart", "reimage"]
    assert repair.cured_by == "reimage"


@pytest.mark.parametrize("step", ["reimage", "redeploy"])
def test_a_wipe_that_may_have_happened_is_neither_repeated_nor_climbed_on(world, vm, step):
    world.configure(f"repair: {{ladder: [{step}, replace]}}")
    world.wire.crash("compute.start", after=True)
    vm.fail("cut_off", fixed_by="nothing")  # so no new boot is ever reported
    assert world.finish(vm).outcome == "handed_over"
    assert vm.steps == [step]


def test_a_restart_that_may_have_happened_is_watched_for_25_minutes_before_the_next(world, vm):
    world.wire.crash("compute.start", after=True)
    vm.fail("cut_off", fixed_by="nothing")
    world.run_until(lambda: len(vm.calls) == 2)
    first, second = vm.calls
    assert (second.step, second.at - first.at) == ("restart", span("25m"))


@pytest.mark.parametrize("moment", ["compute.vm", "kube.events", "table.commit", "compute.start"])
def test_two_copies_of_the_attempt_at_once_make_one_call(world, vm, moment):
    world.engine.deliveries = lambda activity: [0, 1] if activity in SENDERS else [0]
    stall = world.wire.stall(moment, "3s", when=lambda *_: world.host.stack[-1].function in SENDERS)
    vm.fail()
    assert world.finish(vm).outcome == "recovered"
    assert stall.hits
    assert vm.steps == ["restart"]


def test_an_attempt_is_not_sent_on_a_look_that_slow_storage_has_made_old(world, vm):
    def slowly():
        vm.mend()
        world.run("20s")

    world.wire.on("table.commit", slowly, when=lambda *_: world.host.stack[-1].function in SENDERS)
    vm.fail()
    assert world.finish(vm).outcome == "recovered"
    assert vm.calls == []


def test_an_attempt_is_not_sent_on_an_answer_about_the_node_that_was_long_on_its_way(world, vm):
    def slowly():
        vm.mend()
        world.run("14s")

    def in_the_attempt(*_):
        return world.host.stack[-1].function in SENDERS

    guards = world.wire.watch("aks.cluster", when=in_the_attempt)
    world.wire.on("kube.node", slowly, after=True, when=lambda _: guards.hits and in_the_attempt())
    vm.fail()
    assert world.finish(vm).outcome == "recovered"
    assert vm.calls == []


def test_overlapping_scans_start_one_repair(world, vm):
    vm.fail()
    world.run("4m59s")

    def another_instance_scans():
        world.host.restart()
        world.run("1m")

    world.wire.on("kube.pods", another_instance_scans)
    world.finish(vm)
    assert len(world.repairs(vm)) == len(vm.calls) == 1


def test_a_long_storage_outage_does_not_fail_the_run(world, vm):
    vm.fail()
    world.run("5m10s")
    outage = world.wire.fail("table")
    world.run("10m")
    outage.remove()
    repair = world.finish(vm)
    assert (repair.outcome, repair.runs, vm.steps) == ("recovered", 1, ["restart"])
