"""Registers sub-orchestrations, whose names come from a table and not from a `def`."""

from collections.abc import Mapping

import azure.durable_functions as df
from durabletask.task import OrchestrationContext

from shared.durable.calls import Steps
from shared.durable.messages import Payload
from shared.durable.stages import Stage


def add_stages(blueprint: df.Blueprint, stages: Mapping[str, Stage]) -> None:
    """Registers each stage as an orchestrator function under the stage's name."""
    for name, stage in stages.items():
        _add(blueprint, str(name), stage)


def _add(blueprint: df.Blueprint, name: str, stage: Stage) -> None:
    def orchestrator(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
        return (yield from stage.run(ctx, payload))

    orchestrator.__name__ = orchestrator.__qualname__ = name
    blueprint.orchestration_trigger("ctx")(orchestrator)
