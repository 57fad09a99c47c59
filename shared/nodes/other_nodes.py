"""Finds the other nodes whose pods a budget counts as Ready, but a drain must not rely on."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from shared.model.cluster_rows import NO_SCAN, SNAPSHOT
from shared.model.copying import replace
from shared.model.eviction_progress import BUDGET_REFUSALS
from shared.model.ids import ClusterId
from shared.model.incidents import CLOSED_DRAINS, CLOSED_REPAIRS, DRAINS, REPAIRS, Incident, Repair
from shared.model.notices import FORCED_EVENTS
from shared.model.scheduled_events import VM_EVENTS, VmEvent
from shared.nodes import marks
from shared.nodes.eviction_rules import EvictionOptions
from shared.nodes.optional_drains import OtherNodes
from shared.services import Services
from shared.table.transaction import Transaction
from shared.threads import within
from shared.workloads.known import Workloads

#: Azure announces a Reboot this far ahead. A pod that we move now may not be back before then.
_SOON = timedelta(minutes=15)
#: Not every event's end is reported, so one that was due longer ago than this is taken to be over.
_LONGEST_EVENT = timedelta(minutes=20)
#: Kubernetes marks a dead node's pods as not Ready within this time.
_UNNOTICED = timedelta(minutes=1)
#: An operator that has been asked to move a pod is expected to begin within this time.
_OPERATOR_ACTS_WITHIN = timedelta(minutes=5)


def read(
    services: Services, incident: Incident, known: Workloads | None, options: EvictionOptions
) -> OtherNodes:
    """Reads the other nodes from the table, if there is any budget that they could mislead."""
    if not (known and known.budgets):
        return OtherNodes()
    tx, own = services.begin(incident.cluster_id), {incident.node}
    repairs = [each for each in tx.all(REPAIRS).values() if each.node != incident.node]
    cordoned = set(known.cordoned) - own
    drains = [each for each in tx.all(DRAINS).values() if each.node in cordoned] if cordoned else []
    # An external drain takes no turn, and neither does a cordon that evicts nothing.
    drains = [each for each in drains if not (each.drainer or each.action == "cordon")]
    return OtherNodes(
        quiet=(tx.get(SNAPSHOT) or NO_SCAN).quiet.keys() - own,
        going={
            *(each.node for each in repairs if _is_rebooting(each)),
            *(each.node for each in drains if each.event_type in FORCED_EVENTS and each.evictions),
            *(_taken_by_azure(services, tx, incident, options) - own),
        },
        ahead={
            each.node
            for each in repairs
            if (each.opened, each.id) < (incident.opened, incident.id) and not each.well_since
        },
        drained_first={
            each.node
            for each in (*repairs, *drains)
            if each.node in cordoned and _is_first(services, each, incident)
        },
    )


def with_ended_drains(services: Services, incident: Incident, others: OtherNodes) -> OtherNodes:
    """Adds the nodes whose drain has just ended with an eviction refused.

    That eviction may have asked an operator to move the pod, which cannot be called back. These
    rows are read after the open ones, so an incident that closes meanwhile is seen in one of them.
    """
    tx, since = services.begin(incident.cluster_id), services.now() - _OPERATOR_ACTS_WITHIN
    ended: list[Incident] = [
        *tx.all(CLOSED_REPAIRS, written_after=since).values(),
        *(e for e in tx.all(CLOSED_DRAINS, written_after=since).values() if not e.drainer),
    ]
    asked = {
        each.node
        for each in ended
        if each.evictions and each.node != incident.node
        if any(pod.reason in ("denied", *BUDGET_REFUSALS) for pod in each.evictions.left)
    }
    return replace(others, drained_first={*others.drained_first, *asked})


def quiet(services: Services, cluster: ClusterId) -> Mapping[str, datetime]:
    """Returns the nodes that the last scan found to be down or silent, and since when."""
    return (
        within(1, "Table Storage", lambda: services.begin(cluster).get(SNAPSHOT)) or NO_SCAN
    ).quiet


def _taken_by_azure(
    services: Services, tx: Transaction, incident: Incident, options: EvictionOptions
) -> set[str]:
    """Returns the nodes that a scheduled event takes down now or soon, drained or not.

    A drain with a deadline of its own does not wait for what is only announced, since two such
    drains would wait for each other.
    """
    now = services.now()
    until = now if options.deadline else now + _SOON
    lately = tx.all(VM_EVENTS, written_after=now - _SOON - _LONGEST_EVENT).items()
    machines = {key for key, known in lately if _takes_vm_down(known.events, now, until)}
    nodes = services.kube(incident.cluster_id).nodes() if machines - {incident.machine.key} else ()
    return {node.name for node in nodes if node.machine_key in machines}


def _takes_vm_down(events: Iterable[VmEvent], now: datetime, until: datetime) -> bool:
    """Says whether one of the events has the VM down now, or will by `until`."""
    for event in events:
        if (
            event.type in ("Reboot", *FORCED_EVENTS)
            and not event.ours
            and event.ending != "canceled"
        ):
            start = event.started or event.not_before or event.announced
            over = event.ending in ("completed", "gone")
            if now - (_UNNOTICED if over else _LONGEST_EVENT) < start <= (now if over else until):
                return True
    return False


def _is_first(services: Services, other: Incident, incident: Incident) -> bool:
    """Says whether the other incident's drain began first.

    A first pass gives way to every other drain. Each pass cordons before it reads, so of two first
    passes at least one sees the other. A later pass gives way to a first pass that is under way,
    which only the mark on its node shows.
    """
    own, theirs = incident.evictions, other.evictions
    if own is None:
        return True
    if theirs is None:
        node = services.kube(other.cluster_id).node(other.node)
        return node is not None and marks.holds(node, other.id)
    return (theirs.began, other.id) < (own.began, incident.id)


def _is_rebooting(repair: Repair) -> bool:
    """Says whether the repair has sent a step, and its node has not recovered since."""
    last = repair.last
    sent = last is not None and last.state not in ("put_off", "denied")
    return sent and not repair.well_since
