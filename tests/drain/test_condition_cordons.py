"""A condition whose rule cordons or drains: when it acts, when it must not, and how it ends."""

from datetime import timedelta

import pytest

from cli.without_history import assess_file
from tests.world.clock import at, span
from tests.world.controllers import Controllers
from tests.world.pods import Budget
from tests.world.world import told

#: The policy below cordons for the first, and drains for the second.
GPU, DISK = "GPUMissing", "ReadonlyFilesystem"


@pytest.fixture(autouse=True)
def _rules(world):
    world.configure(
        f"health: {{conditions: {{{GPU}: {{action: cordon}}, {DISK}: {{action: drain}}}}}}"
    )
    yield
    assert world.alerts("internal_error") == []


def reasons(world):
    return [alert.reason for alert in world.alerts()]


def cordoned(machines):
    return [machine for machine in machines if machine.node.cordoned]


def until_cordoned(world, vm, condition=GPU, **options):
    vm.fail(condition, **options)
    world.run_until(lambda: vm.node.cordoned, "7m")
    world.run("5s")


class TestActing:
    def test_a_cordon_waits_for_after_evicts_nothing_and_is_lifted_once_it_is_clear(
        self, world, vm
    ):
        pod = vm.add_pod()
        vm.fail(GPU)
        world.run("4m50s")
        assert world.kube.patches == []
        world.run("40m")
        assert (vm.node.cordoned, world.verdict(vm).action) == (True, "cordon")
        vm.mend()
        world.run("9m50s")
        assert vm.node.cordoned
        assert world.finish(vm, "2m").outcome == "cordoned"
        assert (vm.node.bears_our_traces, pod.untouched, vm.calls) == (False, True, [])
        assert reasons(world) == ["NodeCordoned", "CordonLifted"]
        assert f"{GPU}=True" in world.alerts()[0].text

    def test_a_drain_surges_and_spares_data(self, world, vm):
        world.configure("workloads: {surge: true}")
        web = Controllers(world).deployment("web", on=[vm], min_available=1)
        cache = vm.add_pod("cache", empty_dir=True)
        until_cordoned(world, vm, DISK)
        world.run("3m")
        assert [pod.pod for pod in world.drain(vm).evictions.left] == ["shop/cache"]
        assert (web.downtime, cache.untouched) == (timedelta(), True)
        vm.mend()
        assert world.finish(vm).outcome == "partial"
        assert (vm.node.bears_our_traces, vm.calls) == (False, [])

    def test_a_blocked_drain_breaks_no_budget_and_stops_asking(self, world, vm):
        world.configure("drain: {delete_blocked_pods: true}")
        pod = vm.add_pod("db", budgets=[Budget("db")])
        until_cordoned(world, vm, DISK)
        world.run("35m")
        asked = [
            world.wire.watch(call) for call in ("kube.evict", "kube.would_evict", "compute.vm")
        ]
        world.run("10m")
        assert (pod.untouched, vm.node.cordoned) == (True, True)
        assert [call.hits for call in asked] == [[], [], []]
        assert reasons(world) == ["DrainStarted", "DrainPartial"]

    def test_a_cordon_becomes_a_drain_when_a_stronger_rule_is_due(self, world, vm):
        pod = vm.add_pod()
        until_cordoned(world, vm)
        vm.node.set_condition(DISK, "True")
        world.run("4m30s")
        assert pod.untouched
        world.run("2m")
        assert (pod.gone, world.drain(vm).outcome) == (True, "drained")

    def test_a_drain_that_is_not_due_does_not_put_off_a_cordon(self, world, vm):
        world.configure(f"health: {{conditions: {{{DISK}: {{after: 1h}}}}}}")
        pod = vm.add_pod()
        vm.fail(DISK)
        vm.node.set_condition(GPU, "True")
        world.run("7m")
        assert (vm.node.cordoned, pod.untouched) == (True, True)

    def test_a_repair_is_stronger_than_both(self, world, vm):
        world.configure("health: {conditions: {KernelDeadlock: {action: repair}}}")
        vm.fail("KernelDeadlock")
        vm.node.set_condition(DISK, "True")
        assert world.finish(vm).cured_by == "restart"
        assert world.drains() == []

    def test_a_dump_is_explained_with_the_same_limits(self, world, apps):
        for machine in apps[:3]:
            machine.fail(GPU)
        nodes = [machine.node.model() for machine in apps]
        found = assess_file(nodes, world.host.policy, world.now + span("6m"))
        verdicts = [found.verdict(machine.name) for machine in apps[:3]]
        assert [each.reason for each in verdicts] == ["condition", "condition", "max_cordoned"]


class TestHolds:
    @pytest.mark.parametrize(("condition", "card"), [(GPU, "Cordon"), (DISK, "Drain")])
    def test_observe_mode_says_so_once_and_acts_when_it_enforces(self, world, vm, condition, card):
        world.configure("mode: observe")
        pod = vm.add_pod()
        vm.fail(condition)
        world.run("20m")
        assert (world.kube.patches, pod.untouched) == ([], True)
        assert reasons(world) == [f"{card}Observed"]
        world.configure("mode: enforce")
        world.run("2m")
        assert vm.node.cordoned

    @pytest.mark.parametrize(
        ("reason", "stage"),
        [
            ("paused", lambda world, _: world.operator.pause()),
            ("skipped", lambda _, vm: vm.node.label("nodemend/skip")),
            ("exempt_taint", lambda _, vm: vm.node.taint("ToBeDeletedByClusterAutoscaler")),
            ("upgrading", lambda _, vm: setattr(vm.pool, "state", "upgrading")),
            ("breaker_open", lambda _, vm: [each.fail() for each in vm.pool[1:4]]),
            ("already_cordoned", lambda _, vm: vm.node.cordon()),
        ],
    )
    def test_a_guard_holds_it(self, world, vm, reason, stage):
        pod = vm.add_pod()
        stage(world, vm)
        vm.fail(DISK)
        world.run("8m")
        assert (vm.node.bears_our_traces, pod.untouched) == (False, True)
        assert world.verdict(vm).reason == reason

    def test_a_monitoring_gap_is_added_to_the_wait(self, world, vm):
        vm.fail(GPU)
        world.run("2m")
        world.outage("kube", lasts="5m")
        world.run_until(lambda: vm.node.cordoned, "15m")
        assert world.now >= at("10m")

    @pytest.mark.parametrize(
        "stop",
        [
            lambda world, _: world.operator.pause(drains=True),
            lambda _, vm: vm.node.label("nodemend/skip"),
            lambda _, vm: vm.mend(),
            lambda _, vm: vm.fail(),
            lambda world, _: world.configure(
                f"health: {{conditions: {{{DISK}: {{action: cordon}}}}}}"
            ),
        ],
        ids=["pause", "skip", "cleared", "down", "weaker rule"],
    )
    def test_evictions_stop_and_the_cordon_stays(self, world, vm, stop):
        pod = vm.add_pod("db", budgets=[budget := Budget("db")])
        until_cordoned(world, vm, DISK)
        stop(world, vm)
        budget.allowed = 1
        world.run("3m")
        assert (pod.untouched, vm.node.cordoned) == (True, True)


class TestLimits:
    def test_the_cap_holds_the_rest_with_one_summary_until_a_place_is_free(self, world, apps):
        for machine in apps[:6]:
            machine.fail(GPU)
        world.run("20m")
        assert cordoned(apps) == apps[:2]
        assert "health.cordon.max_nodes" in world.verdict(apps[2]).message
        assert len(world.alerts()) - len(world.alerts("NodeCordoned")) == 1
        apps[0].mend()
        world.run("13m")
        assert cordoned(apps) == apps[1:3]

    def test_several_held_nodes_get_one_summary_that_names_the_setting(self, world, apps):
        world.configure("health: {cordon: {max_nodes: 0}}")
        apps[0].fail(GPU)
        apps[1].fail(GPU)
        apps[2].fail(DISK)
        world.run("20m")
        (alert,) = world.alerts()
        assert (alert.title, world.kube.patches) == ("Nodes are not being cordoned", [])
        assert "health.cordon.max_nodes" in alert.text

    def test_a_scan_that_is_overtaken_gives_out_no_second_place(self, world, apps):
        world.configure("health: {cordon: {max_nodes: 1}}")
        apps[1].fail(GPU)
        apps[0].fail(GPU)

        def meanwhile():
            """The first scan has chosen one node, and its copy will choose the other."""
            world.operator.pause(node=apps[0].name)
            world.host.sleep(span("3s"))

        def stores_the_scan(_, changes):
            return any(change.key.startswith("snapshot") for change in changes)

        world.run("4m50s")
        world.host.overlaps = lambda job: [1] if job == "scan" else []
        world.wire.on("table.commit", meanwhile, after=True, when=stores_the_scan)
        world.run("2m")
        assert cordoned(apps) == [apps[1]]

    def test_a_crash_at_the_cordon_or_the_uncordon_loses_nothing(self, world):
        ours, other = world.add_pool("gpu", 2)
        world.wire.crash("kube.patch_node", after=True)
        until_cordoned(world, ours)
        world.run("2m")
        world.wire.crash("kube.patch_node", after=True)
        other.node.cordon()
        world.run("2m")
        assert (ours.node.bears_our_traces, world.drain(ours).outcome) == (False, "cordoned")
        other.node.uncordon()
        world.run_until(lambda: ours.node.cordoned, "13m")

    def test_a_pool_of_one_is_never_closed(self, world):
        (only,) = world.add_pool("solo", 1)
        only.fail(DISK)
        world.run("20m")
        assert (world.kube.patches, reasons(world)) == ([], ["last_nodes"])
        assert "health.cordon.min_schedulable" in world.alerts()[0].text

    def test_the_last_schedulable_ready_node_stays_open_whatever_the_cap(self, world):
        world.configure("health: {cordon: {max_nodes: 100%}}")
        pool = world.add_pool("gpu", 4)
        pool[3].node.cordon()
        for machine in pool[:3]:
            machine.fail(GPU)
        world.run("8m")
        assert cordoned(pool[:3]) == pool[:2]

    def test_the_cordon_gives_way_when_the_pool_needs_it_and_returns_later(self, world):
        ours, other = world.add_pool("gpu", 2)
        until_cordoned(world, ours)
        other.node.cordon()
        world.run("45s")
        assert not ours.node.bears_our_traces
        other.node.uncordon()
        world.run("9m")
        assert not ours.node.cordoned
        world.run("2m")
        assert ours.node.cordoned

    def test_only_as_many_cordons_give_way_as_the_pool_needs(self, world):
        world.configure("health: {cordon: {max_nodes: 2}}")
        pool = world.add_pool("gpu", 3)
        pool[0].fail(DISK)
        until_cordoned(world, pool[1])
        pool[2].fail(fixed_by="nothing")
        world.run("3m")
        assert cordoned(pool[:2]) == pool[:1]


class TestEnding:
    def test_a_condition_that_comes_and_goes_keeps_its_one_cordon(self, world, vm):
        until_cordoned(world, vm)
        for _ in range(4):
            vm.mend()
            world.run("7m")
            vm.fail(GPU)
            world.run("10s")
        assert (len(world.kube.patches), reasons(world)) == (1, ["NodeCordoned"])

    def test_unknown_is_not_clear(self, world, vm):
        until_cordoned(world, vm)
        vm.node.set_condition(GPU, "Unknown")
        world.run("30m")
        assert vm.node.cordoned

    def test_a_node_that_is_not_ready_is_not_clear(self, world, vm):
        until_cordoned(world, vm)
        world.operator.pause()
        vm.fail()
        world.run("30m")
        assert (vm.node.status(GPU), vm.node.cordoned) == ("False", True)

    @pytest.mark.parametrize(
        "change", [f"health: {{conditions: {{{GPU}: {{action: alert}}}}}}", "mode: observe"]
    )
    def test_a_change_of_policy_lifts_it(self, world, vm, change):
        until_cordoned(world, vm)
        world.configure(change)
        world.run("90s")
        assert not vm.node.bears_our_traces

    @pytest.mark.parametrize("by", ["cancel", "uncordon"])
    def test_a_persons_word_holds_while_the_fault_lasts(self, world, terminal, vm, by):
        until_cordoned(world, vm)
        terminal.cancel(vm.name) if by == "cancel" else vm.node.uncordon()
        for status in ("True", "Unknown", "True", "False", "True"):
            vm.node.set_condition(GPU, status)
            world.run("7m")
        assert (vm.node.bears_our_traces, world.drain(vm).outcome) == (False, "cancelled")
        assert world.verdict(vm).reason == "cordon_cancelled"
        vm.mend()
        world.run("11m")
        until_cordoned(world, vm)

    def test_a_vm_that_takes_the_name_is_left_alone(self, world, vm):
        until_cordoned(world, vm, DISK)
        vm.remove(node_lingers=0)
        new = vm.pool.add()
        pod = new.add_pod()
        assert "has been deleted" in told(world.finish(vm, "2m"))
        assert (new.name, new.node.cordoned, pod.untouched) == (vm.name, False, True)


class TestOtherWork:
    def test_a_cordoned_node_that_goes_down_is_repaired(self, world, vm):
        until_cordoned(world, vm)
        vm.fail()
        assert world.finish(vm, "30m").cured_by == "restart"
        assert vm.node.cordoned
        world.finish(vm, "12m")
        assert not vm.node.bears_our_traces

    def test_it_takes_no_place_of_a_repair_or_of_a_drain_for_an_event(self, world, apps):
        world.configure("drain: {events: {freeze: drain}}")
        apps[0].fail(GPU)
        until_cordoned(world, apps[1], DISK)
        apps[2].fail()
        world.run_until(lambda: apps[2].calls, "6m")
        pods = apps[0].add_pod(), apps[3].add_pod("api")
        apps[0].schedule("Redeploy")
        apps[3].schedule("Freeze")
        world.run("1m")
        assert all(pod.evicted for pod in pods)

    def test_status_shows_what_observe_mode_would_do(self, world, terminal, vm):
        world.configure("mode: observe")
        vm.fail(GPU)
        world.run("6m")
        assert f"{GPU}.action is cordon. Its mode is observe" in terminal.status().text

    def test_status_shows_the_incident(self, world, terminal, vm):
        until_cordoned(world, vm)
        text = terminal.status().text
        assert (world.drain(vm).id in text, "cordoned" in text) == (True, True)
