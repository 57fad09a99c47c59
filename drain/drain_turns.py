"""Decides whether a node that was asked for among several may have its turn now. Pure."""

from collections.abc import Collection, Iterable

from shared.model.incidents import Drain
from shared.model.kube_objects import Node
from shared.model.notices import EVENT_TYPES
from shared.model.reasons import Hold
from shared.model.verdicts import Verdict

BEHIND_ANOTHER = Verdict(
    "hold", Hold.MAX_OPTIONAL, "It waits its turn under drain.max_optional, behind another node."
)


def schedulable(nodes: Iterable[Node], drains: Collection[Drain], pool: str) -> set[str]:
    """Names the pool's nodes that take new pods, and that no drain is about to cordon."""
    going = {drain.node for drain in drains if drain.admitted}
    return {n.name for n in nodes if n.pool == pool and n.ready and not n.unschedulable} - going


def behind_an_event(drains: Collection[Drain], pool: str) -> Verdict | None:
    """Returns the hold that leaves the next place to a drain for a scheduled event.

    That drain has a deadline, which it would miss if it had to wait for a whole batch.
    """
    for drain in drains:
        if (drain.pool, drain.hold) == (
            pool,
            Hold.MAX_OPTIONAL,
        ) and drain.event_type in EVENT_TYPES:
            text = f"{drain.node} gets the next place under drain.max_optional"
            return Verdict("hold", Hold.MAX_OPTIONAL, f"{text}, for its {drain.event_type}.")
    return None


def last_of_its_pool(node: str, still_schedulable: set[str]) -> Verdict | None:
    """Returns the hold for a node that has become the last schedulable one of its pool."""
    if still_schedulable != {node}:
        return None
    text = "It is now the last schedulable node of its pool, and the plan did not say so."
    return Verdict("hold", Hold.MAX_OPTIONAL, f"{text} It starts when there is another.")
