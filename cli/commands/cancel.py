"""Implements `nodemend cancel`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from cli import cancelling, incident_lookup
from cli.commands import repair_and_drain
from cli.deployment import Deployment, for_each
from cli.external_drains import is_external
from cli.output import CommandResult, Line
from cli.unusable import Unusable
from shared.model import irreversible
from shared.model.grouping import grouped
from shared.model.ids import ClusterId
from shared.model.incidents import DRAINS, FAILOVERS, REPAIRS, Asked, Drain, Incident, Repair
from shared.model.kinds import Kind
from shared.model.notices import FORCED_EVENTS
from shared.model.requests import MOST_NODES, Request
from shared.model.text import listing, plain
from shared.storage import journal
from shared.table.transaction import retrying

_KINDS: tuple[Kind[Any], ...] = (REPAIRS, DRAINS, FAILOVERS)


def cancel(deployment: Deployment, target: str, cluster: str | None, reason: str) -> CommandResult:
    """Cancels an incident. Given a node or a batch, it ends all its incidents and requests."""
    services, node = deployment.services, target.strip().lower()
    # Requests first, or one that starts meanwhile is missed.
    clusters = deployment.clusters(cluster)
    waiting = for_each(clusters, partial(_has_request, deployment, node))
    places = {each for each, has in zip(clusters, waiting, strict=True) if has}
    everything: list[Incident] = incident_lookup.read(deployment, cluster, *_KINDS)
    found = _meant(everything, target)
    places |= {incident.cluster_id for incident in found}
    if len(places) > 1:
        raise incident_lookup.ambiguous(f"node {target}", places)
    if not places:
        others = f"Open: {listing([each.id for each in everything])}." if everything else ""
        ahead = "`nodemend pause` keeps a repair from starting."
        message = f"No open incident or request matches {target}. {others or ahead}"
        raise incident_lookup.not_found(deployment, message, *_KINDS)
    (where,) = places
    deployment.try_deployed_policy()  # its mode says whether a Kubernetes Event is posted
    asked = Asked(by=deployment.operator, reason=plain(reason), at=services.now())
    withdrawn = retrying(lambda: _withdraw(deployment, where, node, asked)) if any(waiting) else []
    if any(waiting):
        found = _meant(incident_lookup.read(deployment, str(where), *_KINDS), target)
    changes = [c for each in found for c in retrying(partial(_record, deployment, each, asked))]
    for before, after in changes:  # after every write, since the API server may be slow
        journal.announce(services, before, after)
    cancelled = list({after.id: after for _, after in changes}.values())
    if not (cancelled or withdrawn):
        raise Unusable(f"{found[0].id if found else 'The request'} has just ended.")
    lines = [
        Line(
            f"Withdrew the request for a {action} of {listing([r.node for r in own], MOST_NODES)}."
        )
        for action, own in grouped(withdrawn, lambda request: request.action).items()
    ]
    for incident in cancelled:
        lines += _lines(deployment, incident, asked)
    lines += _what_remains(deployment, cancelled, everything)
    lines += _rest_of_batch(deployment, where, [*withdrawn, *cancelled], node)
    data = {
        "cancelled": [
            incident_lookup.as_json(deployment, each) | {"sent": irreversible.already_sent(each)}
            for each in cancelled
        ],
        "withdrawn": [repair_and_drain.as_json(request, where) for request in withdrawn],
        "by": asked.by,
        "reason": asked.reason or None,
    }
    return CommandResult(data, lines)


def _has_request(deployment: Deployment, node: str, cluster: ClusterId) -> bool:
    return bool(cancelling.waiting(deployment.services.begin(cluster), node))


def _meant(incidents: Sequence[Incident], target: str) -> list[Incident]:
    name = target.strip().lower()
    of_batch = [each for each in incidents if name and incident_lookup.batch_of(each) == name]
    return of_batch or incident_lookup.matching(incidents, target)


def _withdraw(deployment: Deployment, cluster: ClusterId, node: str, asked: Asked) -> list[Request]:
    tx = deployment.services.begin(cluster)
    withdrawn = cancelling.withdraw(tx, node, asked)
    tx.commit()
    return withdrawn


def _record(
    deployment: Deployment, seen: Incident, asked: Asked
) -> list[tuple[Incident, Incident]]:
    tx = deployment.services.begin(seen.cluster_id)
    changes = cancelling.cancel(tx, seen, asked)
    tx.commit()
    return changes


def _lines(deployment: Deployment, incident: Incident, asked: Asked) -> Iterator[Line]:
    where = f"{incident.id} ({incident.node} in {incident.cluster_id.name})"
    assert incident.cancelled
    if incident.cancelled == asked:
        yield Line(f"Cancelled {where}, as {asked.by}.", bold=True)
    else:
        yield Line(f"{where} was cancelled already, by {incident.cancelled.by}.", bold=True)
    yield Line(irreversible.in_words(incident), 2)
    last = incident.last if isinstance(incident, Repair) else None
    if is_external(incident):
        yield Line("The app stops following and assisting it at its next check.", 2)
        text = f"This does not stop the drain by {incident.drainer}, or remove its cordon or taint."
        yield Line(text, 2, "yellow")
    elif isinstance(incident, Repair) and incident.power_off:
        then = "Then it removes its cordon and taints, and stops there."
        yield Line(f"The app still starts the VM that it has powered off. {then}", 2, "yellow")
    elif last and last.in_progress:
        then = "When it ends, the app removes its cordon and taints, and stops there."
        yield Line(f"It is too late to stop the {last.step}. {then}", 2, "yellow")
    elif last and last.deleted_vm:
        yield Line("The VM is already deleted, so its pool is still scaled back up.", 2, "yellow")
    else:
        yield Line("The app removes its cordon and taints at its next check.", 2)
    if isinstance(incident, Drain) and incident.event_type in FORCED_EVENTS:
        text = (
            f"This does not stop Azure's {incident.event_type}: pods on the node stop with the VM."
        )
        yield Line(text, 2, "yellow")


def _what_remains(
    deployment: Deployment, cancelled: Sequence[Incident], everything: Sequence[Incident]
) -> Iterator[Line]:
    if not cancelled:
        return
    first, ids = cancelled[0], {incident.id for incident in cancelled}
    if not all(isinstance(incident, Drain) for incident in cancelled):
        resume = incident_lookup.command(
            deployment, first.cluster_id, "resume", "--node", first.node
        )
        yield Line(
            f"While the node stays unhealthy, it gets no repair or failover until you run {resume}."
        )
    for other in everything:
        if other.machine == first.machine and other.id not in ids and not other.cancelled:
            yield Line(f"Still open on the node: {other.id}.", colour="yellow")


def _rest_of_batch(
    deployment: Deployment, cluster: ClusterId, ended: Sequence[Request | Incident], target: str
) -> Iterator[Line]:
    """Says that the next node of a batch now gets its turn, which may not be what was meant."""
    batches = {each.batch for each in ended if isinstance(each, Request | Drain)}
    for batch in sorted(batches - {"", target}):
        command = incident_lookup.command(deployment, cluster, "cancel", batch)
        yield Line(f"Any other nodes of {batch} go on. To stop them all: {command}")
