"""Opens the incident of a dead node, and checks that the node is still the one that was judged."""

from repair.failover import failover_rules, pod_fates
from repair.failover.failover_rules import DeadNode
from shared.model.copying import replace
from shared.model.ids import ClusterId
from shared.model.incidents import FAILOVERS, Failover, incident_id
from shared.model.kube_objects import SKIP, Node
from shared.model.node_history import Fault
from shared.model.times import moment
from shared.nodes import cleanup, downtime
from shared.nodes.eviction_rules import workloads
from shared.services import Services
from shared.table.transaction import Transaction


def open_failover(
    services: Services, cluster: ClusterId, dead: DeadNode
) -> tuple[Transaction, Failover | None, Failover]:
    """Returns a transaction, the stored failover or None, and the failover to go on with.

    If none is stored, the last is a new one, which the caller stores with its first change.
    """
    node, tx, now = dead.node, services.begin(cluster), services.now()
    assert node.machine
    if stored := tx.get(FAILOVERS, node.machine.key):
        return tx, stored, replace(stored, mass_failure=dead.mass_failure or stored.mass_failure)
    failover = Failover(
        id=incident_id("failover", cluster, node.name, now),
        cluster=str(cluster),
        node=node.name,
        pool=node.pool,
        machine=node.machine,
        opened=now,
        cause=f"The node has sent no heartbeat since {moment(dead.since)}.",
        workloads=workloads(dead.pods),
        downtimes=downtime.lost(dead.pods, dead.since),
        mass_failure=dead.mass_failure,
    )
    failover = pod_fates.with_pods_at_risk(failover, dead.pods, now)
    if dead.mass_failure:  # it has no card of its own, and the next scan counts for all at once
        return tx, None, failover
    return tx, None, cleanup.count_downtime(services, failover)


def is_unchanged(node: Node | None, dead: DeadNode, fault: Fault) -> bool:
    """Says whether a Node that was just read is still dead, and has not gained the skip mark."""
    same = node and (node.uid, node.lease_renewed) == (dead.node.uid, dead.node.lease_renewed)
    return bool(
        node and same and failover_rules.dead_since(node, fault) and not node.is_flagged(SKIP)
    )
