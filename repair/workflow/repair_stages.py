"""Builds an activity's answer to the run: where the repair stands, and what comes next.

It is pure.
"""

from datetime import datetime
from enum import StrEnum
from typing import get_args

from repair.repair_moves import (
    CheckAgain,
    End,
    RepairMove,
    SaveEvidence,
    Try,
    steps_for,
)
from repair.workflow import ladder
from repair.workflow.ladder import RepairObservation
from shared.durable import messages
from shared.durable.messages import Payload, Progress
from shared.model.copying import replace
from shared.model.incidents import Repair
from shared.model.reasons import Hold, Outcome
from shared.model.steps import Step, VmAction
from shared.model.verdicts import Verdict
from shared.policy.schema import Rules

_PERSON = "a person"


class RepairStage(StrEnum):
    """Names the stages of a repair other than its steps. The values are function names."""

    CHECK = "check_repair"
    EVIDENCE = "save_evidence"
    HOLD = "repair_on_hold"
    APPROVAL = "wait_for_approval"
    PERSON = "hand_to_person"
    CLOSE = "close_repair"


def stage_of(action: VmAction) -> str:
    """Returns the name of the activity that makes a call to Azure, such as restart_node."""
    return f"{action.replace('-', '_')}_node"


STEP_STAGES = tuple(map(stage_of, get_args(VmAction)))


def after(
    repair: Repair, move: RepairMove, seen: RepairObservation, rules: Rules, current: str
) -> Progress:
    """Returns the answer for a move that a later activity makes, or that is a wait.

    It carries the custom status that the dashboard shows.
    """
    progress = _next(repair, move, seen, rules)
    if progress.at:
        progress = _with_deadline(progress, repair, seen, rules, current)
    step = repair.last.step if repair.last else None
    status = {
        **messages.status(repair),
        **_ladder(repair, seen, rules, progress.about.get("step") or step),
        "step": step,
        "attempt": sum(
            attempt.step == step and attempt.half != "start" for attempt in repair.tried
        ),
        # A hold stops the clock, and the status need not change with every check.
        "deadline": messages.stamp(ladder.deadline(repair, rules, repair.held_since or seen.now)),
        "message": progress.message,
    }
    return replace(progress, status=status)


def finished(repair: Repair, seen: RepairObservation, rules: Rules) -> Progress:
    """Returns the answer that ends the run of a closed repair."""
    progress = messages.finished(repair)
    step = repair.last.step if repair.last else None
    place = _PERSON if repair.outcome == Outcome.HANDED_OVER else step
    return replace(progress, status=progress.status | _ladder(repair, seen, rules, place))


def _next(repair: Repair, move: RepairMove, seen: RepairObservation, rules: Rules) -> Progress:
    """Returns the stage that a move belongs to, and the time of the next check if it waits."""
    match move:
        case SaveEvidence(step):
            return Progress(
                message=_due(repair, step), stage=RepairStage.EVIDENCE, about={"step": step}
            )
        case Try(step):
            message = f"The {move.half} is due." if move.half else _due(repair, step)
            return Progress(message=message, stage=stage_of(move.action), about={"step": step})
        case End(outcome, message):
            stage = RepairStage.PERSON if outcome == Outcome.HANDED_OVER else RepairStage.CLOSE
            return Progress(message=message, stage=stage, about={"outcome": outcome})
        case Verdict(reason=hold, message=message):
            asking = repair.approval if hold == Hold.AWAITING_APPROVAL else None
            return Progress(
                message=message,
                stage=RepairStage.APPROVAL if asking else RepairStage.HOLD,
                about={"step": asking.step} if asking else {"hold": hold},
                at=_next_check(CheckAgain(message), seen, rules),
            )
        case CheckAgain():
            running = repair.last.step if repair.last and repair.last.in_progress else None
            own = move.before or running
            return Progress(
                message=move.message,
                stage=RepairStage.CHECK,
                about={"step": own} if own else {},
                at=_next_check(move, seen, rules),
            )


def _with_deadline(
    wait: Progress, repair: Repair, seen: RepairObservation, rules: Rules, current: str
) -> Progress:
    """Says when the run checks by itself, which is never sooner than ARM allows.

    A hold's activity is called as the hold begins, so that the run's history names it.
    """
    allowed = max(filter(None, (seen.poll_at, seen.vm_status.retry_at)), default=None)
    if wait.stage not in (RepairStage.CHECK, current):
        return replace(wait, deadline=max(seen.now, allowed or seen.now))
    due = ladder.next_deadline(repair, rules, seen.now)
    return replace(wait, deadline=due and max(due, allowed or due))


def _due(repair: Repair, step: Step) -> str:
    """Returns the sentence that says which step is due."""
    if repair.last and repair.last.step != step:
        return f"The {repair.last.step} did not cure it. The {step} is due."
    return f"The {step} is due."


def _next_check(wait: CheckAgain, seen: RepairObservation, rules: Rules) -> datetime:
    """Returns the time of the next check, which is never sooner than ARM allows."""
    usual = seen.now + (wait.every or rules.repair.check_every)
    return max(filter(None, (usual, wait.until, seen.poll_at, seen.vm_status.retry_at)))


def _ladder(repair: Repair, seen: RepairObservation, rules: Rules, place: str | None) -> Payload:
    """Returns the steps that this repair can take, and its place among them."""
    steps = steps_for(rules, repair.fault, seen.node, seen.vm_status.vm)
    return {"ladder": [*steps, _PERSON], "place": place or next(iter(steps), _PERSON)}
