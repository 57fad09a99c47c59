"""What a drain does, and says, when admission control refuses one of its patches."""

from shared.model.errors import Denied
from shared.model.kube_objects import NO_LOAD_BALANCERS
from tests.world.clock import at
from tests.world.controllers import Controllers
from tests.world.world import told

SAFEGUARDS = "AKS's deployment safeguards do not allow it: no labels on individual nodes"


def test_a_refused_label_is_named_and_neither_stops_the_cordon_nor_delays_an_eviction(
    world, vm, monkeypatch
):
    patch_node = type(world.kube).patch_node

    def guarded(server, node, annotations, spec, *, labels=None):
        if labels:
            raise Denied(SAFEGUARDS)
        return patch_node(server, node, annotations, spec)

    monkeypatch.setattr(type(world.kube), "patch_node", guarded)
    world.configure("drain: {leave_load_balancers: true}")
    pod = vm.add_pod()
    vm.schedule("Redeploy")
    world.run("1s")
    assert (vm.node.cordoned, pod.evicted) == (True, at(0))

    drain = world.finish(vm)
    assert told(drain).count(f"Left out the label {NO_LOAD_BALANCERS}. {SAFEGUARDS}") == 1
    assert "Took it out of its load balancers" not in told(drain)
    assert (drain.outcome, vm.node.bears_our_traces) == ("drained", False)


def test_a_denied_release_is_not_taken_for_a_missing_role(world, vm):
    world.configure("workloads: {surge: true}")
    (pod,) = Controllers(world).deployment("web", on=[vm]).pods
    world.wire.fail("kube.patch_pod", Denied("Pods are immutable here."))
    vm.schedule("Redeploy")
    world.finish(vm)

    (alert,) = world.alerts("ReplacementRefused")
    assert pod.evicted
    assert "Pods are immutable here." in alert.text
    assert "azd" not in alert.advice
