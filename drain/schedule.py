"""Says when a key gets its next turn on this instance, and at what priority.

A drain's run asks for a turn at the drain's full pace. But the run needs the Durable engine and a
free activity slot. So each instance that has had a notice for a forced drain, or that watches the
nodes, also takes turns by itself, at half that pace.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from drain import drain_rules
from drain.moves import Decision, Pending
from drain.queue import Priority
from drain.store import VmRecord
from shared.model.reasons import Outcome
from shared.policy.schema import SECOND, Rules
from shared.services import Services

#: When a drain falls due, its run gets this long to make the first pass alone.
_RUN_FIRST = SECOND / 2
_LONGEST_WAIT = timedelta(minutes=5)
_LONGEST_RETRY = 10 * SECOND


def next_turns(
    services: Services, record: VmRecord, decisions: Mapping[str, Decision]
) -> Iterator[tuple[datetime, Priority]]:
    """Gives a time and a priority for each reason to come back. The queue takes the first."""
    now = services.now()
    if record.unsaved_since:
        # A write that only gave way to other nodes is made as soon as the queue allows.
        pause = min(max(SECOND, (now - record.unsaved_since) / 2), _LONGEST_RETRY)
        yield now if record.is_current else now + pause, Priority.WRITE
    for key in record.open_drains() if record.is_forced and record.is_followed else ():
        drain, event = record.drain(key)
        rules = services.policy.rules(drain.cluster_id, drain.pool)
        decision = decisions.get(key) or Decision(drain, event, Pending("", now, None, "failing"))
        yield _next_turn(decision, rules, now, alone=record.why_unsaved is not None)


def _next_turn(
    decision: Decision, rules: Rules, now: datetime, *, alone: bool
) -> tuple[datetime, Priority]:
    """Returns one drain's next turn. It is `alone` if its run cannot have what we know of it."""
    drain, event, move = decision.drain, decision.event, decision.move
    start = drain_rules.start_time(event, rules)
    if now + _LONGEST_WAIT < start:
        return now + _LONGEST_WAIT, Priority.CHECK
    if now < start:
        return start + _RUN_FIRST, Priority.CORDON
    slower, in_time = 1 if alone else 2, now < drain_rules.deadline(event)
    pace = drain_rules.pace(event, rules, now, slower=slower)
    if isinstance(move, Pending) and move.state == "failing" and in_time:
        return now + min(pace, slower * SECOND), Priority.CHECK
    if drain.outcome == Outcome.DRAINED and not (alone and in_time):
        return now + rules.drain.idle_check_every, Priority.WRITE
    left = drain.evictions.left if drain.evictions else ()
    # If all pods have been evicted, the next pass only brings the record up to date.
    only_to_record = left and all(pod.reason == "terminating" for pod in left)
    return now + pace, Priority.WRITE if only_to_record or drain.outcome else Priority.CHECK
