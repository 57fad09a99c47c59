"""Which pods are evicted, on what terms, and how honest the result is."""

import pytest

from shared.model.errors import Refused
from shared.model.kube_objects import Eviction
from tests.world.clock import at, span
from tests.world.pods import Budget
from tests.world.world import told


def test_daemon_mirror_and_finished_pods_stay(world, vm):
    pods = [
        vm.add_pod(**kind) for kind in ({"daemon": True}, {"mirror": True}, {"phase": "Failed"})
    ]
    vm.schedule("Redeploy", "1m")
    world.run("10s")
    assert world.drain(vm).outcome == "drained"
    assert all(pod.untouched for pod in pods)


def test_pods_leave_as_their_budget_allows(world, vm):
    budget = Budget("web", allowed=1)
    pods = [vm.add_pod(f"web-{number}", budgets=[budget]) for number in range(3)]
    vm.schedule("Redeploy")
    world.run("2m")
    assert [pod.evicted for pod in pods] == [at("0s"), at("30s"), at("1m")]
    assert world.drain(vm).outcome == "drained"


def test_no_pod_spoils_the_drain_and_each_that_stays_is_named_with_its_budget(world, vm):
    stuck = [
        vm.add_pod("db-0", budgets=[Budget("db")]),
        vm.add_pod("queue-0", budgets=[Budget("queue", 1), Budget("all", 1)]),
    ]
    others = [vm.add_pod("cache", empty_dir=True), vm.add_pod("debug", workload=None)]
    others += [vm.add_pod(f"web-{number}") for number in range(26)]
    vm.schedule("Redeploy", "1m")
    world.run("1m")
    assert {pod.evicted for pod in others} == {at("0s")}
    assert not any(pod.evicted or pod.deleted for pod in stuck)
    (alert,) = world.alerts("DrainPartial")
    assert "shop/db-0 (The disruption budget db is used up)" in alert.text
    assert "shop/queue-0 (more than one PodDisruptionBudget covers it: queue, all)" in alert.text
    assert "shop/cache (its emptyDir data is lost)" in alert.text
    assert "shop/debug (no controller will start it again)" in alert.text
    assert world.finish(vm).outcome == "partial"


@pytest.mark.parametrize(
    ("event_type", "notice", "own", "given"),
    [
        ("Redeploy", "10m", 45, 45),
        ("Redeploy", "2m", 600, 120),
        ("Redeploy", "5s", 600, 30),
        ("Preempt", "8s", 600, 8),
        ("Preempt", "0s", 600, 1),
        ("Preempt", "8s", 0, 1),
    ],
)
def test_grace_is_cut_to_the_time_left(world, vm, event_type, notice, own, given):
    pod = vm.add_pod(grace=own)
    vm.schedule(event_type, notice, happens=False)
    world.run(0)
    assert pod.grace == given


def test_an_eviction_is_not_repeated_before_its_retry_after(world, vm):
    pod = vm.add_pod()
    pod.answer = Eviction("budget", "The budget is being processed", retry_after=10)
    vm.schedule("Redeploy")
    world.run("25s")
    assert pod.asked == (at("0s"), at("10s"), at("20s"))


def test_a_pod_that_turns_up_in_mid_drain_is_evicted_too(world, vm):
    vm.add_pod(stops_in=20)
    vm.schedule("Redeploy")
    world.run("10s")
    late = vm.add_pod("late")
    world.run("20s")
    assert (late.gone, world.drain(vm).outcome) == (True, "drained")


def test_pods_that_a_dead_node_never_lets_go_are_not_called_drained(world, vm):
    vm.add_pod()
    vm.go_down()
    vm.schedule("Terminate", "2m", via="eventgrid")
    drain = world.finish(vm)
    assert drain.outcome == "partial"
    assert "shop/web (terminating, on a node that is not Ready)" in told(drain)


@pytest.mark.parametrize("late_by", ["5s", "55s", "3m"])
def test_a_notice_that_comes_after_the_vm_is_gone_is_missed_and_never_drained(world, spot, late_by):
    spot.add_pod()
    event = spot.schedule("Preempt", "25s", via=())
    event.send("Scheduled", delay=span("25s") + span(late_by))
    assert world.finish(spot).outcome == "missed"
    assert world.alerts("DrainDrained") == []


@pytest.mark.parametrize("deallocates", [True, False], ids=["stopped", "deleted"])
def test_an_evicted_spot_vm_whose_node_lingers_is_never_repaired(world, spot, deallocates):
    spot.pool.deallocates = deallocates
    event = spot.schedule("Preempt", "30s", happens=deallocates)
    world.run("30s")
    if not deallocates:
        spot.remove(node_lingers="5h")
        event.complete()
    world.run("9m")
    assert world.verdict(spot).reason == "vm_evicted"
    world.run("6m")  # by now the cloud provider has tainted the node of a stopped VM
    reason = "exempt_taint" if deallocates else "vm_evicted"
    assert (world.verdict(spot).reason, spot.calls) == (reason, [])
    assert world.drain(spot).closed


def test_with_the_spot_taint_switched_off_we_only_cordon_and_annotate(world):
    world.configure("drain: {spot_taint: false}")
    pool = world.add_pool("last", 1, spot=True)
    pool.autoscaled = True
    pool[0].schedule("Preempt", "30s")
    world.run("10s")
    (patch,) = world.kube.patches
    assert (patch.spec, list(patch.annotations)) == ({"unschedulable": True}, ["nodemend/cordon"])


def test_the_cordon_goes_on_though_the_server_refuses_the_taint(world, spot):
    world.wire.fail("kube.patch_node", Refused("422"), when=lambda _, __, spec: "taints" in spec)
    pod = spot.add_pod()
    spot.schedule("Preempt", "30s")
    world.run(0)
    assert (spot.node.cordoned, pod.evicted) == (True, world.now)


def test_a_budget_is_not_bypassed_at_the_deadline_and_that_is_an_alert(world, spot):
    pod = spot.add_pod(grace=10, budgets=[Budget("web")])
    spot.schedule("Preempt", "25s")
    world.finish(spot)
    assert (pod.evicted, pod.deleted) == (None, None)
    assert "shop/web" in world.alerts("DrainPartial")[0].text


def test_on_request_a_blocked_pod_is_deleted_just_in_time_and_that_is_recorded(world, spot):
    world.configure("drain: {delete_blocked_pods: true}")
    pod = spot.add_pod(grace=10, budgets=[Budget("web")])
    spot.schedule("Preempt", "25s")
    drain = world.finish(spot)
    assert at("10s") <= pod.deleted <= at("15s")
    assert pod.grace == 10
    assert drain.evictions.deleted == ("shop/web",)
    assert "shop/web" in world.alerts("PodsDeleted")[0].text


def test_a_blocked_pod_is_not_deleted_for_an_event_that_the_vm_survives(world, vm):
    world.configure("drain: {delete_blocked_pods: true, events: {freeze: drain}}")
    pod = vm.add_pod(budgets=[Budget("web")])
    vm.schedule("Freeze", "20s")
    assert world.finish(vm).outcome == "partial"
    assert pod.deleted is None


def test_a_drain_that_is_blocked_for_days_keeps_a_small_history_and_a_small_row(world, vm):
    world.configure("{drain: {idle_check_every: 10m}, health: {window: 1h}}")
    world.configure("app: {alerts_every: 30m, scan_every: 30m}")
    vm.add_pod(budgets=[Budget("web")])
    vm.schedule("Redeploy", "1m", happens=False)
    world.run(0)
    world.skip("3d")
    drain = world.drain(vm)
    run = world.engine.runs[drain.run]
    executions = run.executions
    assert (drain.closed, drain.runs) == (None, 1)
    assert len(executions) > 5
    assert max(len(execution.history) for execution in executions) < 300
    assert len(drain.timeline) < 10


def test_a_preempt_that_is_already_due_waits_for_neither_the_queue_nor_arm(world, spot):
    pod = spot.add_pod()
    asked_before_arm = []
    world.wire.on("compute.vm", lambda: asked_before_arm.append(bool(pod.asked)))
    spot.schedule("Preempt", "0s", via="eventgrid", happens=False)
    world.run("10s")
    assert asked_before_arm == [True]
    assert world.drain(spot).outcome == "drained"


def test_a_cache_that_lags_does_not_make_a_node_pass_for_empty(world, vm, monkeypatch):
    listed = type(world.kube).pods
    monkeypatch.setattr(
        type(world.kube),
        "pods",
        lambda self, node, cached=False: [] if cached else listed(self, node),
    )
    vm.add_pod(budgets=[Budget("db")])
    vm.schedule("Redeploy", "5m")
    world.run("1m")
    assert (world.drain(vm).outcome, len(world.drain(vm).evictions.left)) == (None, 1)


def test_a_result_names_the_pause_that_held_the_drain(world, spot):
    world.operator.pause(drains=True)
    spot.add_pod()
    spot.schedule("Preempt", "30s")
    world.finish(spot)
    assert "a pause of drains" in world.alerts("DrainMissed")[0].text


def test_a_pass_that_outlasts_its_drain_deletes_no_pod(world, vm):
    world.configure("drain: {delete_blocked_pods: true}")
    pod = vm.add_pod(grace=600, budgets=[Budget("web")])
    world.wire.stall("kube.evict", "20s", after=True)
    event = vm.schedule("Redeploy", "5m", via="eventgrid")
    world.outage("table", "refuse")
    world.host.timers_on = False
    world.run("5s")
    vm.node.uncordon()
    world.run("1m")
    assert (event.pending, pod.deleted) == (True, None)
