"""Names the stage that a drain's run is in, for the Durable dashboard. Pure."""

from datetime import datetime, timedelta
from enum import StrEnum

from drain import drain_rules
from drain.moves import Decision, Pending
from shared.durable import messages
from shared.durable.messages import Progress
from shared.model.incidents import Drain
from shared.model.notices import EXTERNAL
from shared.model.phases import DrainPhase
from shared.policy.schema import Rules


class DrainStage(StrEnum):
    """A stage is one line of a drain's history. The values are function names."""

    WAIT = "wait_for_drain_time"
    HOLD = "drain_on_hold"
    EVICT = "cordon_and_evict"
    EVENT = "wait_for_event_end"
    CLEAR = "wait_for_condition"
    SURGE = "surge_for_drainer"
    DRAINER = "wait_for_drainer"
    UNCORDON = "uncordon_node"
    CLOSE = "close_drain"


#: At a deadline, the instance that watches the nodes gets this long to check alone.
_TIMER_FIRST = timedelta(seconds=1)
_STAGES = {
    DrainPhase.WAITING: DrainStage.WAIT,
    DrainPhase.ON_HOLD: DrainStage.HOLD,
    DrainPhase.EVICTING: DrainStage.EVICT,
    DrainPhase.AWAITING_EVENT_END: DrainStage.EVENT,
    DrainPhase.AWAITING_CLEAR: DrainStage.CLEAR,
    DrainPhase.SURGING: DrainStage.SURGE,
    DrainPhase.AWAITING_DRAINER: DrainStage.DRAINER,
}
#: The stages in which the drain is open. Each of their activities is one check.
OPEN_STAGES = tuple(_STAGES.values())


def first_stage(phase: str, event_type: str) -> DrainStage:
    """Returns where a run begins. A drain that is done already still shows that it evicted."""
    if event_type == EXTERNAL:
        return _STAGES.get(DrainPhase(phase), DrainStage.DRAINER)
    waits = phase in (DrainPhase.WAITING, DrainPhase.ON_HOLD)
    return _STAGES[DrainPhase(phase)] if waits else DrainStage.EVICT


def while_open(decision: Decision, current: str, rules: Rules, now: datetime) -> Progress:
    """Returns the run's next stage and its status, for a drain that goes on.

    A stage's activity is called as the stage begins, so that the run's history names it.
    """
    drain, event, wait = decision.drain, decision.event, decision.move
    assert isinstance(wait, Pending), "a turn ends in a wait, or closes the drain"
    about = {"event": event.type} | ({"hold": drain.hold} if drain.hold else {})
    status = messages.status(drain) | {
        "step": event.type,
        "deadline": messages.stamp(drain.until or drain_rules.deadline(event)),
        "podsLeft": len(drain.evictions.left) if drain.evictions else None,
    }
    status |= {"drainer": drain.drainer, "deadline": None} if drain.drainer else {}
    status |= {"step": drain.action, "deadline": None} if drain.action else {}
    status |= {"state": wait.state} if wait.state else {}
    status |= {"error": wait.message} if wait.state == "failing" else {}
    stage, message = _STAGES[wait.phase] if wait.phase else current, wait.message
    has_begun = drain.evictions and not drain.hold and wait.phase != DrainPhase.WAITING
    if has_begun and current in (DrainStage.WAIT, DrainStage.HOLD):
        # One pass may empty the node, and the history still shows that it was drained.
        stage, message = DrainStage.EVICT, "The drain is due."
    due = _next_deadline(decision, rules, now) if stage == current else now
    return Progress(
        message=message, stage=stage, about=about, status=status, at=wait.until, deadline=due
    )


def _next_deadline(decision: Decision, rules: Rules, now: datetime) -> datetime | None:
    """Returns when the drain is to begin, to have its result, or to end, whichever comes next."""
    drain, event = decision.drain, decision.event
    times = [drain.until]
    if not drain.outcome:
        times += [drain_rules.start_time(event, rules), drain_rules.deadline(event)]
    return min((at + _TIMER_FIRST for at in times if at and at > now), default=None)


def once_closed(drain: Drain) -> Progress:
    """Returns the run's last stage, which says how the drain ended."""
    return Progress(
        message=drain.timeline[-1].message,
        stage=DrainStage.UNCORDON if drain.uncordoned else DrainStage.CLOSE,
        about={"event": drain.event_type},
        status=messages.status(drain),
    )
