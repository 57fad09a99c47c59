"""A drain's orchestrator shows it in the Durable dashboard, and keeps asking for its checks."""

from durabletask.task import OrchestrationContext

from drain.drain_stages import CHECK, EVICT, DrainStage
from shared.durable.calls import SAFE_TO_REPEAT, Steps
from shared.durable.messages import Payload, Progress, Ticket
from shared.durable.stages import Run, Stage

#: The sub-orchestrations.
STAGES: dict[str, Stage] = {
    DrainStage.WAIT: Stage(CHECK),
    DrainStage.HOLD: Stage(CHECK),
    DrainStage.EVICT: Stage(EVICT),
    DrainStage.EVENT: Stage(CHECK),
}


def drain_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    """Runs the stage that the last activity named, until one gives the result.

    The usual order is: wait, cordon and evict, wait for the event's end, uncordon. Azure may move
    or withdraw the event at any time, so the order is not fixed here.
    """
    run = Run(ctx, payload)
    first = DrainStage.EVICT if Ticket.load(payload).is_evicting else DrainStage.WAIT
    progress = run.resumed or Progress(stage=first)
    while not progress.result:
        if run.is_long:
            run.continue_as_new(progress)
            return None
        stage = progress.stage or DrainStage.EVENT
        if stage in STAGES:
            progress = yield from run.child(stage, progress)
        else:
            progress = yield from run.activity(stage, progress, SAFE_TO_REPEAT)
    return progress.result
