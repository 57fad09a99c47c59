"""What keeps a repair from starting: mass failures, false claims on a VM, and AKS's own repair."""

from datetime import datetime, timedelta

from shared.model.kube_objects import POOL_LABEL
from tests.flows.director import PROMPT, flow, mass_failure
from tests.flows.scene import AMPLE

pytestmark = flow(rules=PROMPT)
BREAKER = {"guards": {"max_unhealthy": "20%"}}


def break_together(scene, nodes):
    with scene.paused():
        scene.box.break_node(*nodes)
        for node in nodes:
            scene.held(node, "paused")
    return [scene.held(node, "breaker_open") for node in nodes]


def add_impostor(scene, provider_id):
    name = f"{scene.pool}-impostor"
    scene.machines[name] = None
    scene.workloads.create(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {POOL_LABEL: scene.pool}},
            "spec": {"providerID": provider_id},
            "status": {"conditions": [{"type": "Ready", "status": "False"}]},
        }
    )
    return name


@mass_failure
@flow(rules=BREAKER)
def test_a_mass_failure_opens_the_breaker_with_one_alert_until_enough_nodes_are_back(scene):
    first, *others = scene.nodes(5)[:3]

    break_together(scene, [first, *others])

    summary = ("Breaker open", f"of 5 nodes in pool {scene.pool} are unhealthy")
    scene.card(*summary)
    scene.scans()
    assert scene.actions() == []

    scene.box.heal(*others)
    assert scene.repair(first).outcome == "recovered"
    scene.card(f"Node recovered: {first}")
    assert scene.calls() == ["restart"]
    assert len(scene.cards(*summary)) == 1


@mass_failure
@flow(rules=BREAKER)
def test_a_full_spot_node_is_drained_while_the_breaker_is_open_with_grace_cut(scene):
    node, *broken = scene.nodes(3, spot=True)
    pods = scene.workloads.pods(node, 110, terminationGracePeriodSeconds=3600)
    break_together(scene, broken)

    scene.box.event(node, "Preempt", AMPLE, via="eventgrid")

    assert scene.drained(node).evictions.pods == 110
    assert scene.workloads.running(node) == []
    evictions = [entry["requestObject"] for entry in scene.writes("pods")]
    assert {eviction["metadata"]["name"] for eviction in evictions} == set(pods)
    for options in (eviction["deleteOptions"] for eviction in evictions):
        assert AMPLE / 2 < options["gracePeriodSeconds"] <= AMPLE + 1
        assert options["preconditions"]["uid"]
    scene.held(broken[0], "breaker_open")
    assert scene.calls() == []


def test_a_node_that_names_a_vm_outside_the_node_resource_group_is_not_repaired(scene):
    machine = scene.machines[scene.node()]
    foreign = f"azure://{machine}".replace(machine.group, "rg-payroll")

    impostor = add_impostor(scene, foreign)

    scene.held(impostor, "foreign_vm")
    scene.card(f"Node claims a foreign VM: {impostor}")
    assert scene.actions() == []
    assert [r for r in scene.box.arm_requests() if "rg-payroll" in r["path"].lower()] == []


def test_a_broken_node_cannot_have_a_healthy_nodes_vm_restarted(scene):
    machine = scene.machines[scene.node()]

    impostor = add_impostor(scene, f"azure://{str(machine).upper()}")

    scene.held(impostor, "duplicate_vm")
    scene.card(f"Two nodes claim one VM: {impostor}")
    assert scene.actions() == []


@flow(rules={"guards": {"aks_repair_quiet": "8s"}}, turn="remediator")
def test_it_stands_back_for_aks_own_repair_and_takes_over_when_that_gives_up(scene):
    node = scene.node(os="Windows")  # AKS's redeploy of a Linux node would be drained for
    scene.box.aks_remediator(nodes=[node], after=0, rounds=100)
    with scene.paused():
        scene.box.break_node(node, fixed_by="nothing")
        scene.held(node, "paused")
        scene.until(lambda: "NodeReimageStart" in [e["reason"] for e in scene.kube.events(node)])

    scene.held(node, "aks_repairing")
    assert scene.actions() == []

    scene.box.aks_remediator(False)
    attempt = scene.repair(node, lambda repair: repair.attempts).attempts[0]
    theirs = [e for e in scene.kube.events(node) if e["source"]["component"] == "aks-auto-repair"]
    assert attempt.step == "restart"
    assert attempt.at - datetime.fromisoformat(theirs[-1]["lastTimestamp"]) >= timedelta(seconds=8)


def test_a_pool_that_is_being_upgraded_is_repaired_only_afterwards(scene):
    node = scene.node()
    scene.box.set_pool(scene.pool, provisioning="Upgrading")
    scene.box.break_node(node)

    scene.held(node, "upgrading")
    assert scene.actions() == []

    scene.box.set_pool(scene.pool, provisioning="Succeeded")
    assert scene.repair(node).outcome == "recovered"


def test_a_deallocated_vm_is_never_started(scene):
    node = scene.node()
    scene.box.set_vm(node, power="deallocated")

    scene.held(node, "vm_stopped")

    scene.scans()
    assert scene.actions() == []
