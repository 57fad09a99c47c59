"""Says when a key gets its next turn on this instance, and at what priority.

A drain's run asks for a turn at the drain's full pace. But the run needs the Durable engine and a
free activity slot. So each instance that has had a notice for a forced drain, or that watches the
nodes, also takes turns by itself, at half that pace.
"""

from datetime import datetime, timedelta

from drain import drain_rules
from drain.moves import Move, Pending
from drain.queue import Priority
from shared.model.incidents import Drain
from shared.model.reasons import Outcome
from shared.model.scheduled_events import VmEvent
from shared.policy.schema import SECOND, Rules

#: When a drain falls due, its run gets this long to make the first pass alone.
_RUN_FIRST = SECOND / 2
_LONGEST_WAIT = timedelta(minutes=5)


def next_turn(
    drain: Drain, event: VmEvent, move: Move | None, rules: Rules, now: datetime, *, alone: bool
) -> tuple[datetime, Priority]:
    """Returns a forced drain's next turn, after this move or after a turn that has failed.

    The drain is `alone` if the table does not have all that we know, so that its run cannot help.
    """
    start = drain_rules.start_time(event, rules)
    if now + _LONGEST_WAIT < start:
        return now + _LONGEST_WAIT, Priority.CHECK
    if now < start:
        return start + _RUN_FIRST, Priority.CORDON
    slower, in_time = 1 if alone else 2, now < drain_rules.deadline(event)
    pace = drain_rules.pace(event, rules, now, slower=slower)
    if in_time and (not isinstance(move, Pending) or move.state == "failing"):
        return now + min(pace, slower * SECOND), Priority.CHECK
    if drain.outcome == Outcome.DRAINED and not (alone and in_time):
        return now + rules.drain.idle_check_every, Priority.WRITE
    left = drain.evictions.left if drain.evictions else ()
    # If all pods have been evicted, the next pass only brings the record up to date.
    only_to_record = left and all(pod.reason == "terminating" for pod in left)
    return now + pace, Priority.WRITE if only_to_record or drain.outcome else Priority.CHECK
