"""The sweep finishes what a run left behind, and expires old rows."""

from datetime import timedelta

from shared.model.copying import replace
from shared.model.incidents import REPAIRS
from shared.model.repair_rows import EVIDENCE
from shared.model.scheduled_events import VM_EVENTS
from shared.nodes import cordon, marks
from shared.sweep import sweep
from shared.table.transaction import retrying
from tests.flows.access import services_of
from tests.flows.director import PROMPT, flow
from tests.flows.notices import later, notice
from tests.flows.scene import AMPLE, in_seconds, said
from tests.timeline import has_noted


def terminate(scene, incident):
    scene.until(lambda: scene.engine.get_orchestration_state(incident.run))
    scene.engine.terminate_orchestration(incident.run)


@flow(rules=PROMPT | {"guards": {"approval": {"steps": ["restart"]}}})
def test_a_repair_whose_run_was_terminated_goes_to_a_person(scene):
    node = scene.node()
    scene.box.break_node(node)

    terminate(scene, scene.repair(node, lambda repair: repair.hold))

    assert "terminated" in said(scene.repair(node), "RepairHandedOver")
    scene.held(node, "handed_over")
    assert scene.actions() == []


@flow(rules=PROMPT | {"guards": {"approval": {"steps": ["restart"]}}})
def test_a_run_of_another_version_fails_and_a_new_one_carries_the_repair_on(scene):
    node = scene.node()
    scene.box.break_node(node)
    scene.repair(node, lambda repair: repair.hold)

    def give_it_an_old_run():
        tx = scene.services.begin(scene.stage.cluster)
        repair = tx.get(REPAIRS, scene.machines[node].key)
        # The sweep leaves a run alone that has only just been stored.
        repair = replace(repair, runs=2, resumed=in_seconds(2))
        tx.put(REPAIRS, repair.key, repair)
        tx.commit()
        return repair

    old = retrying(give_it_an_old_run)
    ticket = {"cluster": old.cluster, "key": old.key, "run": old.run}
    scene.engine.schedule_new_orchestration(
        "repair_node", input=ticket, instance_id=old.run, version="2.0"
    )

    repair = scene.repair(node, lambda repair: repair.runs == 3)
    scene.until(lambda: scene.engine.get_orchestration_state(repair.run))
    failed = scene.engine.wait_for_orchestration_completion(old.run)
    assert "Another version" in failed.failure_details.message
    scene.command("approve", node)
    assert scene.repair(node).cured_by == "restart"
    assert scene.calls(node) == ["restart"]


def test_the_cordon_of_a_terminated_drain_is_lifted_when_its_event_is_over(scene):
    node = scene.node()
    scene.box.event(node, "Redeploy", AMPLE, via="eventgrid")

    terminate(scene, scene.drained(node))

    scene.drain(node, lambda drain: has_noted(drain, "RunResumed"))
    assert scene.kube.is_cordoned(node)
    scene.box.start_event(node)
    scene.drain(node)
    assert scene.is_open(node)


def test_a_cordon_of_ours_that_no_incident_needs_is_lifted_with_its_mark_in_one_patch(scene):
    node = scene.node(spot=True)
    kube = scene.services.kube(scene.stage.cluster)

    cordon.cordon(kube, kube.node(node), "drain-that-was-lost", taint=True)

    scene.until(lambda: scene.is_open(node))
    assert marks.OUR_TAINT not in kube.node(node).taints
    codes = scene.until(lambda: [w["responseStatus"]["code"] for w in scene.writes("nodes")])
    assert set(codes[:-1]) <= {409}


@flow(alone=True)
def test_rows_expire_after_ninety_days_unless_an_open_incident_needs_them(scene):
    ended, draining = scene.nodes(2)
    notices = {node: notice(scene.machines[node], "Redeploy") for node in (ended, draining)}
    scene.box.deliver(list(notices.values()))
    scene.box.deliver(later(notices[ended], "Canceled"))
    closed, still_open = scene.drain(ended), scene.drained(draining)

    def sweep_after(days):
        services = services_of(scene.box)
        services.ahead = timedelta(days=days)
        sweep(services, scene.engine, scene.stage.cluster)
        return {incident.id for incident in scene.incidents()}

    assert sweep_after(89) == {closed.id, still_open.id}
    assert sweep_after(91) == {still_open.id}
    assert scene.row(VM_EVENTS, closed.machine.key) is None
    assert scene.row(VM_EVENTS, still_open.machine.key)
    assert scene.services.begin(scene.stage.cluster).all(EVIDENCE) == {}
