"""Reads only as much of the past as was asked for. Closed rows are keyed by time, newest first."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import Any

from cli.deployment import Deployment, for_each
from cli.past.period import Period
from shared.model.cluster_rows import NO_SCAN, SNAPSHOT
from shared.model.copying import replace
from shared.model.ids import ClusterId, digest
from shared.model.incidents import Incident
from shared.model.kinds import Kind
from shared.model.mass_failures import CLOSED_MASS_FAILURES, MassFailure
from shared.model.node_history import HISTORIES
from shared.model.outages import LONG_OUTAGES, OUTAGES, Outage
from shared.model.upgrades import CLOSED_UPGRADES, UPGRADES, Upgrade
from shared.storage.journal import KINDS
from shared.table.transaction import PAGE, Transaction


@dataclass(frozen=True, slots=True)
class ClusterOutage:
    """Pairs an outage with its cluster, which the stored row does not name."""

    cluster: ClusterId
    outage: Outage


@dataclass(frozen=True, slots=True)
class Past:
    """Holds the incidents, outages, upgrades and mass failures that were read."""

    #: Each list has the newest first.
    incidents: list[Incident]
    outages: list[ClusterOutage]
    upgrades: list[Upgrade] = field(default_factory=list)
    mass_failures: list[MassFailure] = field(default_factory=list)


def during(deployment: Deployment, cluster: str | None, period: Period) -> Past:
    """Reads the open rows, the period's incidents, and whatever else overlaps the period.

    The period must end now, or at the end of a month.
    """

    def closed(tx: Transaction, kind: Kind[Any]) -> Iterable[Any]:
        return tx.newest(kind, period.start, None if kind is LONG_OUTAGES else period.end)

    def upgrades_of(each: ClusterId) -> list[Upgrade]:
        return _upgrades(deployment.services.begin(each), period)

    def mass_failures_of(each: ClusterId) -> list[MassFailure]:
        return _mass_failures(deployment.services.begin(each), period)

    found = [u for own in for_each(deployment.clusters(cluster), upgrades_of) for u in own]
    found.sort(key=lambda upgrade: (upgrade.began, upgrade.pool), reverse=True)
    each_clusters = for_each(deployment.clusters(cluster), mass_failures_of)
    failures = sorted(chain(*each_clusters), key=lambda failure: failure.began, reverse=True)
    return replace(_read(deployment, cluster, closed), upgrades=found, mass_failures=failures)


def _mass_failures(tx: Transaction, period: Period) -> list[MassFailure]:
    """Reads the mass failures that overlap the period. An ended one is keyed by its end."""
    found = [
        *(tx.get_if_readable(SNAPSHOT) or NO_SCAN).mass_failures,  # first, as for upgrades
        *tx.newest(CLOSED_MASS_FAILURES, period.start),
    ]
    once = {each.id: each for each in found}
    return [each for each in once.values() if period.meets(each.began, each.ended)]


def _upgrades(tx: Transaction, period: Period) -> list[Upgrade]:
    """Reads a cluster's upgrades that overlap the period.

    Closed ones are keyed by their start. A pool has one upgrade at a time, so of those that began
    before the period, only each pool's last can reach into it.
    """
    pools: set[str] = set()

    def is_last_of_its_pool(key: str) -> bool:
        pool = key.partition("|")[2]
        is_new = pool not in pools
        pools.add(pool)
        return is_new

    found = [
        *tx.all(UPGRADES).values(),  # first, or one that closes meanwhile is missed
        *tx.newest(CLOSED_UPGRADES, period.start, period.end),
        *tx.newest(CLOSED_UPGRADES, None, period.start, where=is_last_of_its_pool),
    ]
    once = {(each.pool, each.began): each for each in found}
    return [each for each in once.values() if period.meets(each.began, each.ended)]


def latest(
    deployment: Deployment,
    cluster: str | None,
    *,
    since: datetime | None,
    most: int | None,
    target: str | None,
) -> Past:
    """Reads the open rows, and up to `most` closed ones of each kind that `target` may mean."""

    def closed(tx: Transaction, kind: Kind[Any]) -> Iterable[Any]:
        if target is None:
            return islice(tx.newest(kind, since, page=most or PAGE), most)
        if kind.type is Outage:
            return islice(tx.newest(kind, since, where=lambda key: digest(target) in key), most)
        found = tx.newest(kind, since, where=lambda key: _may_mean(target, key.partition("|")[2]))
        # Two are enough to show that the start of an id is not unique.
        return islice((each for each in found if _means(target, each)), most and max(most, 2))

    return _read(deployment, cluster, closed)


def _may_mean(target: str, incident: str) -> bool:
    """Says from an id alone whether `target` may mean that incident, which saves reading it.

    An id has the end of its node's name in it, and a run's id starts with its incident's.
    """
    name = re.sub(r"[^a-z0-9.-]", "-", target[-42:])
    return f"-{name}-" in incident or incident.startswith(target) or target.startswith(incident)


def _means(target: str, incident: Incident) -> bool:
    return target in (incident.node.lower(), incident.run) or incident.id.startswith(target)


def _read(
    deployment: Deployment,
    wanted: str | None,
    closed: Callable[[Transaction, Kind[Any]], Iterable[Any]],
) -> Past:
    def of(cluster: ClusterId) -> Past:
        # Open rows first, or one that closes meanwhile is missed. Its closed row then wins.
        tx = deployment.services.begin(cluster)
        incidents = [each for kind, _ in KINDS.values() for each in tx.all(kind).values()]
        incidents += [each for _, kind in KINDS.values() for each in closed(tx, kind)]
        outages = [history.outage for history in tx.all(HISTORIES).values() if history.outage]
        outages += [each for kind in (OUTAGES, LONG_OUTAGES) for each in closed(tx, kind)]
        return Past(
            list({each.id: each for each in incidents}.values()),
            list(
                {(each.node, each.began): ClusterOutage(cluster, each) for each in outages}.values()
            ),
        )

    found = for_each(deployment.clusters(wanted), of)
    return Past(
        sorted((i for past in found for i in past.incidents), key=lambda i: i.opened, reverse=True),
        newest_first(down for past in found for down in past.outages),
    )


def newest_first(outages: Iterable[ClusterOutage]) -> list[ClusterOutage]:
    """Sorts outages by when they began, the newest first."""
    return sorted(outages, key=lambda down: (down.outage.began, down.outage.node), reverse=True)
