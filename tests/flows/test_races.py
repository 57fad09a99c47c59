"""Many triggers at the same moment make one run."""

import threading
from concurrent.futures import ThreadPoolExecutor

from repair.scan.cluster_scan import scan
from tests.flows.access import services_of
from tests.flows.director import PROMPT, flow
from tests.flows.notices import notice

TRIGGERS = 20


def all_at_once(trigger):
    start = threading.Barrier(TRIGGERS)

    def run(_):
        start.wait()
        return trigger()

    with ThreadPoolExecutor(TRIGGERS) as pool:
        return list(pool.map(run, range(TRIGGERS)))


def test_twenty_deliveries_of_one_notice_make_one_drain(scene):
    node = scene.node(spot=True)
    scene.workloads.pods(node, 3)
    scheduled = notice(scene.machines[node], "Preempt")

    assert all_at_once(lambda: scene.box.deliver(scheduled)) == [202] * TRIGGERS

    scene.drained(node)
    scene.card(f"Node drained: {node}")
    scene.until(lambda: scene.runs(node))  # it starts once the drain is stored
    assert len(scene.runs(node)) == len(scene.cards(f"Drain started: {node}")) == 1


@flow(rules=PROMPT, alone=True)
def test_twenty_scans_make_one_repair_and_a_preempt_during_it_is_still_drained_for(scene):
    node = scene.node(spot=True)
    scene.workloads.pods(node)
    services = services_of(scene.box)
    scene.box.fail_arm("restart", node, hang=600)
    with scene.paused():
        scene.box.break_node(node)
        scene.held(node, "paused")
        scene.box.stop_app()

    all_at_once(lambda: scan(services, scene.engine, scene.stage.cluster))

    assert len(scene.runs(node)) == 1
    scene.box.start_app()
    scene.until(scene.calls)

    assert scene.box.deliver(notice(scene.machines[node], "Preempt")) == 202

    scene.until(lambda: scene.writes("pods"))
    assert scene.kube.is_cordoned(node)
    scene.box.remove_vms(node)
    assert scene.repair(node).outcome == "evicted"
    scene.drain(node)
    assert scene.calls() == ["restart"]
