"""Faults that `Ready` alone does not show or explain."""

from datetime import datetime

from shared.model.cluster_rows import INVENTORY
from tests.flows.director import PROMPT, flow, mass_failure
from tests.flows.scene import said

UNJOINED = {"health": {"never_joined_after": "1s"}}
DEADLOCK = {"health": {"conditions": {"KernelDeadlock": {"action": "repair", "after": "1s"}}}}


def flapping(action):
    return {"health": {"flapping": {"action": action, "drops": 2, "ready_for": "3s"}}}


@flow(rules=UNJOINED)
def test_a_vm_that_never_joined_is_repaired_until_its_node_is_ready(scene):
    node = scene.node()
    scene.box.break_node(node, kind="never-joined", fixed_by="reimage")

    repair = scene.repair(node)

    assert (repair.fault.kind, repair.cured_by) == ("never_joined", "reimage")
    assert scene.calls() == ["restart", "reimage"]
    assert scene.kube.is_ready(node)


@flow(rules=UNJOINED)
def test_a_vm_that_is_still_being_created_is_not_taken_for_one_that_never_joined(scene):
    creating, stray = scene.nodes(2)

    def unjoined():
        inventory = scene.row(INVENTORY)
        names = {item.vm.computer_name for item in inventory.unjoined} if inventory else set()
        return names & {creating, stray}

    with scene.paused():
        scene.box.break_node(creating, kind="never-joined")
        scene.box.set_vm(creating, provisioning="Creating")
        scene.box.break_node(stray, kind="never-joined")
        scene.until(lambda: unjoined() == {stray}, every=1)

    assert scene.repair(stray).outcome == "recovered"
    assert scene.calls(creating) == []
    assert scene.history(creating) is None


@flow(rules=PROMPT)
def test_one_node_that_is_cut_off_is_diagnosed_and_restarted(scene):
    node = scene.node()
    scene.box.break_node(node, kind="network")

    repair = scene.repair(node)

    assert "runs but does not reach the API server" in repair.cause
    assert (repair.cured_by, scene.calls()) == ("restart", ["restart"])


@mass_failure
@flow(rules=PROMPT)
def test_three_nodes_whose_kubelets_are_down_are_each_restarted(scene):
    nodes = scene.nodes(3)
    with scene.paused():
        scene.box.break_node(*nodes, kind="kubelet-down")
        for node in nodes:
            scene.held(node, "paused")

    for node in nodes:
        repair = scene.repair(node)
        assert (repair.cured_by, scene.calls(node)) == ("restart", ["restart"])
        assert "kubelet is down" in repair.cause
        assert "KubeletIsDown" in repair.clue
    assert scene.cards("Network fault", nodes[0]) == []


@mass_failure
@flow(rules=PROMPT)
def test_three_nodes_cut_off_together_are_left_alone_and_the_alert_names_what_they_share(scene):
    nodes = scene.nodes(3, zones=("2",))
    with scene.paused():
        scene.box.break_node(*nodes, kind="network")
        card = scene.card("Network fault", *nodes)

    for node in nodes:
        scene.held(node, "network_fault")

    for shared in (f"pool {scene.pool}", f"subnet vnet/{scene.pool}", "zone westeurope-2"):
        assert f"{shared} (3 of its " in card
    assert scene.actions() == []


@flow(rules=PROMPT)
def test_a_hung_vm_is_diagnosed_and_its_slow_restart_is_waited_for(scene):
    node = scene.node()
    scene.box.fail_arm("restart", node, hang=4)
    scene.box.break_node(node, kind="hung")

    repair = scene.repair(node)

    assert "agent in it does not respond" in repair.cause
    assert (repair.cured_by, scene.calls()) == ("restart", ["restart"])


@flow(rules=PROMPT | {"repair": {"operation_timeout": "4s"}})
def test_a_hung_vm_whose_restart_never_ends_is_not_reimaged(scene):
    node = scene.node()
    scene.box.fail_arm("restart", node, hang=600)
    scene.box.break_node(node, kind="hung", fixed_by="reimage")

    repair = scene.repair(node)

    assert "repair.operation_timeout" in said(repair, "RepairHandedOver")
    assert scene.calls() == ["restart"]


def fail_host(scene):
    node = scene.node()
    with scene.paused():
        scene.box.break_node(node, kind="host-failure")
        scene.until(lambda: (found := scene.history(node)) and found.diagnosis == "host_failed")
    return node


@flow(rules=PROMPT)
def test_a_failed_host_is_left_for_azure_to_heal(scene):
    node = fail_host(scene)

    assert "Its host has failed" in scene.held(node, "host_failed").message

    with scene.paused():  # Resource Health's news may overtake the kubelet's
        scene.box.heal(node)
        scene.until(lambda: not (found := scene.history(node)) or not found.fault)
    assert scene.actions() == []


@flow(rules=PROMPT | {"guards": {"platform_wait": "3s"}})
def test_a_failed_host_that_azure_does_not_heal_is_repaired_after_the_wait(scene):
    node = fail_host(scene)

    repair = scene.repair(node)

    assert "Its host has failed" in repair.cause
    assert (repair.attempts[0].at - repair.waits["host_failed"]).total_seconds() >= 3
    assert (repair.cured_by, scene.calls()) == ("restart", ["restart"])


@flow(rules=DEADLOCK)
def test_a_condition_rule_drains_the_node_before_it_restarts_it(scene):
    node = scene.node()
    scene.workloads.deployment("web", 2)
    scene.box.break_node(node, condition="KernelDeadlock")

    repair = scene.repair(node)

    assert (repair.cured_by, scene.calls()) == ("restart", ["restart"])
    real = (entry for entry in scene.writes("pods") if "dryRun" not in entry["requestURI"])
    evicted = [datetime.fromisoformat(entry["stageTimestamp"]) for entry in real]
    assert len(evicted) == 2
    assert max(evicted) < repair.attempts[0].at
    assert scene.kube.condition(node, "KernelDeadlock")["status"] == "False"
    assert scene.is_open(node)


@flow(rules=DEADLOCK | {"repair": {"drain_timeout": "2s"}})
def test_a_condition_rule_never_restarts_a_node_past_a_budget(scene):
    node = scene.node()
    scene.workloads.deployment("db")
    scene.workloads.budget("db")
    (pod,) = scene.workloads.running(node)
    scene.box.break_node(node, condition="KernelDeadlock")

    assert pod in said(scene.repair(node), "RepairHandedOver")
    assert scene.calls() == []
    assert scene.workloads.running(node) == [pod]

    scene.box.heal(node)
    scene.until(lambda: scene.is_open(node))


def test_the_shipped_condition_rules_only_alert(scene):
    node = scene.node()
    scene.box.break_node(node, condition="ReadonlyFilesystem")

    scene.held(node, "alert_only")

    scene.card(f"Node has a problem: {node}", "ReadonlyFilesystem=True")
    scene.scans()
    assert scene.actions() == []
    assert len(scene.cards(node)) == 1


@flow(rules=flapping("repair"))
def test_a_flapping_node_is_repaired_where_the_policy_says_so(scene):
    node = scene.node()
    scene.box.break_node(node, kind="flapping")

    repair = scene.repair(node)

    assert (repair.fault.kind, repair.cured_by) == ("flapping", "restart")
    scene.scans()
    assert (scene.incidents("repair"), scene.calls()) == ([repair], ["restart"])
    assert scene.is_open(node)


@flow(rules=flapping("alert"))
def test_a_flapping_node_is_otherwise_only_reported(scene):
    node = scene.node()
    scene.box.break_node(node, kind="flapping")

    scene.card(f"Node has a problem: {node}", "has left Ready 2 times")

    scene.scans()
    assert scene.actions() == []
