"""Holds the repair's orchestrator and its stages, which are what the Durable dashboard shows."""

from durabletask.task import OrchestrationContext, RetryPolicy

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
#: The stages that are one activity, each with its retries. Evidence must never delay the repair.
_ACTIVITIES: dict[str, RetryPolicy | None] = {
    RepairStage.EVIDENCE: None,
    RepairStage.PERSON: SAFE_TO_REPEAT,
    RepairStage.CLOSE: SAFE_TO_REPEAT,
}


def repair_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    """Runs the stage that the last activity named, until an activity gives the repair's result.

    The usual order is evidence, restart, reimage, redeploy, a person. It comes from the policy,
    which a replay must not depend on, so the activities choose it: see ladder.py.
    """
    run = Run(ctx, payload)
    progress = run.resumed or (yield from run.activity(CHECK, Progress(), SAFE_TO_REPEAT))
    while not progress.result:
        if run.is_long:
            run.continue_as_new(progress)
            return None
        # No stage is named if the node is healthy for now, or if a check has failed.
        stage = progress.stage or RepairStage.WATCH
        if stage in _ACTIVITIES:
            progress = yield from run.activity(stage, progress, _ACTIVITIES[stage])
        else:
            progress = yield from run.child(stage, progress)
    return progress.result
