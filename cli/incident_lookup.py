"""Reads stored incidents, finds the one that a person means, and describes them."""

import shlex
from collections.abc import Collection, Sequence

from cli import unreadable
from cli.deployment import Deployment, for_each
from cli.external_drains import is_external
from cli.output import Json
from cli.past.outage_output import gaps_as_json
from cli.unusable import Unusable
from shared.alerts.card_commands import cluster_name
from shared.alerts.cards import run_url
from shared.model import phases
from shared.model.errors import Unreadable
from shared.model.ids import ClusterId
from shared.model.incidents import Asked, Drain, Incident, Repair
from shared.model.kinds import Kind
from shared.model.text import listing


def read[I: Incident](deployment: Deployment, cluster: str | None, *kinds: Kind[I]) -> list[I]:
    """Returns the stored incidents of these kinds, the newest first.

    Name the open kinds first, or an incident that closes meanwhile is missed.
    """

    def of(cluster: ClusterId) -> list[I]:
        tx = deployment.services.begin(cluster)
        return [incident for kind in kinds for incident in tx.all(kind).values()]

    found = {i.id: i for each in for_each(deployment.clusters(cluster), of) for i in each}
    return sorted(found.values(), key=lambda incident: incident.opened, reverse=True)


def matching[I: Incident](incidents: Sequence[I], text: str) -> list[I]:
    """Returns a node's incidents, or the one incident with this id, run or prefix."""
    if not (wanted := text.strip().lower()):
        raise Unusable("Name a node or an incident.")
    if of_node := [incident for incident in incidents if incident.node.lower() == wanted]:
        clusters = {incident.cluster_id for incident in of_node}
        if len(clusters) > 1:
            raise ambiguous(f"node {text}", clusters)
        return of_node
    exact = [incident for incident in incidents if wanted in (incident.id, incident.run)]
    found = exact or [incident for incident in incidents if incident.id.startswith(wanted)]
    if len(found) > 1:
        raise Unusable(f"Several incidents start with {text}: {listing([i.id for i in found])}.")
    return found


def ambiguous(what: str, clusters: Collection[ClusterId]) -> Unusable:
    """Returns the error for a name that several clusters have."""
    names = listing(sorted(cluster_name(each, list(clusters)) for each in clusters))
    return Unusable(f"There is a {what} in each of {names}. Add --cluster.")


def command(deployment: Deployment, cluster: ClusterId | None, *words: str) -> str:
    """Returns a command to suggest, which as pasted reaches this same deployment and cluster."""
    watched = deployment.clusters()
    which = ("--cluster", cluster_name(cluster, watched)) if cluster and len(watched) > 1 else ()
    return f"`{shlex.join(('nodemend', *words, *which, *deployment.options))}`"


def not_found[I: Incident](deployment: Deployment, message: str, *kinds: Kind[I]) -> Exception:
    """Returns the error for a name that matches nothing.

    The name is blamed only if every row could be read.
    """
    if unreadable.any_found(deployment.services, *kinds):
        return Unreadable(f"{message} The one that you mean may be in a row that cannot be read.")
    return Unusable(message)


def latest(incident: Incident) -> str:
    """Returns the message of the incident's hold, or else of the last thing that happened."""
    held = isinstance(incident, Repair | Drain) and incident.hold
    last = incident.timeline[-1].message if incident.timeline else incident.cause
    return (held and incident.hold_message) or last


def batch_of(incident: Incident) -> str | None:
    """Returns the id of the drain of several nodes that the incident is part of, if any."""
    return (incident.batch or None) if isinstance(incident, Drain) else None


def _asked(asked: Asked | None) -> Json | None:
    return {"by": asked.by, "reason": asked.reason or None, "at": asked.at} if asked else None


def as_json(deployment: Deployment, incident: Incident) -> Json:
    """Returns the incident as every command's JSON gives it."""
    repair = incident if isinstance(incident, Repair) else None
    dashboard = deployment.services.settings.dashboard_url
    end = incident.closed or deployment.services.now()
    return {
        "id": incident.id,
        "kind": incident.kind,
        "cluster": incident.cluster_id.name,
        "pool": incident.pool,
        "node": incident.node,
        "state": phases.state(incident),
        "phase": phases.phase(incident),
        "cause": incident.cause,
        "drainer": incident.drainer if is_external(incident) else None,
        "message": latest(incident),
        "opened": incident.opened,
        "closed": incident.closed,
        "outcome": incident.outcome,
        "requested": _asked(incident.requested),
        "batch": batch_of(incident),
        "cancelled": _asked(incident.cancelled),
        "cured_by": repair and repair.cured_by,
        "attempts": [
            {"step": a.step, "action": a.action, "state": a.state, "at": a.at, "error": a.error}
            for a in (repair.tried if repair else ())
        ],
        **gaps_as_json(incident.downtimes, end),
        "url": run_url(dashboard, incident.run) if dashboard and incident.has_run else None,
    }
