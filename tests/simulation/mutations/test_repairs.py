"""The guards of a repair."""

from copy import replace

from repair.guards import breaker, caps, checks
from repair.health import monitoring_gaps
from repair.scan import scan_alerts
from repair.workflow import attempts, ladder
from shared import sweep
from shared.model.reasons import Hold
from shared.model.stored_attempts import Attempt
from shared.services import Services
from tests.simulation import violations as must
from tests.simulation.mutations.mutating import mutation, remove, swap, wrap


def without_cap(reason):
    def check(real, *facts):
        verdict = real(*facts)
        return None if verdict and verdict.reason == reason else verdict

    return wrap(caps, "check", check)


def never_well(real, *facts):
    return replace(real(*facts), well_since=None)


def as_for_linux(real, rules, fault, node, vm):
    return real(rules, fault, None, None)


def stop_at_a_bad_row(real, services, partition, key, error):
    real(services, partition, key, error)
    raise error


@mutation(must.HEALTHY, wrap(attempts, "watched", never_well))
def test_a_node_that_recovers_before_its_step_is_sent(s):
    s.vm.add_pod(stops_in=30)
    s.vm.fail("KernelDeadlock")
    s.world.run_until(lambda: s.vm.node.cordoned)
    s.vm.mend()


@mutation(must.HEALTHY, remove(checks, "exemption"))
def test_a_broken_node_that_the_autoscaler_is_removing(s):
    s.vm.node.taint("ToBeDeletedByClusterAutoscaler")
    s.vm.fail()
    s.world.run("5m")


# As if the intent were not stored before the call.
@mutation(must.ONCE, swap(Attempt, "in_progress", property(lambda a: a.state == "running")))
def test_a_crash_just_after_arm_accepts_a_restart(s):
    s.world.wire.crash("compute.start", after=True)
    s.vm.fail("cut_off", fixed_by="nothing")  # so it never reports a new boot


@mutation(must.CAPS, without_cap(Hold.MAX_IN_FLIGHT))
def test_two_broken_nodes_where_one_repair_may_run(s):
    s.vm.fail()
    s.other.fail()


@mutation(must.CAPS, without_cap(Hold.MAX_RATE), policy="guards: {rate: {repairs: 1}}")
def test_a_second_broken_node_when_the_rate_is_used_up(s):
    s.vm.fail()
    s.world.finish(s.vm)
    s.other.fail()
    s.world.run("4m")


@mutation(must.CAPS, without_cap(Hold.NODE_RATE), policy="guards: {node_rate: {repairs: 1}}")
def test_a_node_that_breaks_again_after_its_one_repair(s):
    s.vm.fail()
    s.world.finish(s.vm)
    s.world.run("4m")
    s.vm.fail()
    s.world.run("4m")


@mutation(
    must.CAPS,
    swap(breaker, "share_of", lambda share, nodes: nodes),
    policy="guards: {max_unhealthy: 50%}",
)
def test_three_of_four_nodes_break_at_once(s):
    for machine in s.apps[:3]:
        machine.fail()
    s.world.run("4m")


@mutation(must.WINDOWS, wrap(ladder, "steps_for", as_for_linux))
def test_a_windows_node_that_only_a_redeploy_would_cure(s):
    s.windows.fail(fixed_by="redeploy")


@mutation(must.ENDS, remove(sweep, "_resume"))
def test_a_repair_whose_run_is_lost(s):
    s.vm.fail()
    s.world.run_until(lambda: s.vm.calls)
    s.disruptions.lose_run(s.vm)


@mutation(must.WELL, swap(monitoring_gaps, "merged", lambda *gaps: ()))
def test_a_node_that_gets_well_while_the_api_server_is_down(s):
    s.vm.fail()
    s.world.run("58s")
    s.world.outage("kube", "refuse", "4m", late="90s")
    s.vm.mend()
    s.world.run("8m")


@mutation(must.ALERTED, wrap(Services, "_met_unreadable", stop_at_a_bad_row))
def test_a_broken_node_beside_one_whose_row_is_unreadable(s):
    s.breakdowns.rows.spoil(s.other, "15m", "node")
    s.vm.fail()
    s.world.run("16m")


@mutation(must.DRAINED, swap(scan_alerts, "_monitoring_gap", lambda *facts: (None, [])))
def test_a_preempt_that_an_outage_of_the_api_server_hides_from_start_to_end(s):
    s.world.outage("kube", "refuse", "4m")
    s.world.run("30s")
    s.schedule(s.spot, "Preempt", "30s", via="condition")
    s.world.run("5m")
