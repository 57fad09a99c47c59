"""A drain's orchestrator shows it in the Durable dashboard, and keeps asking for its checks."""

from durabletask.task import OrchestrationContext

from drain.drain_stages import CHECK, EVICT, DrainStage
from shared.durable.calls import Steps
from shared.durable.messages import Payload, Ticket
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
    first = DrainStage.EVICT if Ticket.load(payload).is_evicting else DrainStage.WAIT
    return Run(ctx, payload).follow(first, DrainStage.EVENT, STAGES)
