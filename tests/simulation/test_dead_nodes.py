"""What few of the seeds with dead nodes reach is brought about on purpose."""

import pytest

from tests.simulation.dead_node_disruptions import CALLS_OF_A_FENCE
from tests.simulation.dead_nodes import in_a_scenario, kill_a_database, prepared
from tests.simulation.expected import WITH_DEAD_NODES
from tests.simulation.scenario import play_scenario

STARTED, LEFT = "powered off: started again", "powered off: left to a person"
#: Each is a story, what it must reach, and its policy.
CASES = []


def reaches(*names, each=((),), policy="{}"):
    """Adds a story, once for `each` tuple of arguments. Those fill the `{}` in the names."""

    def add(story):
        for args in each:
            wanted = {name.format(*args) for name in names}
            case_id = " ".join((story.__name__, *map(str, args)))
            CASES.append(pytest.param(lambda s, a=args: story(s, *a), wanted, policy, id=case_id))
        return story

    return add


def strike(s, name, machine, *args):
    s.disruptions.strike(getattr(prepared(s), name), machine, *args)


@reaches(STARTED, "call: power-off", "call: start", "checked: deletion with no grace")
def a_database_on_a_hung_node(s):
    kill_a_database(s)


@reaches("accident: crash in a fence", each=[(n,) for n in range(7, CALLS_OF_A_FENCE, 59)])
def a_crash_between_the_power_off_and_the_start(s, at_call):
    prepared(s).crash_in_the_fence(s.vm, at_call)
    kill_a_database(s)


@reaches(STARTED, "disruption: {}", each=[("cancel",), ("skip",), ("pause",), ("stop_a_service",)])
def the_start_is_sent_in_spite_of(s, disruption):
    kill_a_database(s)
    s.world.run_until(lambda: s.vm.calls)
    strike(s, disruption, s.vm)


@reaches(LEFT, "disruption: revoke_the_right")
def the_right_to_start_the_vm_goes_while_it_is_off(s):
    kill_a_database(s)
    s.world.run_until(lambda: s.vm.calls)
    strike(s, "revoke_the_right", s.vm)


@reaches(LEFT)
def a_power_off_that_takes_effect_after_its_repair_has_ended(s):
    s.vm.takes["power-off"] = "10m"
    kill_a_database(s)


@reaches(STARTED, "disruption: reboot_by_itself")
def the_vm_reboots_during_a_slow_power_off(s):
    s.vm.takes["power-off"] = "150s"
    kill_a_database(s)
    s.world.run_until(lambda: s.vm.calls)
    strike(s, "reboot_by_itself", s.vm)


@reaches("powered off: no start was due")
def a_power_off_that_fails(s):
    s.vm.fates["power-off"] = ["InternalExecutionError"]
    kill_a_database(s)


@reaches("disruption: start_by_hand")
def a_person_starts_the_vm_first(s):
    kill_a_database(s)
    s.world.run_until(lambda: s.vm.power == "stopped" and not s.vm.operation)
    strike(s, "start_by_hand", s.vm)


@reaches("checked: approval for a node that is down", "disruption: foreign_event")
def an_event_of_azures_comes_just_after_ours(s):
    s.hold_steps()
    s.vm.fail("hung")
    s.world.run_until(lambda: s.vm.calls)
    strike(s, "foreign_event", s.vm, "Redeploy", "Platform")


@reaches("checked: approval for a drained node")
def the_restart_of_a_drained_node_is_approved(s):
    s.hold_steps()
    s.shop.deployment("web", on=[s.vm, s.other])
    s.vm.fail("KernelDeadlock")


@reaches("disruption: share_our_event")
def our_own_event_names_other_vms(s):
    s.hold_steps()
    strike(s, "share_our_event", s.vm)
    s.vm.fail("hung")


@reaches("excused: only a condition showed the event")
def our_own_event_names_other_vms_and_event_grid_is_late(s):
    s.hold_steps()
    s.world.grid.delays = lambda: [240]
    s.vm.shares_next_event_with = [s.other]
    s.vm.fail("KernelDeadlock")


@reaches("excused: the cloud provider went by its cache")
def a_node_is_cut_off_while_the_cloud_provider_still_has_its_vm_as_stopped(s):
    kill_a_database(s)
    s.world.run_until(lambda: s.vm.power == "stopped" and not s.vm.operation)
    s.world.cloud_provider.read_vms()
    s.world.finish(s.vm)
    s.world.run_until(lambda: not s.vm.node.taints)
    s.shop.stateful_set("queue", on=s.vm, disk=None)
    s.world.operator.pause("4m")
    s.diary.note_pause("4m", {}, drains=False)
    s.vm.fail("cut_off")
    s.world.run("3m")


@reaches("disruption: lose_host")
def a_host_fails(s):
    s.shop.stateful_set("db", on=s.vm)
    strike(s, "lose_host", s.vm)
    s.world.run("8m")


@reaches(
    "disruption: zone_outage",
    "checked: pod moved on Azure's word",
    policy="guards: {max_unhealthy: 20%}",
)
def a_zone_fails(s):
    s.shop.deployment("web", on=[s.vm, s.apps[3]])
    s.shop.stateful_set("db", on=s.vm)
    strike(s, "zone_outage", s.vm)
    s.world.run("6m")


@reaches("disruption: network_fault")
def many_nodes_are_cut_off(s):
    s.shop.deployment("web", on=s.apps)
    strike(s, "network_fault", s.vm)


@reaches("call: restart", policy="{health: {repair_after: 2m}, app: {scan_every: 30s}}")
def quick_scans_repair_no_sooner_than_kubernetes_misses_the_node(s):
    s.world.run("45s")
    s.vm.fail("cut_off")


@pytest.mark.parametrize(("story", "wanted", "policy"), CASES)
def test_the_invariants_hold_through(story, wanted, policy):
    outcome = play_scenario(story, **in_a_scenario(policy))
    assert not outcome.broken, outcome.story
    assert wanted - outcome.tally.keys() == set(), outcome.story


def test_all_that_the_seeds_should_reach_has_a_story():
    assert WITH_DEAD_NODES - {name for case in CASES for name in case.values[1]} == set()
