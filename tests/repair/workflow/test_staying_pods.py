"""No data goes that need not, and no reboot of ours breaks the budget of the pods that stay."""

from datetime import timedelta

import pytest

from shared.model.errors import Forbidden
from shared.workloads.storage import Volume
from tests.world.clock import at, span
from tests.world.controllers import Controllers
from tests.world.functions import SENDERS
from tests.world.pods import Budget
from tests.world.world import told

KARPENTER = "karpenter.sh/do-not-disrupt"
NONE = timedelta()


@pytest.fixture
def shop(world):
    world.configure("health: {conditions: {KernelDeadlock: {action: repair}}}")
    return Controllers(world)


def local_volume(world, vm):
    volume = Volume(name="nvme", claim="shop/nvme", shareable=False, on_a_node=True)
    world.kube.workloads.volumes[volume.claim] = volume
    return {"claims": (volume.claim,)}


STAYING = {
    "data in an emptyDir": lambda world, vm: {"empty_dir": True},
    "no controller": lambda world, vm: {"workload": None},
    "a local volume": local_volume,
    "a DaemonSet's": lambda world, vm: {"daemon": True, "workload": "DaemonSet shop/agent"},
}


@pytest.mark.parametrize("kind", STAYING)
def test_a_pod_that_would_lose_something_stays_through_a_restart(world, terminal, vm, kind):
    pod = vm.add_pod("db", budgets=[Budget("db", allowed=1)], **STAYING[kind](world, vm))
    terminal.repair(vm)
    assert (world.finish(vm).cured_by, pod.untouched) == ("restart", True)


@pytest.mark.parametrize("kind", STAYING)
def test_no_reboot_under_a_pod_that_its_budget_cannot_spare(world, terminal, vm, kind):
    pod = vm.add_pod("db", budgets=[Budget("quorum")], **STAYING[kind](world, vm))
    lone = vm.add_pod("web")
    assert "a reboot would break the budget shop/quorum" in terminal.repair(vm).text
    assert (world.finish(vm).outcome, vm.calls) == ("handed_over", [])
    assert (pod.untouched, lone.untouched) == (True, True)
    (card,) = world.alerts("RepairHandedOver")
    assert ("shop/quorum" in card.text, "relax it or add a replica" in card.advice) == (True, True)


def test_pods_that_stay_count_against_their_budget_together(world, shop, apps, vm):
    web = shop.deployment("web", on=[vm, vm, apps[1]], max_unavailable=1, empty_dir=True)
    vm.fail("KernelDeadlock")
    repair = world.finish(vm)
    assert (repair.outcome, vm.calls, len(web.made)) == ("handed_over", [], 3)
    assert "shop/web (maxUnavailable: 1), which can spare 1 pod" in told(repair)


def test_the_step_goes_on_when_the_budget_has_a_pod_to_spare_again(world, shop, apps, vm):
    web = shop.deployment("web", on=apps[:2], min_available=2, empty_dir=True)
    vm.fail("KernelDeadlock")
    world.run("8m")
    assert vm.calls == []
    web.change(replicas=3)
    assert (world.finish(vm).cured_by, web.downtime) == ("restart", NONE)


def test_no_reboot_while_the_budgets_cannot_be_read(world, terminal, vm):
    vm.add_pod("db", empty_dir=True)
    terminal.repair(vm)
    world.wire.fail("kube.budgets")
    repair = world.finish(vm)
    assert (repair.outcome, vm.calls) == ("handed_over", [])
    assert "its budgets could not be read" in told(repair)


@pytest.mark.parametrize("other", [{"empty_dir": True}, {}], ids=["stays", "is evicted"])
@pytest.mark.parametrize("held", [False, True], ids=["at once", "held"])
def test_two_repairs_do_not_both_take_the_one_pod_that_a_budget_spares(
    world, shop, apps, other, held
):
    """The pods of a rebooting node look Ready for 50 s, so the budget's status allows it."""
    world.configure("guards: {max_in_flight: 2}")
    world.arm.nodes_approve_events = not held
    kafka = shop.deployment("kafka", on=apps[:3], max_unavailable=1, empty_dir=True)
    first, second, _ = kafka.pods
    shop.pods.edit(second, empty_dir=bool(other))
    apps[0].fail("KernelDeadlock")
    world.clock.after("0s" if other else "20s", apps[1].fail, "KernelDeadlock")
    fewest = 3
    for _ in range(1200 if held else 600):
        world.run("2s")
        up = {machine.name for machine in apps if machine.up}
        fewest = min(fewest, sum(pod.model.serving and pod.node in up for pod in kafka.pods))
    assert (fewest, first.untouched) == (2, True)
    assert [machine.steps for machine in apps[:2]] == [["restart"]] * 2


@pytest.mark.parametrize("own", [{"empty_dir": True}, {}], ids=["stays", "is evicted"])
def test_a_pod_on_a_silent_node_is_no_spare_although_it_looks_ready(
    world, terminal, shop, apps, own
):
    web = shop.deployment("web", on=apps[:3], min_available=2, **own)
    apps[1].node.label("nodemend/skip")
    apps[1].fail("silent")
    world.run("3m")
    terminal.repair(apps[0])
    assert (world.finish(apps[0]).outcome, apps[0].calls) == ("handed_over", [])
    assert web.fewest == 2


@pytest.mark.parametrize("own", [{"empty_dir": True}, {}], ids=["stays", "is evicted"])
def test_a_pod_that_azure_has_just_rebooted_is_no_spare(world, terminal, shop, apps, own):
    web = shop.deployment("web", on=apps[:3], min_available=2, **own)
    apps[1].schedule("Reboot", "1m")
    world.run("1m")
    terminal.repair(apps[0])
    assert (world.finish(apps[0]).cured_by, web.fewest) == ("restart", 2)


@pytest.mark.parametrize("ahead", ["9m", "30s", "-20s"])
@pytest.mark.parametrize("data", [True, False], ids=["stays", "is evicted"])
def test_a_repair_waits_while_azure_reboots_a_peer(world, terminal, shop, apps, ahead, data):
    kafka = shop.deployment("kafka", on=apps[:3], max_unavailable=1, empty_dir=data, starts_in="1m")
    apps[1].schedule("Reboot", "10m")
    world.run(span("10m") + (span(ahead[1:]) if ahead[0] == "-" else -span(ahead)) - span("20s"))
    terminal.repair(apps[0])
    assert (world.finish(apps[0]).cured_by, kafka.time_below_budget) == ("restart", NONE)


def test_a_drain_that_we_choose_leaves_a_budgets_turn_to_one_that_azure_forces(
    world, terminal, shop, apps
):
    web = shop.deployment("web", on=[apps[0]] * 4 + apps[1:3], max_unavailable=1, starts_in="3m")
    terminal.drain(apps[0])
    world.run("30s")
    apps[1].schedule("Redeploy")
    world.run("30m")
    assert (web.time_below_budget, {d.outcome for d in world.drains()}) == (NONE, {"drained"})


def test_a_repair_that_waits_for_anothers_turn_says_so_and_is_not_handed_over(world, shop, apps):
    world.configure("guards: {max_in_flight: 2}")
    kafka = shop.deployment("kafka", on=apps[:3], max_unavailable=1, empty_dir=True)
    apps[0].add_pod("slow", grace=1800, stops_in=1800)
    apps[0].fail("KernelDeadlock")
    world.clock.after("1m", apps[1].fail, "KernelDeadlock")
    repair = world.finish(apps[1])
    assert (repair.cured_by, kafka.time_below_budget) == ("restart", NONE)
    assert f"must cover the loss of {apps[0].name} first" in told(repair)


def test_a_drain_that_is_getting_on_is_not_handed_over(world, shop, apps, vm):
    shop.deployment("web", on=[vm] * 4 + [apps[1]], max_unavailable=1, starts_in="4m")
    vm.fail("KernelDeadlock")
    assert world.finish(vm).cured_by == "restart"


def test_a_last_pod_waits_for_one_that_may_outlast_the_repair(world, shop, vm):
    db = shop.stateful_set("db", on=vm)
    world.kube.workloads.terminate(vm.add_pod("slow", grace=21600, stops_in=21600), 21600)
    vm.fail("KernelDeadlock")
    assert (world.finish(vm).outcome, db.downtime) == ("handed_over", NONE)


def test_a_last_pod_waits_until_the_budget_can_spare_a_pod_that_stays(world, shop, apps, vm):
    web = shop.deployment("web", on=[vm, vm, apps[1]], max_unavailable=1, starts_in="3h")
    shop.pods.edit(web.pods[0], empty_dir=True)
    db = shop.stateful_set("db", on=vm)
    vm.fail("KernelDeadlock")
    assert (world.finish(vm).outcome, db.downtime) == ("handed_over", NONE)


def test_a_replica_whose_data_may_go_does_not_wait_for_the_primary_that_waits_for_it(
    world, shop, apps, vm
):
    world.configure("drain: {delete_emptydir_data: true}")
    shop.cloudnative_pg("pg", on=[vm, vm, apps[1]], empty_dir=True)
    vm.fail("KernelDeadlock")
    assert world.finish(vm).cured_by == "restart"


def test_a_repair_names_whatever_it_destroys(world, shop, apps, vm):
    shop.bare_pod("notebook", on=vm, empty_dir=True)
    shop.deployment("cache", on=apps[:2], empty_dir=True)
    shop.job("train", on=vm, works_for="9h")
    vm.fail("KernelDeadlock", fixed_by="reimage")
    world.finish(vm)
    said = " ".join(card.text for card in world.alerts("DataLost"))
    assert len(shop.lost) >= 2
    assert [
        name for name in ("shop/notebook", "shop/cache", "shop/train") if name not in said
    ] == []


def test_a_redeploy_warns_of_a_local_volume_while_there_is_time_to_save_it(world, shop, apps, vm):
    shop.stateful_set("db", on=apps[:3], disk="local", max_unavailable=1)
    vm.schedule("Redeploy")
    world.run("5s")
    (card,) = world.alerts("DrainStarted")
    assert (card.severity, "local volumes may be wiped: shop/db" in card.text) == ("warning", True)


def test_the_reboot_of_a_pod_that_came_back_is_counted(world, terminal, shop, vm):
    web = shop.deployment("web", on=[vm], starts_in="20s", pinned=True)
    shop.job("train", on=vm)
    terminal.repair(vm)
    world.finish(vm)
    counted = sum(each.seconds(world.now) for each in world.repair(vm).downtimes)
    assert (len(web.outages), counted) == (2, pytest.approx(web.downtime.total_seconds(), abs=15))


def test_before_a_wipe_a_pod_with_data_is_evicted_since_staying_would_save_nothing(world, shop, vm):
    cache = shop.deployment("cache", on=[vm], empty_dir=True)
    (pod,), bare = cache.pods, vm.add_pod("bare", workload=None)
    vm.fail("KernelDeadlock", fixed_by="reimage")
    assert world.finish(vm).cured_by == "reimage"
    restart, reimage = vm.calls
    assert (restart.ended < pod.evicted < reimage.at, bare.untouched) == (True, True)


def test_the_drain_before_a_later_step_has_its_own_time(world, shop, apps, vm):
    web = shop.deployment("web", on=apps[:2], min_available=1, empty_dir=True)
    vm.fail("KernelDeadlock", fixed_by="reimage")
    world.run_until(lambda: vm.calls and vm.calls[0].ended)
    web.change(min_available=2)
    world.run("15m")
    web.change(min_available=1)
    assert world.finish(vm).cured_by == "reimage"


def test_a_pod_that_stays_is_not_rebooted_if_it_asks_not_to_be_disrupted(world, terminal, vm):
    vm.add_pod("train", empty_dir=True, protected_by=KARPENTER)
    terminal.repair(vm)
    assert (world.finish(vm).outcome, vm.calls) == ("handed_over", [])


@pytest.mark.parametrize(
    "job",
    [{"workload": "Job shop/train", "empty_dir": True}, {"workload": None, "runs_to_end": True}],
)
def test_a_job_that_stays_gets_its_time_before_the_reboot(world, terminal, vm, job):
    pod = vm.add_pod("train", **job)
    terminal.repair(vm)
    assert (world.finish(vm).cured_by, pod.untouched) == ("restart", True)
    assert vm.calls[0].at >= at("5m")


# `nodemend drain`, and saying otherwise as to kubectl.


def test_the_plan_of_a_drain_says_which_pods_stay_and_how_to_change_that(world, terminal, vm):
    cache, web = vm.add_pod("cache", empty_dir=True), vm.add_pod("web")
    plan = terminal.drain(vm).text
    assert "stay for the data in an emptyDir: shop/cache. --delete-emptydir-data" in plan
    world.run("1m")
    assert (world.drain(vm).outcome, cache.untouched, web.gone) == ("partial", True, True)


@pytest.mark.parametrize("how", ["flag", "policy", "flag afterwards"])
def test_a_drain_evicts_pods_with_data_when_the_user_says_so(world, terminal, vm, how):
    cache = vm.add_pod("cache", empty_dir=True)
    world.configure(f"drain: {{delete_emptydir_data: {how == 'policy'}}}")
    if how == "flag afterwards":
        terminal.drain(vm)
    assert "lose that data" in terminal.drain(vm, delete_emptydir_data=how != "policy").text
    world.run("2m")
    assert (world.drain(vm).outcome, cache.gone) == ("drained", True)
    assert "shop/cache (its emptyDir data is lost)" in told(world.drain(vm))


def test_the_policy_lets_a_repair_evict_them_too_but_never_a_pod_with_no_controller(
    world, shop, vm
):
    world.configure("drain: {delete_emptydir_data: true}")
    cache, bare = vm.add_pod("cache", empty_dir=True), vm.add_pod("bare", workload=None)
    vm.fail("KernelDeadlock")
    assert (world.finish(vm).cured_by, cache.gone, bare.untouched) == ("restart", True, True)


# A node that comes back while Azure holds our restart.


def hang_and_recover(world, vm):
    vm.fail("hung")
    world.run_until(lambda: vm.calls)
    world.run("1m")
    vm.mend()


def test_a_node_that_recovers_under_a_held_restart_is_cordoned_and_drained(world, shop, vm):
    world.configure("workloads: {surge: true}")
    hang_and_recover(world, vm)
    web = shop.deployment("web", on=[vm], min_available=1)
    (cache,) = shop.deployment("cache", on=[vm], empty_dir=True).pods
    world.run("15s")
    assert vm.node.cordoned
    repair = world.finish(vm)
    assert (web.downtime, cache.untouched, vm.steps) == (NONE, True, ["restart"])
    assert (repair.outcome, vm.node.bears_our_traces) == ("recovered", False)


@pytest.mark.parametrize("why", ["still down", "cancelled", "skipped"])
def test_otherwise_a_held_restart_drains_nothing(world, terminal, vm, why):
    pod = vm.add_pod()
    vm.fail("hung")
    world.run_until(lambda: vm.calls)
    if why == "cancelled":
        terminal.cancel(vm.name)
    elif why == "skipped":
        vm.node.label("nodemend/skip")
    if why != "still down":
        vm.mend()
    world.run("10m")
    assert (pod.untouched, vm.node.cordoned) == (True, False)


@pytest.mark.parametrize("vm_changes", [False, True], ids=["alone", "beside another operation"])
def test_a_step_that_never_reached_arm_drains_nothing(world, vm, vm_changes):
    world.configure("repair: {ladder: [reimage]}")
    pod, lost = vm.add_pod(empty_dir=True), world.wire.crash("compute.start")
    vm.fail("hung")
    world.run_until(lambda: lost.hits)
    vm.changed = world.now if vm_changes else vm.changed
    vm.mend()
    assert (world.finish(vm).outcome, vm.calls) == ("recovered", [])
    assert (pod.untouched, world.kube.patches) == (True, [])


def test_a_held_step_whose_answer_was_lost_is_drained_for(world, vm):
    pod, lost = vm.add_pod(), world.wire.crash("compute.start", after=True)
    vm.fail("hung")
    world.run_until(lambda: lost.hits)
    vm.mend()
    world.run("2m")
    assert (pod.gone, vm.node.cordoned, vm.up) == (True, True, True)


# Pods that are still stopping.


def test_a_protected_pod_holds_the_drain_while_it_is_terminating(world, terminal, vm):
    worker = vm.add_pod("worker", protected_by=KARPENTER, grace=1800, stops_in=1800)
    world.kube.workloads.terminate(worker, 1800)
    terminal.repair(vm)
    repair = world.finish(vm)
    assert (repair.outcome, vm.calls) == ("handed_over", [])
    assert f"shop/worker (it has {KARPENTER}, and is still within" in repair.timeline[-1].message


def test_any_pod_gets_its_whole_grace_before_a_reboot(world, terminal, vm):
    slow = vm.add_pod("slow", grace=1200, stops_in=900)
    terminal.repair(vm)
    assert world.finish(vm).cured_by == "restart"
    assert vm.calls[0].at >= slow.evicted + span(900)


def test_a_grace_that_outlasts_the_repair_goes_to_a_person(world, terminal, vm):
    vm.add_pod("slow", grace=6 * 3600, stops_in=6 * 3600)
    terminal.repair(vm)
    repair = world.finish(vm)
    assert (repair.outcome, vm.calls) == ("handed_over", [])
    assert "shop/slow (terminating, with grace until" in repair.timeline[-1].message


def test_a_protection_for_a_length_of_time_holds_until_it_runs_out(world, terminal, vm):
    pod = vm.add_pod("train", protected_by=KARPENTER, protected_until=at("7m"))
    terminal.repair(vm)
    assert (world.finish(vm).cured_by, pod.evicted) == ("restart", at("7m"))


def test_a_403_on_volume_attachments_reaches_a_person_and_the_vm_is_not_restarted(world, shop, vm):
    shop.stateful_set("db", on=vm)
    world.wire.fail("kube.attachments", Forbidden("403. Run `azd provision`."))
    vm.fail("KernelDeadlock")
    assert (world.finish(vm).outcome, vm.calls) == ("handed_over", [])
    (alert,) = world.alerts("RepairHandedOver")
    assert "403. Run `azd provision`." in alert.text


def test_a_node_that_is_skipped_during_the_last_pass_of_its_drain_is_not_restarted(world, shop, vm):
    def is_sending(*_):
        return world.host.stack[-1].function in SENDERS

    skip = world.wire.on("kube.pods", lambda: vm.node.label("nodemend/skip"), when=is_sending)
    vm.fail("KernelDeadlock")
    world.run("15m")
    assert (len(skip.hits), vm.calls) == (1, [])


def test_a_pod_that_was_surged_for_a_wipe_that_never_comes_keeps_its_data(world, shop, vm):
    world.configure("{workloads: {surge: true}, repair: {ladder: [reimage]}}")
    web = shop.deployment("web", on=[vm], empty_dir=True)
    (pod,) = web.pods
    vm.add_pod("db", budgets=[Budget("db")])
    vm.fail("KernelDeadlock")
    assert world.finish(vm).outcome == "handed_over"
    world.run("5m")
    assert (pod.was_released, web.pods, shop.strays, web.downtime) == (True, [pod], [], NONE)
