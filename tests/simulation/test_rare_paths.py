"""Each thing that few seeds reach is brought about on purpose, and the invariants must hold.

The stories call the seeds' own disruptions, so one that has stopped working fails here.
"""

from functools import partial

import pytest

from tests.simulation.bad_rows import KINDS
from tests.simulation.catalogue import SHAPES
from tests.simulation.disruptions import EVENTS, FAULTS
from tests.simulation.expected import COMMON, EXPECTED
from tests.simulation.operators import OnCall
from tests.simulation.scenario import play_scenario
from tests.world.clock import span
from tests.world.instances import DURABLE, EVENT_GRID
from tests.world.outages import HOWS, SERVICES

FAILOVER = "workloads: {failover: true}"
#: Each is a story with its arguments, what it must reach, and its options.
CASES = []


def reaches(*names, each=((),), **options):
    """Adds a story, once for `each` argument or tuple of them. Those fill the `{}` in the names."""

    def add(story):
        for args in ((one,) if isinstance(one, str) else one for one in each):
            wanted = {name.format(*args) for name in names}
            case_id = " ".join((story.__name__, *args))
            CASES.append(
                pytest.param(lambda s, args=args: story(s, *args), wanted, options, id=case_id)
            )
        return story

    return add


def strike(s, name, machine):
    s.disruptions.strike(getattr(s.disruptions, name), machine)


# Faults and repairs.


@reaches("repaired for: silent")
def a_silent_node_comes_back_between_our_last_read_and_our_call(s):
    s.shop.deployment("web", on=[s.vm, s.vm, s.other], min_available=2)
    s.vm.fail("silent", fixed_by="restart")
    s.world.wire.on("compute.start", s.vm.mend)


@reaches("repaired for: condition", policy=FAILOVER)
def a_drain_before_a_reimage_is_no_failover_though_the_node_has_our_taint(s):
    s.shop.stateful_set("db", on=s.vm)
    s.shop.stateful_set("cache", on=s.vm, empty_dir=True)
    s.vm.fail("KernelDeadlock", fixed_by="reimage")
    s.world.wire.on("kube.patch_node", lambda: s.vm.fail("silent", fixed_by="reimage"))


@reaches("fault: {}", each=FAULTS)
def a_fault(s, kind):
    s.disruptions.fault(s.vm, kind, "restart")


@reaches("repaired for: silent")
def a_silent_node(s):
    s.vm.fail("silent")


@reaches("repaired for: flapping")
def a_flapping_node(s):
    s.vm.flap(down="40s", up="80s")


@reaches("repaired for: flapping", "call: restart")
def a_node_flaps_between_two_faults_and_is_ready_only_with_a_condition(s):
    for kind in ("not_ready", "GPUMissing", "cut_off"):
        s.vm.fail(kind)
        s.world.run("20s")
    s.world.operator.pause("4m")
    s.world.run("150s")
    s.vm.mend()
    s.world.run("5m")


@reaches("repaired for: never_joined")
def a_vm_that_never_joins(s):
    s.vm.pool.add(joins=False)


@reaches("call: {}", "cured by: {}", "repair: recovered", each=("restart", "reimage", "redeploy"))
def a_cure(s, step):
    s.vm.fail(fixed_by=step)


@reaches(
    "call: replace", "cured by: replace", "repair: replaced", policy="repair: {ladder: [replace]}"
)
def a_replacement(s):
    s.vm.fail(fixed_by="nothing")


@reaches("attempt: failed")
def a_restart_that_fails(s):
    s.vm.fates["restart"] = ["AllocationFailed"]
    s.vm.fail()


@reaches("attempt: put_off", "disruption: preempt_operation")
def a_restart_that_another_call_preempts(s):
    s.vm.fail()
    s.world.run_until(lambda: s.vm.calls)
    strike(s, "preempt_operation", s.vm)


@reaches("repair: exempt")
def a_node_that_becomes_exempt_in_its_repair(s):
    s.vm.fail(fixed_by="nothing")
    s.world.run_until(lambda: s.vm.calls)
    strike(s, "skip", s.vm)


@reaches("repair: gone", "disruption: delete_vm", "disruption: instance id reused")
def a_vm_that_is_deleted_in_its_repair(s):
    s.vm.fail()
    s.world.run_until(lambda: s.vm.calls)
    strike(s, "delete_vm", s.vm)
    s.world.run("2m")


@reaches("repair: observed", "drain: observed", policy="mode: observe")
def observe_mode(s):
    s.vm.fail()
    s.schedule(s.spot, "Preempt", "30s")


@reaches("approval: {}", each=("given", "denied"), policy="guards: {approval: {steps: [restart]}}")
def an_approval(s, answer):
    s.vm.fail()
    s.world.run_until(lambda: s.world.alerts("ApprovalNeeded"))
    s.disruptions.answer(s.vm, approved=answer == "given")


@reaches("run: {0}", each=[("lost", "lose_run"), ("terminated", "terminate_run")])
def a_run_that_ends_in_its_repair(s, _, disruption):
    s.vm.fail()
    s.world.run_until(lambda: s.vm.calls)
    strike(s, disruption, s.vm)


@reaches("alert: breaker_open", "alert: breaker_cleared", policy="guards: {max_unhealthy: 50%}")
def a_mass_failure_that_passes(s):
    for machine in s.apps[:3]:
        machine.fail()
    s.world.run("4m")
    for machine in s.apps[:3]:
        machine.mend()
    s.world.run("2m")


@reaches("alert: node_rate", policy="guards: {node_rate: {repairs: 1}}")
def a_fault_that_comes_back(s):
    s.vm.fail()
    s.world.finish(s.vm)
    s.world.run("4m")
    s.vm.fail()


@reaches(
    "disruption: {}",
    each=(
        *("aks_repair", "aks_cordon", "cordon", "uncordon", "pause", "upgrade"),
        *("host_failure", "register_again", "restless_fault"),
    ),
)
def a_disruption_of_a_broken_node(s, name):
    s.vm.fail()
    s.world.run("1m")
    strike(s, name, s.vm)


@reaches("disruption: change at the last moment")
def a_change_as_an_attempt_is_prepared(s):
    s.disruptions.strike_at_the_last_moment(chance=1)
    s.vm.fail()


# Scheduled events.


@reaches("event: {}", each=EVENTS, policy="drain: {events: {freeze: drain, reboot: drain}}")
def an_event(s, event_type):
    s.disruptions.event(s.vm, event_type, 60)


@reaches("checked: drained at once", "checked: drained in time")
def a_preempt(s):
    s.spot.add_pod()
    s.schedule(s.spot, "Preempt", "30s")


@reaches("checked: drained at once")
def a_second_notice_finds_a_pod_that_names_its_node_back_on_it(s):
    s.shop.deployment("web", on=[s.vm], pinned=True)
    s.world.run("10s")
    s.schedule(s.vm, "Redeploy", "110s", via="condition", ids=False)
    s.world.run("30s")
    s.schedule(s.vm, "Redeploy", "1m", via="condition", ids=False)


@reaches("not drained: taken for our own", policy="repair: {ladder: [replace]}")
def a_condition_shows_a_terminate_by_azure_just_after_our_replace(s):
    s.shop.bare_pod("debug", on=s.vm)
    s.vm.fail("KernelDeadlock", fixed_by="nothing")
    s.world.run_until(lambda: s.vm.calls)
    s.schedule(s.vm, "Terminate", "10s", via="condition")


@reaches("not drained: taken for one that Azure withdrew")
def a_condition_with_no_id_shows_and_withdraws_a_second_preempt(s):
    s.spot.add_pod(stops_in=30)
    s.schedule(s.spot, "Preempt", "30s", via="eventgrid")
    s.world.run("10s")
    second = s.spot.schedule("Preempt", "30s", via="condition", ids=False)
    s.world.run("5s")
    second.cancel()


@reaches("checked: drained in time")
def an_event_that_is_moved_is_judged_at_its_new_time(s):
    s.vm.add_pod()
    s.schedule(s.vm, "Redeploy", "20m")
    s.world.run("10s")
    s.vm.events[-1].move("40m")


@reaches("drain: missed")
def a_preempt_inside_an_outage_of_the_api_server(s):
    s.spot.add_pod()
    s.world.outage("kube", "refuse", "2m")
    s.schedule(s.spot, "Preempt", "30s")
    s.world.run("3m")


@reaches("drain: cancelled", "disruption: cancel_events")
def an_event_that_azure_cancels(s):
    s.vm.add_pod(stops_in=30)
    s.schedule(s.vm, "Redeploy", "2m")
    s.world.run("5s")
    strike(s, "cancel_events", s.vm)


@reaches("drain: stored late in a storm")
def a_storm(s):
    s.breakdowns.slow_the_table(at=1)
    s.disruptions.preempt_a_pool(at=1.5)


# What fails around the app.


@reaches("outage: {} {}", each=[(service, how) for service in SERVICES for how in HOWS])
def an_outage_during_a_preempt(s, service, how):
    s.spot.add_pod()
    s.breakdowns.outage(s.spot, 35, service, how)
    s.schedule(s.spot, "Preempt", "30s")
    s.world.run("1m")


@reaches("accident: crash")
def an_instance_crashes_as_a_slow_table_gives_its_last_answer(s):
    s.spot.add_pod()
    s.world.outage("table", "lag", "10s", lag=30)
    s.schedule(s.spot, "Preempt", "30s", via="condition")
    s.world.run("8s")
    s.world.outage("kube", "refuse", "3m")
    s.world.run("20s")
    s.chaos.once(s.chaos.crash, "table.get", after=True)


@reaches("accident: storage error")
def the_only_scan_in_an_outage_that_hides_a_preempt_cannot_store_its_failure(s):
    s.world.run("18s")
    s.world.outage("kube", "hang", "83s")
    s.world.run("7s")
    s.schedule(s.spot, "Preempt", "30s", via="condition")
    s.world.run("40s")
    s.chaos.once(s.chaos.err, "table.commit")
    s.world.run("1m")


@reaches("excused: well again, but not yet heard", policy=FAILOVER)
def a_dead_node_recovers_in_an_outage_between_two_scans_and_reports_late(s):
    s.shop.deployment("web", on=[s.vm], min_available=1)
    s.vm.fail("silent")
    s.world.run("2m20s")
    s.world.outage("kube", "hang", "30s", late="30s")
    s.world.run("20s")
    s.vm.mend()
    s.world.run("1m")


@reaches("outage: over half an hour", "alert: scan_failed", "disruption: healed unseen")
def a_long_outage_of_the_api_server(s):
    s.vm.fail()
    s.breakdowns.outage(s.vm, 1900, "kube", "refuse")
    s.breakdowns.heal_unseen(s.vm)


@reaches("alert: unreadable")
def an_outage_of_arm_while_a_repair_is_due(s):
    s.breakdowns.outage(s.vm, 420, "arm", "refuse")
    s.vm.fail()


@reaches("bad row: {}", each=KINDS)
def a_bad_row_during_a_redeploy(s, kind):
    s.vm.add_pod()
    s.schedule(s.vm, "Redeploy", "3m")
    s.world.run("10s")
    s.breakdowns.rows.spoil(s.vm, "2m", kind)
    s.world.run("2m")


@reaches("bad row: drain", policy="drain: {events: {freeze: drain}, max_optional: '1'}")
def a_drains_row_goes_bad_as_it_uncordons_and_another_takes_its_place(s):
    s.schedule(s.vm, "Freeze", "2m")
    s.world.run("10s")
    s.world.wire.on("kube.patch_node", lambda: s.breakdowns.rows.spoil(s.vm, "5m", "drain"))
    s.vm.events[-1].cancel()
    s.world.run("10s")
    s.schedule(s.vm.pool[1], "Freeze", "2m")
    s.world.run("6m")


@reaches()
def a_slow_arm_carries_a_scan_past_the_end_of_an_outage_that_hid_a_preempt(s):
    s.world.run_to(s.world.now.replace(second=4) + span("1m"))
    s.world.outage("kube", "hang", "87s")
    s.world.outage("arm", "lag", "3m", lag="30s")
    s.world.run("13s")
    s.schedule(s.vm, "Preempt", "30s", via="condition")
    s.world.run("4m")


@reaches("repaired for: never_joined")
def a_new_vm_never_joins_while_the_inventory_is_unreadable(s):
    s.breakdowns.rows.spoil(s.vm, "20m", "inventory")
    s.disruptions.never_joined(s.vm)
    s.world.run("40m")


@reaches("deleted row: {}", each=("events", "drain"))
def a_bad_row_that_is_deleted_before_its_redeploy_is_due(s, kind):
    s.vm.add_pod()
    s.schedule(s.vm, "Redeploy", "10m")
    s.world.run("10s")
    s.breakdowns.rows.spoil(s.vm, "1m", kind, deleted=True)
    s.world.run("1m")


@reaches("deleted row: {}", each=("repair", "ledger", "snapshot", "node"))
def a_bad_row_that_is_deleted_during_a_repair(s, kind):
    s.vm.add_pod()
    s.vm.fail("KernelDeadlock", fixed_by="reimage")
    s.world.run_until(lambda: s.vm.calls)
    s.breakdowns.rows.spoil(s.vm, "1m", kind, deleted=True)
    s.world.run("1m")


@reaches("alert: unreadable_row", "checked: bad row alerted on")
def a_bad_row_that_each_scan_meets(s):
    s.breakdowns.rows.spoil(s.vm, "3m", "ledger")
    s.world.run("3m")


@reaches("instances: one more", "instances: one lost", "accident: activity delivered twice")
def instances_that_come_and_go_and_repeat_their_work(s):
    s.world.engine.deliveries = s.chaos.deliver_twice
    s.breakdowns.add_instance(DURABLE)
    s.spot.add_pod()
    s.schedule(s.spot, "Preempt", "30s")
    s.world.run("1s")
    s.breakdowns.lose_instance(EVENT_GRID)


@reaches("clusters: two", clusters=2)
def a_preempt_in_each_of_two_clusters(s):
    for site in s.world.sites:
        site.pools["spot"][0].add_pod()
        s.schedule(site.pools["spot"][0], "Preempt", "30s")


@reaches("accident: crash after ARM accepted", "attempt: lost")
def a_crash_just_after_arm_accepts_a_restart(s):
    s.chaos.once(s.chaos.crash, "compute.start", after=True)
    s.vm.fail("cut_off", fixed_by="nothing")


@reaches(
    "accident: {0}",
    each=[
        ("engine error", "engine.schedule_new_orchestration", "before"),
        ("ARM error", "compute.start", "before"),
        ("ARM error after the write", "compute.start", "after"),
        ("storage error after the write", "table.commit", "after"),
    ],
)
def an_error(s, _, call, when):
    s.chaos.once(s.chaos.err, call, after=when == "after")
    s.vm.fail()


# Workloads.


@reaches("workload: {}", each=SHAPES, policy="workloads: {surge: true}")
def a_redeploy_under_a_workload(s, shape):
    s.disruptions.deploy_shape(shape, s.vm)
    s.schedule(s.vm, "Redeploy", "3m")


@reaches(
    "disruption: {}",
    "checked: release",
    each=("roll_out", "delete_deployment", "crash_a_pod"),
    policy="{workloads: {surge: true}, drain: {lead_time: 5m}}",
)
def a_disruption_during_a_surge(s, name):
    s.shop.deployment("web", on=[s.vm], starts_in="100s")
    s.schedule(s.vm, "Redeploy", "5m")
    s.world.run("10s")
    strike(s, name, s.vm)


@reaches(
    "checked: eviction under a budget",
    "checked: reboot under a budget",
    "checked: reboot of a Ready node",
)
def a_restart_of_a_ready_node_under_budgets(s):
    s.shop.deployment("web", on=s.apps[:3], max_unavailable=1)
    s.shop.deployment("cache", on=s.apps[:3], empty_dir=True, max_unavailable=1)
    s.vm.fail("KernelDeadlock")


@reaches("checked: removal of data")
def a_preempt_under_emptydir_data(s):
    s.shop.deployment("cache", on=[s.spot], empty_dir=True)
    s.schedule(s.spot, "Preempt", "30s")


@reaches("checked: removal of data", "drain: cancelled")
def an_instance_stalls_between_its_last_read_and_its_eviction(s):
    s.shop.deployment("cache", on=[s.vm], empty_dir=True)
    stall = partial(s.world.wire.stall, "kube.node", "70s", after=True)
    s.world.wire.on("kube.pods", stall)
    redeploy = s.vm.schedule("Redeploy", "2m", via="condition")
    s.world.run("5s")
    redeploy.via = ("eventgrid", "condition")
    redeploy.cancel()
    s.world.run("2m")


@reaches("checked: wipe of a local volume")
def an_approved_reimage_under_a_local_volume(s):
    s.shop.stateful_set("db", on=s.vm, disk="local")
    s.vm.fail(fixed_by="reimage")
    s.world.run_until(lambda: s.world.alerts("ApprovalNeeded"))
    s.disruptions.answer(s.vm, approved=True)
    s.world.finish(s.vm)


@reaches(
    "checked: failover's removal",
    "checked: failover's deletion on record",
    "checked: NoExecute taint",
    policy=FAILOVER,
)
def a_failover(s):
    s.shop.deployment("web", on=[s.vm], min_available=1)
    s.shop.stateful_set("db", on=s.vm)
    s.vm.fail("hung", fixed_by="reimage")


@reaches("checked: NoSchedule taint", policy=FAILOVER)
def a_failover_that_spares_a_bare_pod(s):
    s.shop.bare_pod("debug", on=s.vm)
    s.shop.stateful_set("db", on=s.vm)
    s.vm.fail("hung", fixed_by="reimage")


@reaches("disruption: failed_reboot", "disruption: unrelated_success", policy=FAILOVER)
def a_failed_reboot_of_a_dead_node(s):
    s.shop.stateful_set("db", on=s.vm)
    s.vm.fail("cut_off", fixed_by="reimage")
    s.world.run("1m")
    strike(s, "failed_reboot", s.vm)
    s.world.run("90s")
    strike(s, "unrelated_success", s.vm)


@reaches("disruption: status_without_lease", policy=FAILOVER)
def a_kubelet_that_renews_no_lease(s):
    s.shop.stateful_set("db", on=s.vm, starts_in="1s")
    strike(s, "status_without_lease", s.vm)


# An engineer.


@reaches("checked: step on request", "cancelled: repair", judged_by=OnCall)
def a_requested_repair_that_is_cancelled(s):
    s.judges.ask("repair", s.vm)
    s.world.run_until(lambda: s.vm.calls)
    s.judges.cancel(s.vm.name, s.world)


@reaches("checked: drain on request", "cancelled: drain", judged_by=OnCall)
def a_requested_drain_that_is_cancelled(s):
    s.judges.ask("drain", s.vm, length=span("9m"))
    s.world.run_until(lambda: s.vm.node.cordoned)
    s.judges.cancel(s.vm.name, s.world)


@reaches("drain: drained", judged_by=OnCall)
def a_requested_drain_cordons_in_the_turn_that_follows_a_failed_write(s):
    s.world.wire.fail("kube.patch_node", times=1)
    s.world.wire.fail("table.commit", times=1, when=lambda _, rows: "DrainFailing" in str(rows))
    s.judges.ask("drain", s.vm, length=span("9m"))


@reaches(
    "cancelled: repair", "checked: release", judged_by=OnCall, policy="workloads: {surge: true}"
)
def a_released_pod_is_replaced_just_after_its_repair_is_cancelled(s):
    web = s.shop.deployment("web", on=[s.vm], starts_in="3s")
    s.judges.ask("repair", s.vm)
    s.world.run_until(lambda: any(pod.was_released for pod in web.all_pods))
    s.judges.cancel(s.vm.name, s.world)


@reaches(
    "excused: its revision was rolled away",
    judged_by=OnCall,
    policy="{workloads: {surge: true}, repair: {ladder: [reimage]}}",
)
def a_released_pod_with_data_outlives_its_revision_and_its_repair(s):
    web = s.shop.deployment("web", on=[s.vm], starts_in="4m", empty_dir=True)
    s.judges.ask("repair", s.vm)
    s.world.run_until(lambda: any(pod.was_released for pod in web.all_pods), "10m")
    web.change(hash="v2")
    s.judges.cancel(s.vm.name, s.world)
    s.world.run("10m")


@reaches("cancelled: drain", "checked: failover's removal", judged_by=OnCall, policy=FAILOVER)
def a_node_dies_after_its_drain_was_cancelled(s):
    s.shop.deployment("web", on=[s.vm], min_available=1)
    s.schedule(s.vm, "Redeploy", "1h")
    s.world.run("10s")
    s.judges.cancel(s.vm.name, s.world)
    s.vm.fail("hung", fixed_by="reimage")


@reaches("cancelled: repair", "checked: failover's removal", judged_by=OnCall, policy=FAILOVER)
def a_node_dies_after_its_repair_was_cancelled_and_it_has_been_well(s):
    s.shop.deployment("web", on=[s.vm], min_available=1)
    s.judges.ask("repair", s.vm)
    s.world.run_until(lambda: s.vm.node.cordoned)
    s.judges.cancel(s.vm.name, s.world)
    s.world.run("3m")
    s.vm.fail("hung", fixed_by="reimage")


@reaches("bad row: health", judged_by=OnCall)
def only_a_request_meets_a_bad_row(s):
    s.breakdowns.rows.spoil(s.vm, "3m", "health")
    s.judges.ask("repair", s.vm)
    s.world.run("4m")


@reaches("request: dropped", judged_by=OnCall)
def a_request_for_a_vm_that_is_replaced(s):
    s.judges.ask("repair", s.vm, thinks="100s", replaced=True)


@pytest.mark.parametrize(("story", "wanted", "options"), CASES)
def test_the_invariants_hold_through(story, wanted, options):
    outcome = play_scenario(story, **options)
    assert not outcome.broken, outcome.story
    assert wanted - outcome.tally.keys() == set(), outcome.story


def test_all_that_is_not_common_has_a_story():
    directed = {name for case in CASES for name in case.values[1]}
    assert EXPECTED - COMMON - directed == set()
