"""What an activity tells the orchestration: where the drain stands, and what comes next. Pure."""

from enum import StrEnum

from drain import rules
from drain.moves import Close, Evict, Move, Wait
from shared.durable import messages
from shared.durable.messages import Progress
from shared.model.copying import replace
from shared.model.incidents import Drain
from shared.model.phases import DrainPhase
from shared.model.scheduled_events import VmEvent

CHECK = "check_drain"
EVICT = "evict_pods"


class DrainStage(StrEnum):
    """What a drain's history shows. The values are function names."""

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


def after(drain: Drain, event: VmEvent, move: Move) -> Progress:
    """For a move that this activity leaves to a later one, or to time."""
    about = {"event": event.type} | ({"hold": drain.hold} if drain.hold else {})
    status = messages.status(drain) | {
        "step": event.type,
        "deadline": messages.stamp(drain.until or rules.deadline(event)),
        "podsLeft": len(drain.evictions.left) if drain.evictions else None,
    }
    progress = Progress(about=about, status=status)
    match move:
        case Evict():
            return replace(progress, message="The drain is due.", stage=DrainStage.EVICT)
        case Close(closed, uncordon=uncordon):
            stage = DrainStage.UNCORDON if uncordon else DrainStage.CLOSE
            return replace(progress, message=closed.timeline[-1].message, stage=stage)
        case Wait(message, at, phase, state):
            status |= {"state": state} if state else {}
            status |= {"error": message} if state == "failing" else {}
            return replace(
                progress, message=message, stage=_STAGES[phase] if phase else None, at=at
            )
