"""Keeps the breaker, which holds all repairs while too many nodes are unhealthy. It is pure.

When many nodes fail at once, the cause is rarely in the nodes.
"""

from datetime import datetime

from shared.model.cluster_rows import WHOLE_CLUSTER, Breaker
from shared.model.text import plain
from shared.policy.schema import Guards
from shared.policy.units import share_of


def update(
    before: Breaker | None, *, nodes: int, unhealthy: int, rules: Guards, now: datetime
) -> Breaker:
    """Returns the breaker of a pool or a cluster after a scan has counted its nodes."""
    limit = share_of(rules.max_unhealthy, nodes)
    opened, cleared = (before.opened, before.cleared) if before else (None, None)
    if unhealthy > limit:
        opened, cleared = opened or now, None
    elif opened:
        opened, cleared = None, now
    elif cleared and now >= cleared + rules.settle_for + rules.one_at_a_time_for:
        cleared = None
    return Breaker(nodes=nodes, unhealthy=unhealthy, limit=limit, opened=opened, cleared=cleared)


def scope_name(scope: str) -> str:
    """Returns a breaker's scope in words, such as "pool apps"."""
    if scope == WHOLE_CLUSTER:
        return "the cluster"
    return f"pool {plain(scope, 63)}" if scope else "the nodes without a pool"


def describe(scope: str, breaker: Breaker) -> str:
    """Returns a clause that says how many nodes are unhealthy, and how many may be."""
    return (
        f"{breaker.unhealthy} of {breaker.nodes} nodes in {scope_name(scope)} are unhealthy, "
        f"and guards.max_unhealthy allows {breaker.limit}"
    )
