"""Holds the repair's orchestrator and its stages, which are what the Durable dashboard shows."""

from durabletask.task import OrchestrationContext

from repair.workflow.repair_stages import CHECK, SEND, RepairStage, stage_of
from shared.durable.calls import Steps
from shared.durable.messages import Payload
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
    """Runs the stage that the last activity named, until an activity gives the repair's result.

    The usual order is evidence, restart, reimage, redeploy, a person. It comes from the policy,
    which a replay must not depend on, so the activities choose it: see ladder.py.
    """
    # No stage is named if the node is healthy for now, or if a check has failed. Evidence gets no
    # retry, since it must never delay the repair.
    return Run(ctx, payload).follow(CHECK, RepairStage.WATCH, STAGES, [RepairStage.EVIDENCE])
