"""Observe mode decides, records and alerts, and changes nothing."""

from datetime import timedelta

from repair.scan.cluster_scan import scan
from shared.model.ids import ClusterId
from shared.model.incidents import CLOSED_REPAIRS
from tests.flows.access import services_of
from tests.flows.director import PROMPT, flow
from tests.flows.notices import notice
from tests.flows.stage import TWIN


@flow(rules=PROMPT | {"mode": "observe"})
def test_an_observed_pool_is_reported_once_and_gets_no_write_not_even_an_event(scene):
    broken, preempted = scene.nodes(2, spot=True)
    pods = scene.workloads.pods(preempted)

    scene.box.break_node(broken)
    scene.box.event(preempted, "Preempt", 840)

    scene.card(f"Would repair (observe mode): {broken}", "restart, then reimage")
    scene.card(f"Would drain (observe mode): {preempted}")
    scene.scans(3)
    assert [incident.outcome for incident in scene.incidents()] == ["observed", "observed"]
    assert scene.calls() == scene.writes() == []
    assert scene.workloads.running(preempted) == pods


@flow(alone=True)
def test_a_fresh_install_with_an_empty_policy_changes_nothing(scene):
    broken, preempted = scene.nodes(2, spot=True)
    empty = scene.box.folder.write("empty.yaml", "")
    scene.restart_app(NODEMEND_POLICY_FILE=str(empty))
    scene.box.break_node(broken)

    assert scene.box.deliver(notice(scene.machines[preempted], "Preempt", 30)) == 202
    # The default five minutes pass on a clock of our own, under the app's identity.
    # It starts behind, or every Lease would look stale, and has no gap that counts as blind time.
    services, twin = services_of(scene.box, as_app=True), ClusterId.parse(TWIN.id)
    for minutes in range(-7, 1):
        services.ahead = timedelta(minutes=minutes)
        scan(services, scene.engine, twin)

    assert scene.drain(preempted).outcome == "observed"
    recorded = services.begin(twin).all(CLOSED_REPAIRS).values()
    assert [(repair.node, repair.outcome) for repair in recorded] == [(broken, "observed")]
    assert scene.calls() == scene.writes() == []
