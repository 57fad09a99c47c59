"""A healthy node costs nothing in Table Storage or in ARM."""

from unittest import mock

from repair.scan.cluster_scan import scan
from shared.model.cluster_rows import SNAPSHOT
from shared.model.ids import ClusterId
from tests.flows.access import services_of
from tests.flows.director import flow
from tests.flows.stage import TWIN


@flow(alone=True)
def test_a_healthy_clusters_scan_makes_the_same_writes_and_arm_calls_at_any_size(scene):
    services, twin = services_of(scene.box), ClusterId.parse(TWIN.id)

    def arm_calls():
        return sum(r["caller"] == "operator@example.com" for r in scene.box.arm_requests())

    def cost():
        scan(services, scene.engine, twin)  # the first also connects, and forgets earlier flows
        before, table = arm_calls(), services.table
        with mock.patch.object(table, "commit", wraps=table.commit) as commit:
            scan(services, scene.engine, twin)
        rows = sum(len(call.args[1]) for call in commit.call_args_list)
        return services.begin(twin).get(SNAPSHOT).nodes, rows, arm_calls() - before

    scene.nodes(2)
    few, *small = cost()
    scene.box.add_nodes(scene.pool, 40)
    many, *large = cost()

    assert many == few + 40
    assert small == large == [1, 1]
