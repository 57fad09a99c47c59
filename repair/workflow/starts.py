"""Fills in a new repair, whether a scan or a person starts it."""

from contextlib import suppress

from repair.failover.failover_rules import dead_since
from shared.model.advice import NothingToDo
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.incidents import Repair
from shared.model.kube_objects import Node
from shared.model.reasons import Reason
from shared.nodes import cleanup, downtime
from shared.nodes.eviction_rules import workloads
from shared.services import Services


def started(services: Services, repair: Repair, node: Node, message: str) -> Repair:
    """Returns the new repair with its workloads and its first timeline entry."""
    advice = NothingToDo("Nothing yet.", f"To stop it: `nodemend cancel {repair.id}`.")
    repair = with_workloads(services, repair, node)
    return repair.noted(repair.opened, Reason.REPAIR_STARTED, message, "info", advice)


def with_workloads(services: Services, repair: Repair, node: Node) -> Repair:
    """Adds the node's workloads, for the card and for counting their downtime."""
    with suppress(Unavailable):
        pods = services.kube(repair.cluster_id).pods(repair.node)
        if repair.fault.kind in ("not_ready", "silent"):
            downtimes = downtime.lost(pods, dead_since(node, repair.fault) or repair.fault.since)
        else:
            downtimes = downtime.with_pods((), (pod for pod in pods if pod.serving))
        repair = replace(repair, workloads=workloads(pods), downtimes=downtimes)
    return cleanup.count_downtime(services, repair)
