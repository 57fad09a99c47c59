"""A due drain needs only the API server, and an outage of that harms no node."""

import json

from shared.model.cluster_rows import ADDRESS
from tests.flows.director import flow
from tests.flows.scene import AMPLE, said


@flow(alone=True, rules={"health": {"repair_after": "1s", "report_within": "10m"}})
def test_outages_of_each_service(scene):
    """One after another in one flow, since each disturbs the whole app."""
    box, (by_grid, by_condition, cold, odd, healed) = scene.box, scene.nodes(5)
    for node in (by_grid, by_condition, cold):
        scene.workloads.pods(node)
    scene.until(lambda: (address := scene.row(ADDRESS)) and address.server)
    scene.scans(1)  # that row may be an earlier process's, and this one must know the address too

    def is_emptied(node):
        return scene.kube.is_cordoned(node) and not scene.workloads.running(node)

    try:
        for service in ("tables", "engine", "arm"):
            box.outage(service, "hang")
        box.event(by_grid, "Terminate", AMPLE, via="eventgrid")
        box.event(by_condition, "Redeploy", AMPLE, via="condition")
        scene.until(lambda: is_emptied(by_grid) and is_emptied(by_condition))
        assert scene.incidents() == []
        box.restore()
        for node in (by_grid, by_condition):
            assert "went on without it" in said(scene.drained(node), "StoredLate")
            scene.card(f"Node drained: {node}")

        box.outage("arm", "refuse")
        box.outage("tables", "lag", delay=0.05)
        box.crash()
        box.event(cold, "Terminate", AMPLE, via="eventgrid")
        scene.drained(cold)
        box.restore()

        condition = {"type": "Odd", "status": "True", "lastTransitionTime": "0000-01-01T00:00:00Z"}
        patch = json.dumps({"status": {"conditions": [condition]}})
        box.kubectl("patch", "node", odd, "--subresource=status", "-p", patch)
        scene.held(odd, "unreadable_node")

        box.outage("api-server", "refuse", kubelets=False)
        scene.until(lambda: scene.stage.tables().snapshot.error)
        box.break_node(healed)
        box.restore()
        scene.held(healed, "awaiting_reports")
        assert scene.calls() == []
    finally:
        box.restore()
