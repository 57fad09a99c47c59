"""Finds the dead nodes for a scan, and reads no more about them than it must."""

from repair.failover import (
    dead_node_reads,
    early_restart,
    failover_rules,
    failover_words,
    silence,
    silence_reads,
)
from repair.failover.failover_rules import DeadNode
from repair.scan import quiet_nodes
from repair.scan.scan_facts import READS_PER_SCAN, Facts
from shared.alerts.error_alerts import isolated
from shared.model.copying import replace
from shared.model.ids import ClusterId, digest
from shared.model.kube_objects import Node
from shared.services import Services
from shared.threads import in_parallel


def with_dead_nodes(services: Services, cluster: ClusterId, facts: Facts) -> Facts:
    """Watches the quiet nodes for signs of life, and reads the workloads of those that are dead."""
    histories, found = dict(facts.histories), dict[str, DeadNode]()

    def read(node: Node) -> None:
        history = histories[node.name]
        with isolated(services, cluster, "failover", node.name):
            quiet, dead = silence_reads.read_silence(services, cluster, node, history, facts.gaps)
            histories[node.name] = replace(history, silence=quiet)
            if dead and not quiet_nodes.waits_for_neighbours(dead, facts):
                found[node.name] = dead

    in_parallel(read, _to_watch(facts))
    facts = replace(facts, histories=histories)
    nodes = [found[name] for name in sorted(found)]
    complete = _with_workloads(services, cluster, nodes, facts)
    if len(nodes) > 1 and not complete:  # one node's bad object must not hold up the others
        complete = [e for dead in nodes for e in _with_workloads(services, cluster, [dead], facts)]
    return replace(facts, dead={dead.node.name: dead for dead in complete})


def _with_workloads(
    services: Services, cluster: ClusterId, nodes: list[DeadNode], facts: Facts
) -> list[DeadNode]:
    """Returns the dead nodes with their workloads, or none of them if a read fails."""
    with isolated(services, cluster, "failover", nodes[0].node.name if len(nodes) == 1 else ""):
        kube = services.kube(cluster)
        nodes = dead_node_reads.with_workloads(kube, nodes)
        early = [dead for dead in nodes if _may_be_restarted_early(dead, facts)]
        judged = {dead.node.name: dead for dead in dead_node_reads.with_budgets(kube, early)}
        return [judged.get(dead.node.name, dead) for dead in nodes]
    return []


def _to_watch(facts: Facts) -> list[Node]:
    """Chooses the quiet nodes whose pods this scan reads."""
    nodes = [
        node
        for node in (facts.nodes if facts.histories else ())
        if node.name in facts.histories and facts.rules(node.pool).workloads.failover
        if silence.needs_watching(node, facts.histories[node.name], facts.now)
    ]
    # In a mass failure each gets its turn within a few scans. Nodes that are being parked go last.
    nodes.sort(key=lambda node: (facts.is_exempt(node), digest(f"{node.name}/{facts.now}")))
    return nodes[:READS_PER_SCAN]


def _may_be_restarted_early(dead: DeadNode, facts: Facts) -> bool:
    fault = facts.histories[dead.node.name].fault
    return bool(fault and dead.due <= facts.now < fault.due and early_restart.would_help(dead))


def with_plans(facts: Facts) -> Facts:
    """Brings forward each restart that would free pods, and notes when each node is read again."""
    histories = dict(facts.histories)
    for name, history in facts.histories.items():
        fault, quiet = history.fault, history.silence
        if not (fault and quiet):
            continue
        if dead := facts.dead.get(name):
            rules, is_awaited = facts.rules(dead.node.pool), early_restart.would_help(dead)
            is_active = facts.repair_of(dead.node) or (is_awaited and facts.now < fault.due)
            until = failover_rules.rests_until(dead, history, rules.guards.vm_recheck, facts.now)
            quiet = replace(
                quiet,
                emptied=dead.is_emptied,
                is_awaited=is_awaited,
                pods_left=failover_words.pods_left(dead),
                kept_pod=early_restart.kept_at_most_one_pod(dead),
                rests_until=None if is_active else until,
            )
            fault = early_restart.brought_forward(fault, dead, history.vm_status, rules)
        fault = replace(fault, is_awaited=quiet.is_awaited, kept_pod=quiet.kept_pod)
        histories[name] = replace(history, fault=fault, silence=quiet)
    return replace(facts, histories=histories)
