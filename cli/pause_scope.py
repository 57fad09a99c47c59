"""Holds the scope that `pause` and `resume` are given, and finds what it covers."""

from collections.abc import Sequence
from dataclasses import dataclass

from cli.arguments import name_or_pattern_of
from cli.deployment import Deployment, for_each
from cli.unusable import Unusable
from shared.model.cluster_rows import SNAPSHOT, WHOLE_CLUSTER, Pause, is_of_cluster, scope_in
from shared.model.errors import Unavailable
from shared.model.ids import ClusterId, digest
from shared.model.name_patterns import is_pattern, matches
from shared.model.node_history import HISTORIES
from shared.model.text import counted, listing

_MOST_NAMES = 20


@dataclass(frozen=True)
class Scope:
    """A scope is the cluster, pool and node that a command names, in the form of a Pause."""

    cluster: str | None
    pool: str | None
    node: str | None

    @staticmethod
    def given(
        deployment: Deployment, cluster: str | None, pool: str | None, node: str | None
    ) -> "Scope":
        """Builds the scope from the command's options, and checks the names."""
        if cluster is not None and is_pattern(cluster):
            cluster = name_or_pattern_of("--cluster", cluster, 63)
        elif cluster is not None:
            cluster = deployment.clusters(cluster)[0].key
        # An empty name, as from an unset shell variable, must not widen the scope to everything.
        return Scope(
            cluster,
            None if pool is None else name_or_pattern_of("--pool", pool, 63),
            None if node is None else name_or_pattern_of("--node", node),
        )

    @property
    def what(self) -> str:
        """Names the node or the pool, for a message."""
        return f"node {self.node}" if self.node else f"pool {self.pool}"

    def clusters(self, deployment: Deployment) -> list[ClusterId]:
        """Returns the watched clusters that the scope includes."""
        return [each for each in deployment.clusters() if is_of_cluster(self.cluster, each)]

    def names(self, pause: Pause) -> bool:
        """Says whether `resume` with this scope means that pause.

        `--node N` is enough for a pause on N that also gave its pool or its cluster. A pattern
        means only the pause that was made with that same pattern.
        """
        return (
            self.node == pause.node
            and (self.pool == pause.pool or bool(self.node and not (self.pool and pause.pool)))
            and (
                self.cluster == pause.cluster or bool(not self.cluster and (self.pool or self.node))
            )
        )

    def is_named_by(self, key: str) -> bool:
        """Says whether a row's key is exactly this scope. An unreadable pause has only its key."""
        return scope_in(key) == [self.cluster, self.pool, self.node]


@dataclass(frozen=True)
class Place:
    """A place is a cluster, a pool or a node that a scope has been found to name."""

    cluster: ClusterId
    #: Each is empty if the place is wider than that, or if its name is not known.
    pool: str = ""
    node: str = ""

    def is_within(self, pause: Pause) -> bool:
        """Says whether the pause covers all of this place."""
        return pause.includes(self.cluster, self.pool, self.node)


#: For each cluster of a scope: the places that were found, or why it cannot be read.
type Located = dict[ClusterId, Sequence[Place] | Unavailable]


def require_a_cluster(deployment: Deployment, scope: Scope) -> None:
    """Refuses a pattern that matches no watched cluster, as an unknown name is refused."""
    if scope.cluster and not scope.clusters(deployment):
        names = listing([cluster.name for cluster in deployment.clusters()], _MOST_NAMES)
        raise Unusable(
            f"Nothing was paused: no cluster matches {scope.cluster!r}. nodemend watches {names}."
        )


def locate(deployment: Deployment, scope: Scope) -> Located:
    """Finds the scope's nodes, or else its pools, in each of its clusters."""

    def within(cluster: ClusterId) -> Sequence[Place] | Unavailable:
        try:
            if scope.node:
                return _nodes(deployment, cluster, scope.node)
            return _pools(deployment, cluster, scope.pool) if scope.pool else [Place(cluster)]
        except Unavailable as error:
            return error

    clusters = scope.clusters(deployment)
    return dict(zip(clusters, for_each(clusters, within), strict=True))


def places(scope: Scope, located: Located) -> list[Place]:
    """Returns the places that were found, or those that the scope names where none was."""
    return [
        place
        for cluster, found in located.items()
        for place in _found(found) or [Place(cluster, scope.pool or "", scope.node or "")]
    ]


def matched(scope: Scope, located: Located) -> list[str]:
    """Names the clusters, pools or nodes that a scope with a pattern now covers."""
    if not any(map(is_pattern, (scope.cluster, scope.pool, scope.node))):
        return []
    return [
        f"{name} in {place.cluster.name}" if name else place.cluster.name
        for found in located.values()
        for place in _covered(scope, found)
        for name in [place.node or place.pool]
    ]


def about_matches(scope: Scope, names: Sequence[str]) -> str:
    """Returns the sentence that lists what `matched` has returned."""
    kind = "node" if scope.node else "pool" if scope.pool else "cluster"
    return (
        f"That matches {counted(len(names), kind)} now: {listing(names, _MOST_NAMES)}. "
        "It also covers any that matches later."
    )


def warnings(scope: Scope, located: Located) -> list[str]:
    """Warns if the pause may not cover what the person meant."""
    what = scope.what
    if any(_covered(scope, found) for found in located.values()):
        return _warn_of_several_clusters(scope, located)
    if pools := [place.pool for found in located.values() for place in _found(found)]:
        return [f"The pause covers nothing: {what} is in pool {pools[0]}, not {scope.pool}."]
    if any(isinstance(found, Unavailable) for found in located.values()):
        return [f"You cannot read the cluster, so check the name of {what} yourself."]
    return [f"No cluster is known to have a {what}. The pause is stored; check the name."]


def _warn_of_several_clusters(scope: Scope, located: Located) -> list[str]:
    """Warns if the name is in several clusters. The pause stands, since that is the safe side."""
    covered = [
        f"perhaps {cluster.name}" if isinstance(found, Unavailable) else cluster.name
        for cluster, found in located.items()
        if isinstance(found, Unavailable) or _covered(scope, found)
    ]
    if len(covered) < 2 or scope.cluster or not (scope.pool or scope.node):
        return []
    return [
        f"The pause covers a {scope.what} in each of {listing(covered, _MOST_NAMES)}. "
        "For only one, end it and pause again with --cluster."
    ]


def _found(found: Sequence[Place] | Unavailable) -> Sequence[Place]:
    return () if isinstance(found, Unavailable) else found


def _covered(scope: Scope, found: Sequence[Place] | Unavailable) -> list[Place]:
    return [place for place in _found(found) if matches(scope.pool, place.pool)]


def _nodes(deployment: Deployment, cluster: ClusterId, wanted: str) -> list[Place]:
    services = deployment.services
    if is_pattern(wanted):
        found = [node for node in services.kube(cluster).nodes() if matches(wanted, node.name)]
        return [Place(cluster, node.pool.lower(), node.name) for node in found]
    known = services.begin(cluster).get_if_readable(HISTORIES, digest(wanted))
    node = known or services.kube(cluster).node(wanted)
    return [Place(cluster, node.pool.lower(), wanted)] if node else []


def _pools(deployment: Deployment, cluster: ClusterId, wanted: str) -> list[Place]:
    snapshot = deployment.services.begin(cluster).get_if_readable(SNAPSHOT)
    scanned = set(snapshot.breakers if snapshot else ()) - {WHOLE_CLUSTER}
    found = [pool for pool in scanned if matches(wanted, pool)] or [
        # Only ARM knows a pool that is scaled to zero.
        pool
        for pool in deployment.services.cluster(cluster).pools
        if matches(wanted, pool)
    ]
    return [Place(cluster, pool.lower()) for pool in sorted(found)]
