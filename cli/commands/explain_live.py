"""Implements `nodemend explain --live`, which uses the stored history, pauses and caps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from cli import external_drains, incident_lookup, node_verdicts, open_mass_failures
from cli.deployment import Deployment, for_each
from cli.node_verdicts import most_pressing
from cli.output import CommandResult, Json, Line, section
from cli.unusable import Unusable
from cli.without_history import judge_conditions
from drain import drain_rules, event_matching
from repair.scan.assess import HEALTHY, assess, in_mode
from repair.scan.facts import Stopped, gather
from repair.scan.scan_facts import Facts
from shared.model import phases
from shared.model.cluster_rows import SNAPSHOT
from shared.model.copying import replace
from shared.model.errors import Forbidden, Unavailable, Unreadable
from shared.model.ids import ClusterId
from shared.model.incidents import DRAINS, REPAIRS, Drain, Repair
from shared.model.kube_objects import Node
from shared.model.mass_failures import MassFailure
from shared.model.node_history import HISTORIES
from shared.model.notices import condition_notices
from shared.model.pools import PoolSteps, steps_by_pool
from shared.model.reasons import Finding
from shared.model.scheduled_events import VM_EVENTS, VmEvents
from shared.model.text import listing
from shared.model.times import moment
from shared.model.verdicts import Verdict
from shared.policy.layers import Layers
from shared.policy.schema import Policy, Rules
from shared.services import Services
from shared.table.transaction import Transaction


@dataclass(frozen=True)
class _View:
    source: str
    at: datetime | None
    nodes: int = 0
    repairs: dict[str, Verdict] = field(default_factory=dict)
    drains: dict[str, Verdict | None] = field(default_factory=dict)
    external_drains: dict[str, Verdict] = field(default_factory=dict)
    part_of: dict[str, MassFailure] = field(default_factory=dict)
    note: str | None = None
    pools: Sequence[PoolSteps] = ()


def explain(
    deployment: Deployment, cluster: str | None, policy: Policy | None, node: str | None = None
) -> CommandResult:
    """Judges each node of the deployment's clusters, or one of them, as enforce mode would."""
    notes = []
    if policy:
        deployment.services.policy = policy
    elif not deployment.try_deployed_policy():
        notes.append("The app has not stored its policy yet, so the defaults apply.")
    real, services = deployment.policy, deployment.services
    # In observe mode one repair would take no place under a cap, and all would seem allowed.
    services.policy = _enforcing(real)

    clusters = deployment.clusters(cluster)
    views = for_each(clusters, lambda each: _view(services, each, real))
    nodes, pools, about, lines = [], [], [], []
    for each, view in zip(clusters, views, strict=True):
        found = {
            name: node_verdicts.with_external_drain(
                node_verdicts.combined(view.repairs.get(name, HEALTHY), view.drains.get(name)),
                view.external_drains.get(name),
            )
            for name in view.repairs | view.drains | view.external_drains
            if node in (None, name.lower())
        }
        mode = real.rules(each).mode
        part_of = {name: failure for name, failure in view.part_of.items() if name in found}
        nodes += [_as_json(each, name, v, part_of.get(name)) for name, v in found.items()]
        pools += [node_verdicts.pool_as_json(pool) | {"cluster": each.name} for pool in view.pools]
        about.append({"name": each.name, "mode": mode, "source": view.source, "at": view.at})
        notes += [f"{each.name}: {view.note}"] if view.note else []
        heading = f"{each.name}: {node_verdicts.summary(found, 0 if node else view.nodes)}"
        heading += f" Judged at {moment(view.at)}." if view.at else ""
        heading += " The mode is observe; this is what enforce would do." * (mode == "observe")
        if found or not node:
            lines += [Line(), Line(heading, bold=True), *node_verdicts.as_lines(found)]
            lines += section("Many nodes at once", open_mass_failures.explained(part_of))
        lines += node_verdicts.pools_as_lines(() if node else view.pools)
    if node and not nodes:
        if all(view.source == "live" for view in views):
            raise Unusable(f"There is no node {node} in {listing([c.name for c in clusters])}.")
        lines = [Line(), Line(f"The last scan stored no verdict on {node}.")]
    return CommandResult({"nodes": nodes, "clusters": about, "pools": pools}, lines[1:], notes)


def _as_json(cluster: ClusterId, name: str, verdict: Verdict, failure: MassFailure | None) -> Json:
    where = {"cluster": cluster.name, "mass_failure": failure and failure.id}
    return node_verdicts.as_json(name, verdict) | where


def _view(services: Services, cluster: ClusterId, real: Policy) -> _View:
    tx = services.begin(cluster)
    try:
        view = _fresh(services, tx, cluster, real)
    except Stopped:
        return _View("live", services.now(), note="The cluster is stopped.")
    except Unavailable as error:
        view = _stored(tx, error)
    repairs = dict(view.repairs)
    for repair in tx.all(REPAIRS).values():
        repairs[repair.node] = _of_repair(repair, repairs.get(repair.node))
    by_node: dict[str, list[Verdict]] = {}
    external = {}
    for drain in tx.all(DRAINS).values():
        if external_drains.is_external(drain):
            external[drain.node] = external_drains.verdict(drain)
        else:
            by_node.setdefault(drain.node, []).append(_of_drain(services, tx, drain))
    drains = view.drains | {name: most_pressing(found) for name, found in by_node.items()}
    part_of = open_mass_failures.by_node(services.begin(cluster))
    return replace(view, repairs=repairs, drains=drains, external_drains=external, part_of=part_of)


def _fresh(services: Services, tx: Transaction, cluster: ClusterId, real: Policy) -> _View:
    """Reads the nodes and their VMs as the person, and judges them."""
    facts, stored = gather(services, tx, cluster)
    # What the operator cannot read would show as a hold, though the app can read it.
    if facts.unreadable:
        raise facts.unreadable[0]
    for name, history in facts.histories.items():
        status = history.vm_status
        if status and status.error and (name not in stored or stored[name].vm_status != status):
            refused = f"ARM does not let you read the VM of {name}."
            raise Unavailable(refused if status.forbidden else status.error)
    assessment = assess(facts)
    return _View(
        "live",
        facts.now,
        len(facts.nodes),
        {
            node.name: in_mode(assessment.verdict(node.name), real.rules(cluster, node.pool))
            for node in facts.nodes
        },
        {
            node.name: _of_conditions(tx, node, facts, real.rules(cluster, node.pool))
            for node in facts.nodes
            if not node.vm_kind.left_alone
        },
        pools=steps_by_pool(
            facts.nodes, facts.cluster, lambda pool: real.rules(cluster, pool).repair.ladder
        ),
    )


def _stored(tx: Transaction, error: Unavailable) -> _View:
    """Returns the last scan's verdicts, for a person who cannot read the cluster."""
    snapshot = tx.get_if_readable(SNAPSHOT)
    cause = error.refusal if isinstance(error, Forbidden) else str(error)
    bad_row = isinstance(error, Unreadable)
    if not ((snapshot and snapshot.at) or bad_row or tx.unreadable(SNAPSHOT)):
        raise Unavailable(f"You cannot read the cluster, and no scan of it is stored. {cause}")
    why = "A stored row cannot be read" if bad_row else "You cannot read the cluster or its VMs"
    histories = tx.all(HISTORIES).values()
    return _View(
        "stored",
        snapshot.at if snapshot else None,
        snapshot.nodes if snapshot else len(histories),
        {history.name: history.verdict for history in histories if history.verdict},
        note=f"{why}, so these are the verdicts that the last "
        f"scan stored, without the healthy nodes. {cause}",
    )


def _of_conditions(tx: Transaction, node: Node, facts: Facts, rules: Rules) -> Verdict | None:
    """Judges the scheduled events in a node's conditions.

    It reads the stored events too, since only they show that an event is our own or was dismissed.
    """
    verdict = judge_conditions(node, rules, facts.now)
    if not (verdict and verdict.action != "none" and node.machine) or rules.mode == "observe":
        return verdict
    known, found = tx.get_if_readable(VM_EVENTS, node.machine.key) or VmEvents(), []
    for notice in condition_notices(node, facts.now):
        known, event = event_matching.absorb(known, notice, rules.drain.own_event_within, facts.now)
        ended = Verdict("none", Finding.EVENT_ENDED, f"Its {event.type} is {event.ending}.")
        found.append(ended if event.ending else drain_rules.judge(event, rules, facts.now))
    return most_pressing(found)


def _of_repair(repair: Repair, scanned: Verdict | None) -> Verdict:
    latest = incident_lookup.latest(repair).removeprefix(repair.cause).strip()
    message = f"{repair.cause} {repair.id} is running. {latest}"
    if repair.hold:
        return Verdict("hold", repair.hold, message)
    # A node that is Ready again, while its repair waits to be sure, has no verdict from the scan.
    tried = tuple(dict.fromkeys(attempt.step for attempt in repair.tried))
    return Verdict("repair", Finding.REPAIR_RUNNING, message, (scanned and scanned.steps) or tried)


def _of_drain(services: Services, tx: Transaction, drain: Drain) -> Verdict:
    progress = f"{drain.id}: {phases.state(drain).replace('_', ' ')}."
    if drain.hold:
        return Verdict("hold", drain.hold, f"{drain.cause} {incident_lookup.latest(drain)}")
    if drain.action:
        message = f"{drain.cause} {progress} {drain_rules.awaited(drain)}"
        return Verdict(drain.action, Finding.CONDITION, message)
    try:
        event = event_matching.find(tx.get(VM_EVENTS, drain.machine.key), drain.event)
    except Unreadable:
        message = f"{drain.cause} The row of its events cannot be read. {progress}"
        return Verdict("drain", Finding.UNREADABLE_ROW, message)
    if event is None or event.ending:
        return Verdict("none", Finding.EVENT_ENDED, f"Its {drain.event_type} is over. {progress}")
    rules = services.policy.rules(drain.cluster_id, drain.pool)
    verdict = drain_rules.judge(event, rules, services.now())
    return replace(verdict, message=f"{verdict.message} {progress}")


def _enforcing(policy: Policy) -> Policy:
    """Returns the same policy, but in enforce mode everywhere."""
    mode = {"mode": "enforce"}
    overrides = {scope: each | mode for scope, each in policy.layers.overrides.items()}
    scopes = {scope: each.model_copy(update=mode) for scope, each in policy.scopes.items()}
    return replace(policy, layers=Layers(policy.layers.base | mode, overrides), scopes=scopes)
