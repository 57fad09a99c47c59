"""The guards of the power-off, of the approval of events, and of many nodes that go at once."""

from copy import replace

from drain import event_matching
from repair.failover import failover_pass, pod_removal
from repair.guards import checks
from repair.health import monitoring_gaps
from repair.scan import node_alerts
from repair.scan.census import Census
from repair.workflow import attempts, clearance, event_approval, power_fence
from shared.model.arm_objects import Operation
from tests.simulation import violations as must
from tests.simulation.dead_nodes import in_a_scenario, kill_a_database
from tests.simulation.mutations import mutating
from tests.simulation.mutations.mutating import remove, swap, wrap

STRICT_BREAKER = "guards: {max_unhealthy: 20%}"
NO_REMINDER = swap(node_alerts, "left_off", lambda *facts: {})


def mutation(invariant, *changes, policy="{}"):
    return mutating.mutation(invariant, *changes, **in_a_scenario(policy))


def force_out_at_once(real, services, cluster, dead, fault, pods):
    real(services, cluster, dead, fault, pods)
    pod_removal.force_out(services.kube(cluster), dead.to_remove)


def believe_arm(repair, attempt, vm, rules, now):
    confirmed = repair.with_last(replace(attempt, confirmed=True))
    return attempts._ended(confirmed, Operation("succeeded"), rules, now)


def unless_cancelled(real, repair, *facts):
    return None if repair.cancelled else real(repair, *facts)


def on_any_disk(real, repair, node, vm, rules):
    return real(repair, node, replace(vm, managed_disk=True), rules)


def past_the_guards(real, repair, wanted, *facts):
    return (repair, wanted) if wanted.half else real(repair, wanted, *facts)


def newest_event(attempt, known):
    return known.events and replace(known.events[-1], user_event_id=known.events[-1].event_id)


def without(guard):
    """Returns the changes after which neither a repair nor a failover asks that guard."""
    return [
        swap(checks, name, tuple(each for each in getattr(checks, name) if each is not guard))
        for name in ("GUARDS", "_FAILOVER_GUARDS")
    ]


def all_who_are_down(census, snapshot, facts):
    return frozenset(node.name for node, _ in census.unhealthy)


# No at-most-one pod runs twice.


@mutation(must.ONE_COPY, wrap(failover_pass, "replace_pods", force_out_at_once))
def test_a_database_that_still_runs_when_its_neighbour_is_moved(s):
    s.shop.deployment("web", on=[s.vm])
    kill_a_database(s, "cut_off")


@mutation(must.PROVED, swap(attempts, "_seen_off", believe_arm))
def test_a_power_off_that_arm_calls_a_success_though_the_vm_runs_on(s):
    s.vm.fates["power-off"] = ["no_reboot"]
    kill_a_database(s, "cut_off")


# No VM is left off.


@mutation(
    must.LEFT_OFF,
    remove(power_fence, "_may_be_off"),
    NO_REMINDER,
)
def test_a_vm_that_we_have_powered_off(s):
    kill_a_database(s)


@mutation(must.LEFT_OFF, wrap(power_fence, "_may_be_off", unless_cancelled))
def test_a_repair_that_is_cancelled_during_its_power_off(s):
    kill_a_database(s)
    s.world.run_until(lambda: s.vm.calls)
    s.judges.cancel(s.vm.name, s.world)


@mutation(must.LEFT_OFF, swap(power_fence, "with_warning", lambda end, *facts: end), NO_REMINDER)
def test_a_start_that_fails_each_time(s):
    s.vm.fates["start"] = ["AllocationFailed"] * 3
    kill_a_database(s)


# A power-off needs the policy, a managed disk and all that a restart needs.


@mutation(
    must.POWER_OFF,
    swap(power_fence, "is_wanted", lambda fault, rules: fault.is_awaited),
    policy="workloads: {fence: restart}",
)
def test_a_database_under_the_default_fence(s):
    kill_a_database(s)


@mutation(must.POWER_OFF, wrap(power_fence, "instead_of_restart", on_any_disk))
def test_a_database_on_a_vm_with_an_ephemeral_disk(s):
    kill_a_database(s)
    s.vm.pool.managed_disk = False


@mutation(must.POWER_OFF, wrap(clearance, "clear", past_the_guards))
def test_a_pause_that_begins_before_the_power_off(s):
    kill_a_database(s)
    s.world.wire.stall("compute.serial_log", "5s")
    s.world.run_until(s.world.repairs)
    s.world.operator.pause("4m")
    s.diary.note_pause("4m", {}, drains=False)


# Only our own event is approved.


@mutation(must.OWN_EVENTS, swap(event_approval, "own_event", newest_event))
def test_an_event_of_azures_that_comes_after_ours(s):
    s.hold_steps()
    s.vm.fail("hung")
    s.world.run_until(lambda: s.vm.calls)
    s.world.clock.after("5m", s.vm.schedule("Reboot", "30m").cancel)


@mutation(
    must.OWN_EVENTS,
    swap(event_matching, "_is_not_ours", lambda notice: notice.source == "platform"),
)
def test_our_own_event_that_names_another_vm(s):
    s.hold_steps()
    s.vm.shares_next_event_with = [s.other]
    s.vm.fail("hung")


@mutation(must.OWN_EVENTS, swap(event_approval, "_is_drained", lambda *facts: True))
def test_a_node_that_comes_back_while_its_restart_is_held(s):
    s.hold_steps()
    s.shop.deployment("web", on=[s.vm], min_available=1)
    s.vm.fail("not_ready")
    s.world.wire.on("compute.start", s.vm.mend, after=True)


# Many nodes at once.


@mutation(must.UNHEARD, *without(checks._shared_fault))
def test_three_nodes_that_are_cut_off_together(s):
    s.shop.deployment("web", on=[s.vm])
    for machine in s.apps[:3]:
        machine.fail("cut_off")


@mutation(must.UNHEARD, swap(Census, "explained_by_azure", all_who_are_down), policy=STRICT_BREAKER)
def test_two_nodes_that_hang_while_azure_says_nothing(s):
    s.shop.deployment("web", on=[s.vm])
    for machine in s.apps[:2]:
        machine.fail("hung")


@mutation(
    must.UNHEARD,
    remove(monitoring_gaps, "reports_due"),
    swap(monitoring_gaps, "seen_for", lambda since, length, gaps: since + length),
)
def test_a_kubelet_that_is_late_after_an_outage_of_the_api_server(s):
    s.shop.deployment("web", on=[s.vm])
    s.world.outage("kube", "refuse", "3m", late=lambda machine: 110 * (machine is s.vm))
    s.world.run("7m")


@mutation(
    must.BREAKER,
    wrap(clearance, "clear", lambda real, repair, wanted, *_: (repair, wanted)),
    policy="{guards: {max_unhealthy: 20%}, repair: {recover_within: 6m}}",
)
def test_a_zone_that_fails_between_two_steps_of_a_repair(s):
    s.other.fail(fixed_by="reimage")
    s.world.run_until(lambda: s.other.calls)
    s.world.lose_zone("1")
