"""Folds the nodes of a mass failure, with their incidents, into one entry for the commands."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from cli.output import Json, Line
from cli.past import mass_failure_output
from cli.past.sections import length
from repair.scan.hold_words import Words, words_for
from shared.model import mass_failure_words as words
from shared.model.cluster_rows import NO_SCAN, SNAPSHOT, Snapshot
from shared.model.grouping import grouped
from shared.model.incidents import CLOSED_FAILOVERS, Drain, Failover, Incident, Repair
from shared.model.mass_failures import MOST_NAMED, MassFailure
from shared.model.node_history import HISTORIES, NodeHistory
from shared.model.notices import EVENT_TYPES, EXTERNAL
from shared.model.reasons import Hold, Reason
from shared.model.text import counted, listing
from shared.model.times import moment, span
from shared.table.transaction import Transaction

_MOST_WORKLOADS = 10


def as_json(
    failure: MassFailure,
    histories: Sequence[NodeHistory],
    incidents: Sequence[Incident],
    verdicts: Sequence[Json],
    now: datetime,
) -> Json:
    """Returns an open mass failure, with what it stands for among its cluster's rows.

    `incidents` are the open ones and the `ended_failovers`. `verdicts` are the cluster's entries
    of `holds` and `waiting`.
    """
    members = {each.name for each in histories if each.mass_failure == failure.id}
    outages = [h.outage for h in histories if h.outage and h.outage.mass_failure == failure.id]
    # A node that is well again has left the mass failure, though its repair may still be open.
    recovered = set(failure.nodes) - {each.name for each in histories if each.fault}
    own = [each for each in incidents if _is_part(each, failure, members | recovered)]
    folded = [each for each in own if not (each.closed or _needs_a_person(each))]
    failovers = [each for each in own if isinstance(each, Failover)]
    fates = Counter(pod.state for each in failovers for pod in each.pods)
    still_open = [each for each in failovers if not each.closed]
    judged = [each for each in verdicts if each["node"] in members]
    held = [(each["reason"], each["node"]) for each in judged if each["action"] == "hold"]
    held += [(each.hold, each.node) for each in folded if isinstance(each, Repair) and each.hold]
    waiting = [each for each in judged if each["action"] != "hold"]
    return mass_failure_output.as_json(failure, outages, now) | {
        "holds": [
            {"reason": reason, "nodes": [node for _, node in nodes]}
            for reason, nodes in grouped(held, lambda each: each[0]).items()
            if words_for(reason).severity != "critical"
        ],
        "waiting": [each["node"] for each in waiting if not each["observed"]],
        "observed": [each["node"] for each in waiting if each["observed"]],
        "incidents": [{"id": each.id, "kind": each.kind} for each in folded],
        "pods_moved": fates["evicted"] + fates["deleted"],
        "pods_lost": fates["lost"],
        "out_of_service": sum(each.proof is not None for each in still_open),
        "refused": _refused(still_open),
    }


def ended_failovers(tx: Transaction, snapshot: Snapshot | None) -> list[Failover]:
    """Reads the failovers that have ended in an open mass failure, for the pods that they moved."""
    if not (snapshot and snapshot.mass_failures):
        return []
    since = min(failure.began for failure in snapshot.mass_failures)
    return [each for each in tx.newest(CLOSED_FAILOVERS, since) if each.mass_failure]


def nodes_in(failures: Sequence[Json]) -> set[tuple[str, str]]:
    """Returns the cluster and the name of each node whose verdict one of these stands for."""
    return {
        (failure["cluster"], node)
        for failure in failures
        for nodes in (
            *(e["nodes"] for e in failure["holds"]),
            failure["waiting"],
            failure["observed"],
        )
        for node in nodes
    }


def as_lines(failure: Json, now: datetime) -> Iterator[Line]:
    """Yields the text for what `as_json` has returned."""
    yield Line(f"{failure['headline']}, in {failure['cluster']}", 2, "red")
    since = f"Since {moment(failure['began'])}, {span(abs(now - failure['began']))} ago"
    back = failure["size"] - failure["unhealthy"]
    yield Line(f"{since}: {listing(failure['nodes'], 3)}.", 4)
    if back > 0:
        yield Line(f"{failure['unhealthy']} of the {failure['size']} still have the fault.", 4)
    yield Line(failure["message"], 4)
    yield from (Line(sentence, 4) for sentence in _what_nodemend_does(failure))
    if refused := failure["refused"]:
        where = f"Failover was refused on {counted(len(refused['nodes']), 'node')}"
        text = f"{where}, such as {refused['nodes'][0]}: {refused['message']} {refused['advice']}"
        yield Line(text, 4, "red")
    yield from _workloads(failure)
    yield Line(f"What to do: {failure['advice']}", 4, "yellow")


def by_node(tx: Transaction) -> dict[str, MassFailure]:
    """Returns, by node, the open mass failure that the last scan found it to be part of."""
    by_id = {each.id: each for each in (tx.get_if_readable(SNAPSHOT) or NO_SCAN).mass_failures}
    histories = tx.all(HISTORIES).values() if by_id else ()
    return {each.name: by_id[each.mass_failure] for each in histories if each.mass_failure in by_id}


def explained(part_of: Mapping[str, MassFailure]) -> Iterator[Line]:
    """Yields the text for `explain`, which says once what each mass failure's nodes share."""
    for names in grouped(sorted(part_of), lambda name: part_of[name].id).values():
        failure = part_of[names[0]]
        yield Line(f"{words.headline(failure)}, since {moment(failure.began)}", 2, "red")
        yield Line(f"Part of it: {listing(names, MOST_NAMED)}.", 4)
        yield Line(words.what_they_share(failure), 4)
        yield Line(f"What to do: {words.advice(failure)}", 4, "yellow")


def _is_part(incident: Incident, failure: MassFailure, members: set[str]) -> bool:
    """Says whether the incident answers the mass failure, and has no cause of its own."""
    if isinstance(incident, Failover) and incident.mass_failure:
        return incident.mass_failure == failure.id
    if isinstance(incident, Drain) and incident.event_type in (*EVENT_TYPES, EXTERNAL):
        return False
    return incident.node in members


def _needs_a_person(incident: Incident) -> bool:
    """Says whether somebody must answer the incident, or has had a hand in it and will look."""
    if incident.requested or incident.cancelled or incident.stopped:
        return True
    if not isinstance(incident, Repair):
        return False
    is_grave = any(entry.severity == "critical" for entry in incident.timeline[-1:])
    grave_hold = incident.hold and words_for(incident.hold).severity == "critical"
    return bool(incident.hold == Hold.AWAITING_APPROVAL or is_grave or grave_hold)


def _refused(failovers: Sequence[Failover]) -> Json | None:
    """Returns the nodes whose failover the API server has refused, and one of the refusals."""
    refusals = {
        each.node: entry
        for each in failovers
        for entry in each.timeline
        if entry.reason == Reason.FAILOVER_REFUSED
    }
    if not refusals:
        return None
    first = next(iter(refusals.values()))
    return {"nodes": list(refusals), "message": first.message, "advice": first.advice}


def _what_nodemend_does(failure: Json) -> Iterator[str]:
    for hold in failure["holds"]:
        nodes, until = counted(len(hold["nodes"]), "node"), words_for(hold["reason"]).until
        end = f", until {until}" * (until != Words().until)
        yield f"Held: {nodes} ({hold['reason']}){end}."
    if failure["waiting"]:
        yield f"Repair not started yet: {counted(len(failure['waiting']), 'node')}."
    if failure["observed"]:
        nodes = counted(len(failure["observed"]), "node")
        yield f"Only observed, so nodemend will not act: {nodes}."
    kinds = Counter(each["kind"] for each in failure["incidents"])
    if kinds:
        opened = " and ".join(counted(count, kind) for kind, count in kinds.items())
        yield f"Open: {opened}. `nodemend history NODE` has each."
    if kinds["failover"] or failure["pods_moved"]:
        tainted, lost = failure["out_of_service"], failure["pods_lost"]
        yield (
            f"Failover has moved {counted(failure['pods_moved'], 'pod')}."
            + f" Marked out of service: {counted(tainted, 'node')}." * bool(tainted)
            + f" Lost: {counted(lost, 'pod')}." * bool(lost)
        )


def _workloads(failure: Json) -> Iterator[Line]:
    down = [
        f"{each['workload']} ({length(each['seconds'])})"
        for each in failure["downtime"]
        if not each["until"]
    ]
    if down:
        yield Line(f"Still no Ready pod: {listing(down, _MOST_WORKLOADS)}.", 4, "red")
    if unread := failure["not_fully_counted"]:
        text = f"The pods of {counted(unread, 'node')} were not all read, so workloads may be down."
        yield Line(text, 4)
    elif failure["outages"] and not down:
        yield Line("Every workload that had a pod there has a Ready pod.", 4)
