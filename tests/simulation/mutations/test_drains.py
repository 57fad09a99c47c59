"""The guards of a drain, and of its cordon."""

from drain import claims, decide
from drain.controller import DrainController
from shared import sweep
from shared.nodes import marks
from tests.simulation import violations as must
from tests.simulation.mutations.mutating import mutation, remove, swap, wrap


def uncordon_whoever_cordoned(real, *arguments):
    patch = real(*arguments)
    return patch and (patch[0], {**patch[1], "unschedulable": None}, *patch[2:])


@mutation(must.CAPS, remove(decide, "capped"), policy="drain: {events: {reboot: drain}}")
def test_two_reboots_where_one_optional_drain_may_run(s):
    for machine in (s.vm, s.other):
        machine.add_pod()
        s.schedule(machine, "Reboot", "3m")


@mutation(must.CORDONS, remove(sweep, "_uncordon_orphans"))
def test_a_node_that_a_person_mends_after_its_repair_left_it_cordoned(s):
    s.vm.fail("KernelDeadlock", fixed_by="nothing")
    s.world.finish(s.vm)


@mutation(must.CORDONS, wrap(marks, "uncordon_patch", uncordon_whoever_cordoned))
def test_a_redeploy_of_a_node_that_a_person_has_cordoned(s):
    s.vm.node.cordon()
    s.schedule(s.vm, "Redeploy", "1m")


@mutation(must.DRAINED, remove(decide, "is_safe_unconfirmed"))
def test_a_preempt_while_the_table_is_down(s):
    s.spot.add_pod()
    s.world.outage("table", "refuse", "1m")
    s.schedule(s.spot, "Preempt", "30s")
    s.world.run("2m")


@mutation(must.DRAINED, remove(claims, "was_missed"))
def test_a_preempt_whose_only_notice_says_that_it_is_over(s):
    preempt = s.schedule(s.spot, "Preempt", "30s", via=())
    s.world.run("45s")
    preempt.send("Completed")


@mutation(must.BROKE, swap(DrainController, "notice_new_nodes", lambda *args: 1 / 0))
def test_a_bug_that_the_app_catches_and_goes_on_from(s):
    s.spot.add_pod()
    s.schedule(s.spot, "Preempt", "30s", via="condition")
