"""Implements `nodemend pause` and `nodemend resume`."""

from datetime import UTC, datetime, timedelta

from cli import incident_lookup, pause_scope
from cli.arguments import duration_of, reason_of, time_of
from cli.deployment import Deployment, for_each
from cli.output import CommandResult, Json, Line
from cli.pause_scope import Scope
from cli.unusable import Unusable
from shared.alerts.card_commands import cluster_name
from shared.model.cluster_rows import PAUSES, Pause
from shared.model.errors import Unreadable
from shared.model.ids import ClusterId
from shared.model.kinds import APP
from shared.model.name_patterns import is_pattern
from shared.model.repair_rows import HANDOVERS, Handover
from shared.model.times import moment
from shared.storage.pauses import UnreadablePause, read_pauses
from shared.table.transaction import retrying

DEFAULT_LENGTH = timedelta(hours=4)


def expiry(length: str | None, until: str | None) -> datetime:
    """Returns the end of a pause, from --for or --until."""
    now = datetime.now(UTC)
    if until is None:
        return now + (DEFAULT_LENGTH if length is None else duration_of("--for", length))
    if length is not None:
        raise Unusable("Give --for or --until, not both.")
    if (end := time_of("--until", until)) <= now:
        raise Unusable(f"--until {moment(end)} has passed.")
    return end


def pause(
    deployment: Deployment, scope: Scope, reason: str, until: datetime, *, drains: bool
) -> CommandResult:
    """Stores a pause, in place of any of the same scope."""
    pause_scope.require_a_cluster(deployment, scope)
    new = Pause(
        cluster=scope.cluster,
        pool=scope.pool,
        node=scope.node,
        drains=drains,
        reason=reason_of(reason),
        by=deployment.operator,
        until=until,
    )

    def store() -> Pause | None:
        tx = deployment.services.begin(APP)
        try:
            before = tx.get(PAUSES, new.key)
        except Unreadable:
            raise Unreadable(
                "Nothing changed: the pause of that scope cannot be read, and holds repairs but "
                f"not drains. Remove it with {_command(deployment, new)}, then pause again."
            ) from None
        tx.put(PAUSES, new.key, new)
        tx.commit()
        return before if before and before.until > deployment.services.now() else None

    replaced = retrying(store)
    # After the write, so that a slow cluster does not delay the pause.
    located = pause_scope.locate(deployment, scope)
    warnings, matched = pause_scope.warnings(scope, located), pause_scope.matched(scope, located)
    lines = [Line(f"Paused {describe(deployment, new)}")]
    if matched:
        lines.append(Line(pause_scope.about_matches(scope, matched)))
    if replaced:
        lines.append(Line(f"It replaces the pause of {describe(deployment, replaced)}"))
    if not drains:
        lines.append(Line("Drains go on, and so does assisting; --drains would stop both."))
    else:
        lines.append(Line("Somebody else's drain goes on, but nodemend does not assist it."))
    lines.append(Line("Any temporary budgets for an upgrade there are removed while it lasts."))
    lines.append(Line(f"To end it sooner: {_command(deployment, new)}"))
    data = {
        "pause": as_json(deployment, new),
        "replaced": replaced and as_json(deployment, replaced),
        "matches": matched,
        "warnings": warnings,
    }
    return CommandResult(data, lines, warnings)


def resume(deployment: Deployment, scope: Scope) -> CommandResult:
    """Ends the scope's pause and a node's hand-over, and lists the pauses that remain."""

    def end() -> tuple[list[Pause], list[str]]:
        tx = deployment.services.begin(APP)
        found = {key: pause for key, pause in tx.all(PAUSES).items() if scope.names(pause)}
        bad = [key for key in tx.unreadable(PAUSES) if scope.is_named_by(key)]
        for key in (*found, *bad):
            tx.discard(PAUSES, key)
        tx.commit()
        now = deployment.services.now()
        return [pause for pause in found.values() if pause.until > now], list(map(PAUSES.row, bad))

    _refuse_several(deployment, scope)
    ended, removed = retrying(end)
    for row in removed:
        del deployment.services.caches.unreadable[APP, row]
    handovers = [
        handover
        for cluster in (scope.clusters(deployment) if scope.node else ())
        for handover in _hand_back(deployment, cluster, scope)
    ]
    left = active(deployment)
    places = pause_scope.places(scope, pause_scope.locate(deployment, scope)) if left else []
    covering = [pause for pause in left if any(place.is_within(pause) for place in places)]
    lines = [Line(f"Ended the pause of {describe(deployment, pause)}") for pause in ended]
    lines += [Line(f"Removed the pause in row {row}, which could not be read.") for row in removed]
    lines += [Line(f"{h.node} may be repaired again, after {h.incident}.") for h in handovers]
    if not lines:
        lines.append(Line("Nothing changed: no pause or hand-over has that scope."))
    if is_pattern(scope.node):
        lines.append(Line("A pattern takes back no node that was handed to a person. Name each."))
    for pause in left:
        lead = "Still covered by the pause of" if pause in covering else "Still paused:"
        lines.append(Line(f"{lead} {describe(deployment, pause)}", colour="yellow"))
        lines.append(Line(f"To end it: {_command(deployment, pause)}", 2))
    data = {
        "ended": [as_json(deployment, pause) for pause in ended],
        "removed_rows": removed,
        "handovers": [{"node": h.node, "incident": h.incident} for h in handovers],
        "covered_by": [as_json(deployment, pause) for pause in covering],
        "pauses": [as_json(deployment, pause) for pause in left],
    }
    return CommandResult(data, lines)


def _refuse_several(deployment: Deployment, scope: Scope) -> None:
    """Refuses a name that would end separate pauses or hand-overs in several clusters.

    A single pause that was made for every cluster needs no --cluster to end it.
    """
    clusters = scope.clusters(deployment)
    if len(clusters) < 2 or not (scope.pool or scope.node):
        return

    def is_handed_over(cluster: ClusterId) -> bool:
        handovers = deployment.services.begin(cluster).all(HANDOVERS).values()
        return any(handover.node.lower() == scope.node for handover in handovers)

    paused = {pause.cluster for pause in active(deployment) if scope.names(pause)}
    handed_over = for_each(clusters, is_handed_over)
    meant = [c for c, over in zip(clusters, handed_over, strict=True) if over or c.key in paused]
    if len(meant) > 1:
        raise incident_lookup.ambiguous(f"paused or handed-over {scope.what}", meant)


def active(deployment: Deployment) -> list[Pause]:
    """Returns the pauses that have not ended."""
    pauses = read_pauses(deployment.services)
    return [pause for pause in pauses if pause.until > deployment.services.now()]


def describe(deployment: Deployment, pause: Pause) -> str:
    """Says what a pause stops, where, until when and why."""
    place = ", ".join(f"{kind} {name}" for kind, name in _parts(deployment, pause))
    what = "repairs and drains" if pause.drains else "repairs"
    where = f"on {place}" if place else "everywhere"
    if place and not pause.cluster and len(deployment.clusters()) > 1:
        where += " in every cluster"
    if isinstance(pause, UnreadablePause):
        return f"{what} {where} until it is resumed ({pause.reason})."
    return f"{what} {where} until {moment(pause.until)} ({pause.by}: {pause.reason})."


def as_json(deployment: Deployment, pause: Pause) -> Json:
    """Returns the pause as every command's JSON gives it."""
    return {
        **dict.fromkeys(("cluster", "pool", "node")),
        **dict(_parts(deployment, pause)),
        "drains": pause.drains,
        "reason": pause.reason,
        "by": pause.by,
        "until": pause.until,
    }


def _parts(deployment: Deployment, pause: Pause) -> list[tuple[str, str]]:
    names = {cluster.key: cluster.name for cluster in deployment.clusters()}
    cluster = pause.cluster and names.get(pause.cluster, pause.cluster)
    parts = (("cluster", cluster), ("pool", pause.pool), ("node", pause.node))
    return [(kind, name) for kind, name in parts if name]


def _command(deployment: Deployment, pause: Pause) -> str:
    parts, watched = dict(_parts(deployment, pause)), deployment.clusters()
    if cluster := next((each for each in watched if each.key == pause.cluster), None):
        parts["cluster"] = cluster_name(cluster, watched)
    options = (word for kind, name in parts.items() for word in (f"--{kind}", name))
    return incident_lookup.command(deployment, None, "resume", *options)


def _hand_back(deployment: Deployment, cluster: ClusterId, scope: Scope) -> list[Handover]:
    """Deletes the node's hand-over, so that nodemend may repair it again."""

    def end() -> list[Handover]:
        tx = deployment.services.begin(cluster)
        found = {key: h for key, h in tx.all(HANDOVERS).items() if h.node.lower() == scope.node}
        for key in found:
            tx.put(HANDOVERS, key, None)
        tx.commit()
        return list(found.values())

    return retrying(end)
