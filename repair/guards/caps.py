"""Limits how many repairs may start, at once and over time. It is pure.

The ledger records each start. It is written with its ETag, so the limits hold across instances.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from repair.guards.breaker import scope_name
from repair.guards.checks import hold
from repair.guards.situation import Situation
from shared.model.cluster_rows import WHOLE_CLUSTER
from shared.model.copying import replace
from shared.model.incidents import Drain, Repair
from shared.model.reasons import Hold, Outcome
from shared.model.repair_rows import Ledger, Started
from shared.model.text import counted
from shared.model.times import moment, span
from shared.model.verdicts import Verdict
from shared.policy.schema import Policy, Rate
from shared.policy.units import share_of

#: This many starts fit in the ledger's row. It is twice the most that guards.rate can allow.
MOST_REMEMBERED = 2000


def check(
    s: Situation, ledger: Ledger, repairs: Iterable[Repair], drains: Iterable[Drain]
) -> Verdict | None:
    """Returns the first cap that keeps a repair of this node from starting, if any does."""
    return _node_rate(s, ledger) or _in_flight(s, repairs, drains) or _rate(s, ledger)


def with_start(ledger: Ledger, repair: Repair, policy: Policy) -> Ledger:
    """Adds the repair's start to the ledger, and drops the starts that no rule counts any more."""
    memory = max(
        max(rules.guards.rate.per, rules.guards.node_rate.per, rules.health.flapping.window)
        for rules in policy.all_rules()
    )
    kept = [started for started in ledger.repairs if repair.opened - started.at < memory]
    started = Started(
        machine=repair.machine.key, vm_id=repair.vm_id or "", pool=repair.pool, at=repair.opened
    )
    return Ledger(repairs=(*kept[1 - MOST_REMEMBERED :], started), turn=ledger.turn + 1)


def with_end(ledger: Ledger, repair: Repair) -> Ledger:
    """Records the repair's end in the ledger.

    A scan that read the node before the repair ended then finds the ledger changed, and does not
    start another repair from its stale read.
    """
    recovered = repair.outcome in (Outcome.RECOVERED, Outcome.REPLACED)
    repairs = tuple(
        replace(started, ended=repair.closed, recovered=recovered)
        if (started.machine, started.at) == (repair.machine.key, repair.opened)
        else started
        for started in ledger.repairs
    )
    return Ledger(repairs=repairs, turn=ledger.turn + 1)


def still_allows(assessed: Ledger, current: Ledger, repair: Repair) -> bool:
    """Says whether a repair that was allowed by the `assessed` ledger may still start.

    It may if nothing has changed since but that other nodes' repairs ended, which only makes room.
    """

    def relevant(ledger: Ledger) -> list[Started]:
        return [
            item if item.machine == repair.key else replace(item, ended=None, recovered=False)
            for item in ledger.repairs
        ]

    return relevant(assessed) == relevant(current)


def open_among(ledger: Ledger, machines: Collection[str]) -> dict[str, str]:
    """Returns the pool of each of these machines that has an open repair, by machine.

    This stands in for repairs whose own rows cannot be read.
    """
    return {
        started.machine: started.pool
        for started in ledger.repairs
        if started.machine in machines and not started.ended
    }


def _full_until(starts: Sequence[Started], rate: Rate, now: datetime) -> datetime | None:
    """Returns the time at which the rate allows another start, or None if it does now."""
    recent = sorted(started.at for started in starts if now - started.at < rate.per)
    return recent[-rate.repairs] + rate.per if len(recent) >= rate.repairs else None


def _node_rate(s: Situation, ledger: Ledger) -> Verdict | None:
    """Holds a VM that has had as many repairs as guards.node_rate allows."""
    assert s.vm_status
    assert s.vm_status.vm
    machine, rate = (s.node.machine_key, s.vm_status.vm.vm_id), s.rules.guards.node_rate
    own = [started for started in ledger.repairs if (started.machine, started.vm_id) == machine]
    if until := _full_until(own, rate, s.now):
        had = f"The node has had {counted(rate.repairs, 'repair')} within {span(rate.per)}"
        return hold(Hold.NODE_RATE, f"{had}, the most that guards.node_rate allows.", until)
    return None


def _in_flight(s: Situation, repairs: Iterable[Repair], drains: Iterable[Drain]) -> Verdict | None:
    """Holds a node whose pool has as many repairs and drains as guards.max_in_flight allows."""
    guards, pool = s.rules.guards, s.node.pool
    busy = {repair.machine.key for repair in repairs if repair.pool == pool} | {
        drain.machine.key
        for drain in drains
        if drain.pool == pool
        and not (drain.drainer or drain.action)
        and drain.evictions
        and s.now - drain.evictions.began < guards.drain_counts_for
    }
    busy |= {machine for machine, its_pool in s.unread_repairs.items() if its_pool == pool}
    size = next((state.nodes for scope, state, _ in s.breakers() if scope == pool), 1)
    limit = share_of(guards.max_in_flight, size)
    if len(busy - {s.node.machine_key}) < limit:
        return None
    allowed = f"guards.max_in_flight allows {counted(limit, 'node')} of {scope_name(pool)}"
    return hold(
        Hold.MAX_IN_FLIGHT,
        f"{allowed} to be repaired or drained at once, and that limit is reached.",
    )


def _rate(s: Situation, ledger: Ledger) -> Verdict | None:
    """Holds a node whose pool or cluster has had as many repairs as guards.rate allows."""
    for scope, rules in ((s.node.pool, s.rules), (WHOLE_CLUSTER, s.cluster_rules)):
        rate = rules.guards.rate
        starts = [started for started in ledger.repairs if scope in (started.pool, WHOLE_CLUSTER)]
        if until := _full_until(starts, rate, s.now):
            allowed = f"guards.rate allows {counted(rate.repairs, 'repair')} in {span(rate.per)}"
            message = (
                f"{allowed} in {scope_name(scope)}, and that limit is reached. "
                f"The next may start at {moment(until)}."
            )
            return hold(Hold.MAX_RATE, message, until)
    return None
