"""The guards of failover."""

from functools import partial

from repair.failover import failover_words, proof, silence, silence_reads, taint
from repair.failover.failover_rules import DeadNode
from shared.model.kube_objects import OUT_OF_SERVICE
from shared.model.signs_of_life import Reboot
from tests.simulation import violations as must
from tests.simulation.mutations import mutating
from tests.simulation.mutations.mutating import remove, swap

mutation = partial(mutating.mutation, policy="workloads: {failover: true}")


def any_later_success(silence, vm, done):
    for event in done.events if vm.provisioning == "succeeded" else ():
        if event.type == "Reboot" and event.status == "completed" and not event.ours:
            yield Reboot("A Reboot of its VM", event.announced)


def same_lease(silence, node, pods):
    return node.lease_renewed == silence.signs.lease


@mutation(must.BUDGETS, swap(failover_words, "_with_removals", lambda failover, *_, **__: failover))
def test_a_dead_nodes_pod_whose_budget_refuses_its_eviction(s):
    s.shop.deployment("web", on=[s.vm], min_available=1)
    s.vm.fail("hung", fixed_by="nothing")


@mutation(must.PROVED, swap(silence_reads, "proof", lambda *facts: proof.Proof("Sure.")))
def test_a_database_on_a_node_that_runs_on_unheard(s):
    s.shop.stateful_set("db", on=s.vm)
    s.vm.fail("cut_off", fixed_by="nothing")


@mutation(must.PROVED, swap(proof, "_others_reboots", any_later_success))
def test_a_reboot_that_fails_and_then_another_operation_that_succeeds(s):
    s.shop.stateful_set("db", on=s.vm)
    s.world.operator.pause("10m")
    s.diary.note_pause("10m", {}, drains=False)
    s.vm.fail("cut_off", fixed_by="nothing")
    s.world.run("3m")
    s.disruptions.failed_reboot(s.vm)
    s.world.run("2m")
    s.disruptions.unrelated_success(s.vm)
    s.world.run("3m")


@mutation(must.PROVED, swap(silence, "is_unbroken", same_lease))
def test_a_kubelet_that_starts_its_pods_after_our_restart_but_renews_no_lease(s):
    s.shop.stateful_set("db", on=s.vm, starts_in="1s")
    s.disruptions.status_without_lease(s.vm)
    s.vm.fates.clear()
    s.world.run_until(lambda: s.vm.calls)
    s.world.outage("arm", "refuse", "2m")  # so that the app learns only later of the restart's end
    s.world.run("5m")


@mutation(must.KEPT, swap(DeadNode, "taint", lambda *facts: OUT_OF_SERVICE))
def test_a_bare_pod_beside_a_database_on_a_dead_node(s):
    s.shop.stateful_set("db", on=s.vm)
    s.shop.bare_pod("debug", on=s.vm)
    s.vm.fail("hung", fixed_by="nothing")


@mutation(must.NO_STRAYS, remove(taint, "untaint"))
def test_a_node_that_comes_back_after_its_database_was_failed_over(s):
    s.shop.stateful_set("db", on=s.vm)
    s.shop.bare_pod("debug", on=s.vm)  # the cloud provider would remove a NoExecute itself
    s.vm.fail("hung", fixed_by="nothing")
    s.world.run_until(lambda: s.vm.node.has_taint(OUT_OF_SERVICE.key))
    s.vm.mend()
