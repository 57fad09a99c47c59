"""Every outage of a node is recorded, and agrees with what really happened to its machine."""

import pytest

from repair.scan import observe_mode, outage_reads
from shared.model.node_history import HISTORIES
from shared.model.outages import LONG_OUTAGES, OUTAGES
from shared.model.repair_rows import EVIDENCE
from tests.world.clock import START, span
from tests.world.controllers import Controllers
from tests.world.pods import Budget
from tests.world.wire import Crash
from tests.world.world import World

WINDOW = 'guards: {windows: [{start: "22:00", end: "06:00", time_zone: UTC}]}'


@pytest.fixture
def world():
    policy = {"health": {"repair_after": "2m"}, "app": {"alerts_every": "5m"}}
    with World({"apps": 10, "spot": 1}, policy, conditions="poll") as world:
        world.run(0)
        world.run("7s")  # nothing happens just as a scan does
        yield world
        print(world.story()[-20_000:])


def outages(world):
    return sorted(world.rows(OUTAGES).values(), key=lambda outage: outage.began)


def recorded(world):
    world.run_until(lambda: world.rows(OUTAGES), "40m")
    (outage,) = outages(world)
    return outage


def assert_true_to(outage, vm, *, end_within="1s"):
    (_, failed), (well, _) = vm.well_times[-2:]
    assert abs(outage.began - failed) <= span("1s")
    assert abs(outage.ended - well) <= span(end_within)


@pytest.mark.parametrize("kind", ["not_ready", "hung", "cut_off", "KernelDeadlock"])
def test_one_that_we_end(world, vm, kind):
    world.configure("health: {conditions: {KernelDeadlock: {action: repair, after: 1m}}}")
    vm.fail(kind)
    outage = recorded(world)
    assert (outage.ended_by, outage.step) == ("nodemend", "restart")
    assert (outage.incident, outage.planned) == (world.repair(vm).id, False)
    assert_true_to(outage, vm)


def test_a_silent_node_was_out_from_its_last_heartbeat(world, vm):
    world.configure("health: {silent_after: 2m}")
    vm.fail("silent")
    assert_true_to(recorded(world), vm, end_within="30s")


def test_a_reimage_that_registers_a_new_node_is_one_outage(world, apps, vm):
    world.configure("repair: {recover_within: 1m}")
    apps.registers_anew = True
    vm.fail(fixed_by="reimage")
    outage = recorded(world)
    assert (outage.ended_by, outage.step, len(vm.nodes)) == ("nodemend", "reimage", 2)
    assert_true_to(outage, vm)


def test_one_that_heals_outside_its_window(world, vm):
    world.configure(WINDOW)
    vm.fail("hung")
    world.run("4m")
    assert outages(world) == []
    vm.mend()
    outage = recorded(world)
    assert (outage.ended_by, outage.holds, outage.repair_at) == (
        "itself",
        ("outside_window",),
        None,
    )
    assert outage.cause == "vm_down"
    assert_true_to(outage, vm)
    assert [history for history in world.rows(HISTORIES).values() if history.outage] == []


def test_each_short_one_is_its_own(world, vm):
    for _ in range(2):
        vm.fail()
        world.run("30s")
        vm.mend()
        world.run("30s")
    assert [(o.ended_by, o.seconds(world.now)) for o in outages(world)] == [("itself", 30)] * 2


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_one_that_aks_ends(world, vm, mode):
    world.configure(f"mode: {mode}")
    vm.fail()
    world.run("3m" if mode == "observe" else "1m")
    vm.node.aks_reports("NodeRebootStart")
    world.arm.operate_as_another(vm, "restart")
    world.run_until(lambda: not vm.operation)
    vm.node.aks_reports("NodeRebootEnd")
    outage = recorded(world)
    assert (outage.ended_by, bool(outage.repair_at)) == ("aks", mode == "observe")
    assert_true_to(outage, vm)


def test_one_that_somebody_else_ends(world, vm):
    vm.fail()
    world.run("1m")
    world.arm.operate_as_another(vm, "restart")
    assert recorded(world).ended_by == "other"


@pytest.mark.parametrize("cure", ["itself", "other"])
def test_we_take_no_credit_for_a_node_that_our_steps_did_not_cure(world, vm, cure):
    world.configure("repair: {ladder: [restart], recover_within: 1m}")
    vm.fail(fixed_by="reimage")
    assert world.finish(vm).outcome == "handed_over"
    world.run("2m")
    vm.mend() if cure == "itself" else world.arm.operate_as_another(vm, "reimage")
    outage = recorded(world)
    assert (outage.ended_by, outage.step, outage.incident) == (cure, None, world.repair(vm).id)
    assert_true_to(outage, vm)


def test_we_get_the_credit_for_a_repair_that_ran_while_scans_did_not(world, vm):
    vm.fail()
    world.run_until(lambda: vm.calls)
    no_scans = world.wire.fail("table", when=lambda *_: world.host.stack[-1].function == "scan")
    world.run("20m")
    no_scans.remove()
    assert world.repair(vm).closed
    outage = recorded(world)
    assert outage.ended_by == "nodemend"
    assert_true_to(outage, vm)


def test_one_that_ends_with_its_machine(world, vm):
    world.operator.pause()
    vm.fail()
    world.run("3m")
    vm.remove(node_lingers="0s")
    removed = world.now
    outage = recorded(world)
    assert (outage.ended_by, outage.planned) == ("removed", False)
    assert removed <= outage.ended == world.now <= removed + span("30s")


def test_a_machine_that_we_replace_is_out_until_its_successor_is_ready(world, apps, vm):
    world.configure("repair: {ladder: [replace]}")
    vm.fail(fixed_by="nothing")
    outage = recorded(world)
    assert (outage.ended_by, outage.step) == ("nodemend", "replace")
    assert span(0) <= outage.ended - apps[-1].well_since <= span("30s")


def test_an_evicted_spot_vm_was_not_planned(world, spot):
    spot.pool.deallocates = True
    spot.schedule("Preempt", "30s")
    world.run("3m")
    spot.remove(node_lingers="0s")
    outage = recorded(world)
    assert (outage.cause, outage.ended_by, outage.planned) == ("evicted", "removed", False)


@pytest.mark.parametrize("how", ["autoscaler", "deallocated"])
def test_one_that_was_meant_is_marked_as_planned(world, vm, how):
    if how == "autoscaler":
        vm.node.taint("ToBeDeletedByClusterAutoscaler")
        vm.remove(node_lingers="2m")
    else:
        vm.stop()
        world.clock.after("3m", vm.start)
    assert recorded(world).planned


def test_a_new_node_and_a_problem_that_only_alerts_are_no_outage(world, apps, vm):
    vm.fail("GPUMissing")
    new = apps.add()
    world.run_until(lambda: new.node)
    new.fail()
    world.run("1m")
    new.mend()
    vm.mend()
    world.run("1m")
    assert outages(world) == []


def test_stopping_the_cluster_ends_its_outages(world, vm):
    vm.fail()
    world.run("1m")
    world.arm.stopped = True
    assert recorded(world).ended_by == "removed"


@pytest.mark.parametrize("how", ["fail", "crash"])
@pytest.mark.parametrize("after", [False, True])
def test_a_write_that_is_cut_short_neither_loses_nor_doubles_it(world, vm, how, after):
    vm.fail()
    world.run("1m")
    vm.mend()
    world.wire.fail("table.commit", Crash() if how == "crash" else None, times=1, after=after)
    world.run("2m")
    assert_true_to(recorded(world), vm)


def test_in_observe_mode_its_workloads_are_followed_to_their_end(world, apps, vm):
    world.configure("mode: observe")
    shop = Controllers(world)
    database = shop.stateful_set("db", on=vm)
    shop.deployment("web", on=apps[:2])
    vm.fail("hung")
    world.run("8m")
    vm.mend()
    outage = recorded(world)
    down = {each.workload: each.seconds(world.now) for each in outage.downtimes if each.was_down}
    assert down == {database.title: pytest.approx(database.downtime.total_seconds(), abs=1)}
    assert (outage.mode, outage.repair_at) == ("observe", world.repair(vm).opened)
    assert (world.arm.calls, world.kube.patches, world.kube.posted) == ([], [], [])


def test_observe_mode_saves_evidence_and_quotes_the_cause(world, vm):
    world.configure("mode: observe")
    vm.serial_log = "Kernel panic - not syncing: Fatal exception"
    vm.fail("hung")
    world.run("5m")
    (saved,) = world.rows(EVIDENCE).values()
    assert (saved.incident, saved.before) == (world.repair(vm).id, "restart")
    assert "Kernel panic" in world.alerts("RepairObserved")[0].clue


def test_observe_mode_keeps_the_pods_that_would_block_a_drain(world, apps):
    world.configure("{mode: observe, drain: {events: {reboot: drain}, max_optional: 100%}}")
    for machine, event in zip(apps, ("Redeploy", "Reboot", "Reboot", "Redeploy"), strict=False):
        machine.add_pod(f"web-{machine.name}")
        machine.schedule(event, happens=False)
    apps[0].add_pod("db-0", budgets=[Budget("db")])
    apps[1].add_pod("db-1", budgets=[Budget("db")])
    apps[2].add_pod("job", protected_by="karpenter.sh/do-not-disrupt")
    world.run("20s")
    blocked = [world.drain(machine).blocked_by for machine in apps[:4]]
    assert blocked == [("shop/db-0",), ("shop/db-1",), ("shop/job",), ()]


def test_they_expire_with_the_retention(world, vm):
    world.configure("{app: {retention: 5m}, health: {repair_after: 1d}}")
    vm.fail()
    world.run("30s")
    vm.mend()
    recorded(world)
    world.run("4m")
    assert outages(world)
    world.run("8m")
    assert outages(world) == []


def test_one_that_spans_two_months_is_kept_apart_and_expires_too(world, vm):
    world.configure("{mode: observe, app: {retention: 5m}}")
    world.skip("11m")  # so long that the Node's own time is believed
    vm.node.set_condition("Ready", "False", since=(last_month := START - span("20d")))
    vm.fail()
    world.run("30s")
    vm.mend()
    world.run_until(lambda: world.rows(LONG_OUTAGES))
    assert [outage.began for outage in world.rows(LONG_OUTAGES).values()] == [last_month]
    world.run("12m")
    assert world.rows(LONG_OUTAGES) == {}


def test_a_mass_failure_costs_one_more_row_a_node_and_few_reads(world):
    pool = world.add_pool("big", 300)
    pods, changes = world.wire.watch("kube.pods"), world.table.changes

    def writes(length):
        before = len(changes)
        world.run(length)
        return [change.key.partition("|")[0] for change in changes[before:]]

    assert writes("30s") == ["lease", "snapshot", "lease"]
    world.configure("guards: {vm_recheck: 1h}")
    for machine in pool:
        machine.fail()
    assert "outage" not in writes("6m")
    assert len(pods.hits) == outage_reads.MOST_FOLLOWED
    assert writes("30s") == ["lease", "snapshot", "lease"]
    for machine in pool:
        machine.mend()
    assert writes("30s").count("outage") == len(outages(world)) == 300


def test_observe_mode_gathers_evidence_for_a_few_at_a_time(world):
    world.configure("{mode: observe, guards: {max_unhealthy: 100%}}")
    for machine in world.machines:
        machine.fail()
    world.run("3m")
    assert (len(world.repairs()), len(world.rows(EVIDENCE))) == (11, observe_mode.MOST_EVIDENCE)
