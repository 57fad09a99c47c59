"""Says what `nodemend drain` would do now, and opens the drain that does it.

The request is stored as an event of the VM, so that it is an optional drain like any other.
"""

from datetime import datetime

from drain import claims, decide, drain_rules, drain_turns, event_matching
from drain.intake import batch_plans
from drain.moves import DrainObservation
from drain.optional_limit import OptionalLimit
from shared.commands.request_target import Target, read_target
from shared.commands.take_requests import Proposal
from shared.model import requests
from shared.model.copying import replace
from shared.model.ids import ClusterId
from shared.model.incidents import DRAINS, REPAIRS, Drain, incident_id
from shared.model.reasons import Reason
from shared.model.requests import REQUESTS, Preview, Request
from shared.model.scheduled_events import VM_EVENTS, VmEvents, undated_event
from shared.model.text import listing
from shared.model.times import moment, span
from shared.model.verdicts import Verdict
from shared.nodes import drain_pass
from shared.nodes.drain_plan_words import Forecast
from shared.nodes.eviction_rules import EvictionOptions
from shared.services import Services
from shared.storage.pauses import read_pauses
from shared.table.transaction import Transaction
from shared.workloads.storage import Loss

_LOSES_DATA = "Pods with data in an emptyDir are evicted too, and lose that data."


def propose(services: Services, tx: Transaction, cluster: ClusterId, request: Request) -> Proposal:
    """Returns the plan for a person to confirm, or the drain once they have. It only reads."""

    def preview_of(member: Request) -> Preview:
        return _for_one_node(services, services.begin(cluster), cluster, member).preview

    if not request.node:
        return Proposal(batch_plans.plan(services, tx, cluster, request, preview_of))
    if request.line is not None and request.shown:
        # Another transaction reads them, so that a withdrawal meanwhile is still a conflict.
        others = services.begin(cluster).all(REQUESTS).values()
        if requests.is_behind_another(request, others):
            return Proposal(replace(request.shown, holds=(drain_turns.BEHIND_ANOTHER,)))
    return _for_one_node(services, tx, cluster, request)


def _for_one_node(
    services: Services, tx: Transaction, cluster: ClusterId, request: Request
) -> Proposal:
    assert request.length
    target = read_target(services, tx, cluster, services.kube(cluster).node(request.node))
    if isinstance(target, Preview):
        return Proposal(target)
    node, machine, now = target.node, target.vm.machine, services.now()
    # Any drain of this VM that opens meanwhile changes this row.
    known = tx.get_or_new(VM_EVENTS, machine.key)
    for running in tx.all(DRAINS, f"{machine.key}|").values():
        if running.until and not running.cancelled and running.vm_id == target.vm.vm_id:
            return _joining(tx, known, running, request, target, now)
    event = undated_event(request.id, drain_rules.REQUEST, now)
    cause = request.asked.says(f"asked for a drain{_with_flag(request)}")
    drain = Drain(
        id=incident_id("drain", cluster, node.name, now, event.key),
        cluster=str(cluster),
        node=node.name,
        pool=node.pool,
        machine=machine,
        vm_id=target.vm.vm_id,
        opened=now,
        cause=cause,
        event=event.key,
        event_type=event.type,
        via="request",
        until=now + request.length,
        requested=request.asked,
        delete_emptydir_data=request.delete_emptydir_data,
        batch=request.batch,
    )
    pause = decide.paused(drain, read_pauses(services), now)
    preview = replace(target.preview, holds=(pause,) if pause else ())
    if request.state == "new":
        options = drain_rules.options_of(drain, event, node, target.rules, now)
        would = drain_pass.would_do(services, drain, node, options)
        plan = _about_emptydirs(would, options)
        if not request.batch:  # whose own plan says the rest
            plan = [
                f"It is cordoned and drained, and stays cordoned for {span(request.length)}.",
                "Then it is uncordoned, once it is Ready. Its VM is not touched.",
                *plan,
                *_others_out_of_the_pool(tx, drain),
            ]
        return Proposal(replace(preview, plan=tuple(plan), pods=would.words))
    if request.batch and not pause:
        seen = DrainObservation(event=event, known=known, node=node, rules=target.rules, now=now)
        if hold := _take_turn(services, tx, request, drain, seen):
            return Proposal(replace(preview, holds=(hold,)))

    def claim() -> None:
        tx.put(VM_EVENTS, machine.key, event_matching.put(known, claims.claimed(event, drain)))

    message = f"{cause} The node stays cordoned until {moment(now + request.length)}."
    # drain.max_optional counts a lone node, and does not hold it: a person has seen which are out.
    opened = replace(drain, admitted=now, event_copy=claims.claimed(event, drain))
    opened = opened.noted(now, Reason.REQUESTED, message)
    return Proposal(preview, None, opened, claim)


def _take_turn(
    services: Services, tx: Transaction, request: Request, drain: Drain, seen: DrainObservation
) -> Verdict | None:
    """Returns what holds the next node of a batch, or stages its place under drain.max_optional."""
    assert request.shown
    if full := OptionalLimit(services).admit(tx, drain, seen):
        return full
    drains = services.begin(drain.cluster_id).all(DRAINS).values()
    hold = drain_turns.behind_an_event(drains, drain.pool)
    if hold or request.shown.closes_pool:
        return hold
    nodes = services.kube(drain.cluster_id).nodes()
    schedulable = drain_turns.schedulable(nodes, drains, drain.pool)
    return drain_turns.last_of_its_pool(drain.node, schedulable)


def _with_flag(request: Request) -> str:
    return ", with --delete-emptydir-data" if request.delete_emptydir_data else ""


def _about_emptydirs(would: Forecast, options: EvictionOptions) -> list[str]:
    if Loss.EMPTY_DIR not in options.spares:
        return [_LOSES_DATA]
    if not would.keep_data:
        return []
    return [
        f"It will end `partial`, since these stay for the data in an emptyDir: "
        f"{listing(would.keep_data)}. --delete-emptydir-data evicts them too."
    ]


def _others_out_of_the_pool(tx: Transaction, drain: Drain) -> list[str]:
    """Returns a line that names the pool's other nodes that are being drained or repaired."""
    busy = (*tx.all(DRAINS).values(), *tx.all(REPAIRS).values())
    names = {i.node for i in busy if i.pool == drain.pool and (i.evictions or i.kind == "repair")}
    others = sorted(names - {drain.node})
    return [f"Also out of its pool, in a drain or a repair: {listing(others)}."] if others else []


def _joining(
    tx: Transaction,
    known: VmEvents,
    running: Drain,
    request: Request,
    target: Target,
    now: datetime,
) -> Proposal:
    """Returns the proposal to change the time of a requested drain that is open already."""
    assert running.until
    assert request.length
    until, event = now + request.length, event_matching.find(known, running.event)

    def claim() -> None:
        """Makes the event go on, if its old time is up and the node is not Ready yet."""
        if event and event.ending == "dismissed":
            again = replace(event, ending=None, ended=None)
            tx.put(VM_EVENTS, running.machine.key, event_matching.put(known, again))

    plan = (
        f"{running.id} keeps it cordoned until {moment(running.until)}.",
        f"That becomes {span(request.length)} from now.",
        *[_LOSES_DATA] * request.delete_emptydir_data,
    )
    message = request.asked.says(
        f"asked to keep the node cordoned until {moment(until)}{_with_flag(request)}"
    )
    deletes = running.delete_emptydir_data or request.delete_emptydir_data
    batch = request.batch or running.batch
    after = replace(running, until=until, delete_emptydir_data=deletes, batch=batch)
    after = after.noted(now, Reason.REQUESTED, message)
    return Proposal(replace(target.preview, joins=running.id, plan=plan), running, after, claim)
