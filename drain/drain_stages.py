"""Names the stage that a drain's run is in, for the Durable dashboard. Pure."""

from enum import StrEnum

from drain import drain_rules
from drain.moves import Decision, Pending
from shared.durable import messages
from shared.durable.messages import Progress
from shared.model.incidents import Drain
from shared.model.phases import DrainPhase

CHECK = "check_drain"
EVICT = "evict_pods"


class DrainStage(StrEnum):
    """A stage is one line of a drain's history. The values are function names."""

    WAIT = "wait_for_drain_time"
    HOLD = "drain_on_hold"
    EVICT = "cordon_and_evict"
    EVENT = "wait_for_event_end"
    UNCORDON = "uncordon_node"
    CLOSE = "close_drain"


_STAGES = {
    DrainPhase.WAITING: DrainStage.WAIT,
    DrainPhase.ON_HOLD: DrainStage.HOLD,
    DrainPhase.EVICTING: DrainStage.EVICT,
    DrainPhase.AWAITING_EVENT_END: DrainStage.EVENT,
}


def while_open(decision: Decision, current: str | None) -> Progress:
    """Returns the run's next stage and its status, for a drain that goes on."""
    drain, event, wait = decision.drain, decision.event, decision.move
    assert isinstance(wait, Pending), "a turn ends in a wait, or closes the drain"
    about = {"event": event.type} | ({"hold": drain.hold} if drain.hold else {})
    status = messages.status(drain) | {
        "step": event.type,
        "deadline": messages.stamp(drain.until or drain_rules.deadline(event)),
        "podsLeft": len(drain.evictions.left) if drain.evictions else None,
    }
    status |= {"state": wait.state} if wait.state else {}
    status |= {"error": wait.message} if wait.state == "failing" else {}
    stage, message = _STAGES[wait.phase] if wait.phase else None, wait.message
    if current in (DrainStage.WAIT, DrainStage.HOLD) and drain.evictions and not drain.hold:
        # One pass may empty the node, and the history still shows that it was drained.
        at = wait.until if stage == DrainStage.EVICT else None
        return Progress(
            message="The drain is due.", stage=DrainStage.EVICT, about=about, status=status, at=at
        )
    return Progress(message=message, stage=stage, about=about, status=status, at=wait.until)


def once_closed(drain: Drain) -> Progress:
    """Returns the run's last stage, which says how the drain ended."""
    return Progress(
        message=drain.timeline[-1].message,
        stage=DrainStage.UNCORDON if drain.uncordoned else DrainStage.CLOSE,
        about={"event": drain.event_type},
        status=messages.status(drain),
    )
