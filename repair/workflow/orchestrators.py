"""A repair as the Durable dashboard shows it."""

from durabletask.task import OrchestrationContext

from repair.workflow.repair_stages import CHECK, SEND, RepairStage, stage_of
from shared.durable.calls import SAFE_TO_REPEAT, Steps
from shared.durable.messages import Payload, Progress
from shared.durable.stages import Run, Stage
from shared.model.steps import STEPS

#: The sub-orchestrations: restart_node, reimage_node and so on, and those that only wait.
STAGES: dict[str, Stage] = {
    **{stage_of(step): Stage(CHECK, acts=SEND) for step in STEPS},
    RepairStage.HOLD: Stage(CHECK),
    RepairStage.APPROVAL: Stage(CHECK),
    RepairStage.WATCH: Stage(CHECK),
}


def repair_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    """Evidence, restart, reimage, redeploy, a person.

    The order is the policy's, so each stage ends by naming the next: see ladder.py.
    """
    run = Run(ctx, payload)
    now = run.resumed or (yield from run.activity(CHECK, Progress(), SAFE_TO_REPEAT))
    while not now.result:
        if run.is_long:
            run.continue_as_new(now)
            return None
        match now.stage:
            case RepairStage.EVIDENCE:  # not retried: it must never delay the repair
                now = yield from run.activity(RepairStage.EVIDENCE, now, retry=None)
            case RepairStage.HOLD | RepairStage.APPROVAL as held:
                now = yield from run.child(held, now)
            case RepairStage.PERSON | RepairStage.CLOSE as ending:
                now = yield from run.activity(ending, now, SAFE_TO_REPEAT)
            case None:  # no step is due: the node is well for now, or a check has failed
                now = yield from run.child(RepairStage.WATCH, now)
            case step:  # its attempts, its operation, and the wait for the node to recover
                now = yield from run.child(step, now)
    return now.result
