"""Gathers one cluster's facts for `assess`. It only reads."""

from datetime import datetime, timedelta

from repair.guards import caps, checks
from repair.health import monitoring_gaps, node_health, vm_status
from repair.scan import condition_cordons, dead_node_facts, quiet_nodes
from repair.scan.scan_facts import READS_PER_SCAN, Facts
from shared.alerts.error_alerts import alert_unexpected_error
from shared.model.cluster_rows import NO_SCAN, SNAPSHOT
from shared.model.copying import replace
from shared.model.errors import Unavailable, Unreadable
from shared.model.ids import ClusterId, digest
from shared.model.incidents import DRAINS, FAILOVERS, REPAIRS
from shared.model.kube_objects import Node
from shared.model.node_history import HISTORIES, HOST_HEALTH, Fault, NodeHistory, VmStatus
from shared.model.repair_rows import HANDOVERS, LEDGER, Ledger
from shared.model.upgrades import CLOSED_UPGRADES, UPGRADES
from shared.services import Services
from shared.storage.pauses import read_pauses
from shared.table.transaction import Transaction
from shared.threads import in_parallel

#: The VM of a node that is long overdue is read so many times less often.
_LONG_HELD = 5
#: Only news this recent can add to a mass failure, and only an upgrade that began this recently.
_LATELY, _UPGRADES_SINCE = timedelta(hours=1), timedelta(days=1)


class Stopped(Exception):
    """This error means that the cluster is stopped, and so has no API server to ask."""


def gather(
    services: Services, tx: Transaction, cluster_id: ClusterId
) -> tuple[Facts, dict[str, NodeHistory]]:
    """Returns the cluster's facts, and its nodes' histories as the last scan stored them."""
    began, before = services.now(), tx.get(SNAPSHOT) or NO_SCAN
    cluster, unreadable = None, []
    try:
        cluster = services.cluster(cluster_id)
    except Unavailable as error:
        unreadable.append(error)
    if cluster and (cluster.stopped or cluster.state in ("starting", "stopping")):
        raise Stopped
    # The ledger comes first: whatever changes the rows read after it also changes it.
    ledger = Ledger()
    try:
        ledger = tx.get(LEDGER) or ledger
    except Unreadable as error:
        unreadable.append(error)
    repairs, handovers = tx.all(REPAIRS), tx.all(HANDOVERS)
    stored = {history.name: history for history in tx.all(HISTORIES).values()}
    stand_ins = vm_status.stand_ins(tx)
    nodes = services.kube(cluster_id).nodes(leases=True)
    nodes += _unjoined(stand_ins, nodes)
    now = services.now()

    gaps = monitoring_gaps.merged(
        *before.monitoring_gaps,
        monitoring_gaps.since_last_scan(before, services.policy, now),
        monitoring_gaps.before_first_scan(before, services.policy, began, now),
        monitoring_gaps.most_cannot_report(nodes, services.policy.rules(cluster_id), now),
    )
    facts = Facts(
        policy=services.policy,
        now=now,
        nodes=nodes,
        histories={},
        gaps=gaps,
        bad_rows=_bad_rows(tx, nodes),
        failovers=tx.all(FAILOVERS),
        cluster_id=cluster_id,
        cluster=cluster,
        before=before,
        ledger=ledger,
        repairs=repairs,
        unread_repairs=caps.open_among(ledger, tx.unreadable(REPAIRS)),
        handovers=handovers,
        unreadable=unreadable,
        aks_events=(),
        pauses=(),
    )
    histories = _histories(services, cluster_id, facts, stored)
    facts = replace(facts, histories=histories)
    facts = replace(facts, unconfirmed=quiet_nodes.unconfirmed(facts))
    facts = dead_node_facts.with_dead_nodes(services, cluster_id, facts)
    facts = dead_node_facts.with_plans(_with_vms(services, tx, cluster_id, facts))
    faults = [
        history.fault
        for node in (nodes if histories else ())
        if (history := facts.histories.get(node.name)) and history.fault
        if not facts.is_exempt(node)
    ]
    if facts.dead or any(fault.due <= now for fault in faults):
        facts = _with_guard_facts(services, tx, cluster_id, facts)
    if sum(now - fault.since < _LATELY for fault in faults) > 1:
        closed = tx.newest(CLOSED_UPGRADES, since=now - _UPGRADES_SINCE)
        facts = replace(facts, upgrades=[*tx.all(UPGRADES).values(), *closed])
    return replace(facts, condition_drains=condition_cordons.read(tx, histories)), stored


def _bad_rows(tx: Transaction, nodes: list[Node]) -> dict[str, str]:
    """Returns the error for each node that has a row which cannot be read, by node."""
    bad = tx.unreadable(HISTORIES) | tx.unreadable(HANDOVERS) | tx.unreadable(REPAIRS)
    return {
        node.name: str(bad[key])
        for node in (nodes if bad else ())
        for key in (digest(node.name), node.machine_key)
        if key in bad
    }


def _histories(
    services: Services, cluster: ClusterId, facts: Facts, stored: dict[str, NodeHistory]
) -> dict[str, NodeHistory]:
    """Checks each node's health, and returns the new histories by node."""
    cured = {item.machine: item.ended for item in facts.ledger.repairs if item.recovered}
    histories = {}
    for node in facts.nodes:
        try:
            history = node_health.observe(
                node,
                stored.get(node.name),
                facts.rules(node.pool).health,
                now=facts.now,
                last_scan=facts.before.at,
                cured=cured.get(node.machine_key) if cured else None,
                gaps=facts.gaps,
                confirmed=node.name in facts.bad_rows,
            )
        except Exception as error:
            alert_unexpected_error(services, cluster, "health_check", error, node.name)
            continue
        if history:
            repair = facts.repair_of(node)
            is_ours = repair and repair.has_powered_off and not node.ready
            histories[node.name] = replace(history, powered_off=True) if is_ours else history
    for name in stored.keys() - {node.name for node in facts.nodes} if stored else ():
        if history := node_health.while_absent(
            stored[name], facts.rules(stored[name].pool).health, facts.now
        ):
            histories[name] = history
    return histories


def _unjoined(stand_ins: list[Node], nodes: list[Node]) -> list[Node]:
    """Returns the stand-ins whose VM still has no Node."""
    if not stand_ins:
        return []
    machines, names = {node.machine for node in nodes}, {node.name for node in nodes}
    return [node for node in stand_ins if node.machine not in machines and node.name not in names]


def _with_vms(services: Services, tx: Transaction, cluster_id: ClusterId, facts: Facts) -> Facts:
    """Reads the VMs of the broken nodes whose status is stale, and updates their histories."""
    if not (cluster := facts.cluster):
        return facts
    reported = _with_news_of_their_host(tx, facts)
    wanted = [
        (history.vm_status.at if history.vm_status else history.fault.since, node)
        for node in facts.nodes
        if (history := facts.histories.get(node.name))
        and history.fault
        and (history.fault.confirmed or history.registered_again)
        and history.fault.repairable
        and node.machine
        and cluster.owns(node.machine)
        and (_is_failing_over(node, facts) or not facts.is_exempt(node))
        and (node.name in reported or _is_stale(history.vm_status, history.fault.due, node, facts))
    ]
    nodes = [node for _, node in sorted(wanted, key=lambda item: item[0])][:READS_PER_SCAN]

    def read(node: Node) -> NodeHistory:
        assert node.machine
        history = facts.histories[node.name]
        assert history.fault
        try:
            status = vm_status.read(
                services, cluster_id, node.machine, facts.rules(node.pool), history.fault
            )
        except Unavailable as error:
            status = VmStatus(at=services.now(), error=str(error))
        except Exception as error:
            alert_unexpected_error(services, cluster_id, "vm_read", error, node.name)
            status = VmStatus(at=services.now(), error="ARM's answer could not be handled.")
        if _may_have_begun_afresh(history, history.fault, status):
            return NodeHistory(name=node.name, pool=node.pool, uid=node.uid)
        return replace(history, vm_status=status)

    found = {each.name: each for each in in_parallel(read, nodes)}
    return replace(facts, histories={**facts.histories, **found})


def _with_news_of_their_host(tx: Transaction, facts: Facts) -> set[str]:
    """Returns the dead nodes with pods to move whose host's failure is not in their status yet."""
    waiting = {
        dead.node.machine_key: name
        for name, dead in facts.dead.items()
        if (status := facts.histories[name].vm_status) and not (status.host_failed or status.error)
        if dead.replaceable(facts.now)
    }
    hosts = tx.all(HOST_HEALTH, written_after=facts.now - _LATELY) if waiting else {}
    return {name for key, name in waiting.items() if vm_status.is_host_failure(hosts.get(key))}


def _may_have_begun_afresh(history: NodeHistory, fault: Fault, status: VmStatus) -> bool:
    """Says whether the VM may be new, or has just been started. Its old fault is then forgotten."""
    known, vm = history.vm, status.vm
    if known and vm:
        return known.vm_id != vm.vm_id or (known.stopped and not vm.stopped)
    # The fault was carried over from an earlier Node, and nothing shows that this is the same VM.
    return bool(status.error and history.vm_status and history.vm_status.at < fault.since)


def _is_failing_over(node: Node, facts: Facts) -> bool:
    return node.name in facts.dead or node.machine_key in facts.failovers


def _is_stale(status: VmStatus | None, due: datetime, node: Node, facts: Facts) -> bool:
    """Says whether the VM must be read again in this scan."""
    if status is None:
        return True
    if status.error:
        return status.retry_at is None or facts.now >= status.retry_at
    # A repair is opened only on what was read since it fell due, and since the last one ended.
    machine = node.machine_key
    ends = (item.ended for item in facts.ledger.repairs if item.machine == machine)
    dues = (due, facts.dead[node.name].due) if node.name in facts.dead else (due,)
    outdated = any(status.at < each <= facts.now for each in dues)
    outdated = outdated or any(status.at < end for end in ends if end)
    every = facts.rules(node.pool).guards.vm_recheck
    # The VM gives no hold now, so a read could only add one, which a repair would find itself.
    if (
        status.at >= due + every
        and _is_running_undisturbed(status)
        and not _is_failing_over(node, facts)
    ):
        every *= _LONG_HELD
    return outdated or facts.now - status.at >= every


def _is_running_undisturbed(status: VmStatus) -> bool:
    """Says whether the VM runs, with no operation, scheduled event or host failure."""
    vm, events = status.vm, status.event or status.preempted or status.host_failed
    return vm is not None and vm.power == "running" and not (vm.busy or events)


def _with_guard_facts(
    services: Services, tx: Transaction, cluster: ClusterId, facts: Facts
) -> Facts:
    """Adds the drains, the pauses and AKS's Events, which only matter once a node is due."""
    facts = replace(facts, drains=list(tx.all(DRAINS).values()))
    try:
        pauses = read_pauses(services)
        aks_events = services.kube(cluster).events(source=checks.AKS_REPAIR)
    except Unavailable as error:
        return replace(facts, unreadable=[*facts.unreadable, error])
    return replace(facts, pauses=pauses, aks_events=aks_events)
