"""Makes the one plan for a `nodemend drain` of several nodes. It only reads."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from drain import drain_turns
from shared.model import requests
from shared.model.cluster_rows import NO_SCAN, SNAPSHOT
from shared.model.copying import replace
from shared.model.grouping import grouped
from shared.model.ids import ClusterId
from shared.model.incidents import DRAINS, Drain
from shared.model.kube_objects import Node
from shared.model.requests import LONGEST_DRAIN, MOST_NODES, REQUESTS, Preview, Request
from shared.model.text import counted, listing, plain
from shared.model.times import span
from shared.policy.units import share_of
from shared.services import Services
from shared.table.transaction import Transaction
from shared.threads import in_parallel
from shared.workloads.selector_syntax import parse_selector

#: The plan is one row, so it names only so many pods of each node.
_MOST_PODS = 15


def plan(
    services: Services,
    tx: Transaction,
    cluster: ClusterId,
    batch: Request,
    preview_of: Callable[[Request], Preview],
) -> Preview:
    """Returns the plan for all of the batch's nodes. One that is refused refuses them all."""
    now, nodes = services.now(), services.kube(cluster).nodes()
    known = {node.name for node in nodes}
    names = batch.nodes or _selected(nodes, batch.selector)
    if known.isdisjoint(names):
        return Preview(at=now, found=False)
    waiting = [each for each in tx.all(REQUESTS).values() if each.batch and each.is_waiting]
    if refusal := _refusal_by_name(names, known, waiting):
        return Preview(at=now, refusal=refusal)
    previews = in_parallel(preview_of, requests.members_of(batch, names))
    members = dict(zip(names, map(_shortened, previews), strict=True))
    if refusal := _refusal_of_members(members):
        return Preview(at=now, refusal=refusal)
    assert batch.length
    joined, sentences = {each.joins for each in members.values()}, list[str]()
    drains = [
        replace(each, until=now + batch.length) if each.id in joined else each
        for each in tx.all(DRAINS).values()
    ]
    breakers = (tx.get(SNAPSHOT) or NO_SCAN).breakers
    queued = (name for name in names if not members[name].joins)
    for pool, own in grouped(queued, lambda name: members[name].pool).items():
        size = breakers[pool].nodes if pool in breakers else 1
        limit = share_of(services.policy.rules(cluster, pool).drain.max_optional, size)
        if not limit:
            return Preview(at=now, refusal=f"drain.max_optional is 0 for pool {pool}.")
        ahead = [each for each in waiting if each.shown and each.shown.pool == pool]
        lengths = [*(each.length or timedelta() for each in ahead), *[batch.length] * len(own)]
        turns = _turns([d for d in drains if d.pool == pool], limit, lengths, now)[len(ahead) :]
        if turns[-1] - now > LONGEST_DRAIN:
            return Preview(at=now, refusal=_too_long(pool, limit))
        schedulable = drain_turns.schedulable(nodes, drains, pool)
        closes = schedulable <= set(own) and len(schedulable) <= limit
        sentences += _about_pool(pool, own, limit, turns[-1] - now, schedulable, closes=closes)
        for name, turn in zip(own, turns, strict=True):
            members[name] = replace(members[name], turn=turn, closes_pool=closes)
    return Preview(at=now, plan=(*_about_all(batch.length), *sentences), members=members)


def _selected(nodes: Sequence[Node], selector: str) -> tuple[str, ...]:
    wanted = parse_selector(selector)
    return tuple(sorted(node.name for node in nodes if wanted.matches(node.labels)))


def _refusal_by_name(
    names: Sequence[str], known: set[str], waiting: Sequence[Request]
) -> str | None:
    """Returns a refusal that takes no further read, so that a mistake is answered quickly."""
    if len(names) > MOST_NODES:
        return f"That is {len(names)} nodes, and one command drains at most {MOST_NODES}."
    if missing := [name for name in names if name not in known]:
        return f"It has no node {listing(missing)}."
    if queued := [f"{each.node} (in {each.batch})" for each in waiting if each.node in names]:
        return f"Already waiting for a drain: {listing(sorted(queued))}."
    return None


def _refusal_of_members(members: dict[str, Preview]) -> str | None:
    refused = [name for name, each in members.items() if each.refusal or not each.found]
    by_reason = grouped(refused, lambda name: members[name].refusal or "The node is gone.")
    return " ".join(f"{listing(names)}: {why}" for why, names in by_reason.items()) or None


def _too_long(pool: str, limit: int) -> str:
    return (
        f"At {limit} at a time (drain.max_optional), the last node of pool {pool} would wait over "
        f"{LONGEST_DRAIN.days}d for its turn. Give fewer nodes, or a shorter --for."
    )


def _shortened(preview: Preview) -> Preview:
    """Keeps the pods with the rarest actions, since those are the ones that need a look."""
    counts = Counter(preview.pods.values())
    kept = sorted(preview.pods.items(), key=lambda pod: counts[pod[1]])[:_MOST_PODS]
    pods = {name: plain(action, 200) for name, action in kept}
    return replace(preview, pods=pods, more_pods=len(preview.pods) - len(pods))


def _turns(
    drains: Sequence[Drain], limit: int, lengths: Sequence[timedelta], now: datetime
) -> list[datetime]:
    """Returns when each of a pool's waiting drains should begin, if each keeps its place in full.

    With one place, taken for another hour, drains of 4h begin in 1h, in 5h and in 9h. A drain for
    a scheduled event is taken to end at once, since that is soon and its time is not known.
    """
    taken = sorted(max(each.until or now, now) for each in drains if each.admitted)
    free_at = ([now] * min(limit, len(lengths)) + taken)[-limit:]
    return [heapq.heapreplace(free_at, free_at[0] + length) for length in lengths]


def _about_all(length: timedelta) -> tuple[str, ...]:
    return (
        f"In its turn each node is cordoned and drained, and stays cordoned for {span(length)}.",
        "Then it is uncordoned, once it is Ready, and the next begins. No VM is touched.",
    )


def _about_pool(
    pool: str,
    names: Sequence[str],
    limit: int,
    last_wait: timedelta,
    schedulable: set[str],
    *,
    closes: bool,
) -> Iterator[str]:
    pace = f"Pool {pool}: {counted(len(names), 'node')}"
    if last_wait:
        yield (
            f"{pace}, {limit} at a time (drain.max_optional). The last begins in about "
            f"{span(last_wait)}; sooner with a shorter --for, or if you cancel a node's drain "
            "when you are done with it."
        )
    else:
        yield f"{pace}, at once."
    if closes:
        yield (
            f"This leaves pool {pool} with NO schedulable node. Pods that can run only there stay "
            "Pending until a node is uncordoned or added."
        )
    elif schedulable <= set(names):
        yield f"These are all of the schedulable nodes of pool {pool}, so pods may move twice."
