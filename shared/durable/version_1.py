"""The orchestrators of version "1", for runs that began under it. They must replay as they are."""

from datetime import timedelta

from durabletask.task import OrchestrationContext

from shared.durable import calls
from shared.durable.calls import Steps
from shared.durable.messages import Payload, Progress, Ticket
from shared.model.copying import replace

VERSION = "1"


def repair_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    for _ in range(calls.CHECKS):
        progress = yield from _check(ctx, "check_repair", Ticket.load(payload))
        if progress.result:
            return progress.result
        yield from calls.sleep(ctx, progress.at)
    ctx.continue_as_new(payload)
    return None


def drain_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    ticket = Ticket.load(payload)
    if ticket.head_start:
        yield from calls.sleep_or_wake(ctx, calls.clock(ctx) + timedelta(seconds=ticket.head_start))
    for _ in range(calls.CHECKS):
        progress = yield from _check(ctx, "check_drain", ticket)
        if progress.result:
            return progress.result
        yield from calls.sleep_or_wake(ctx, progress.at)
    ctx.continue_as_new(replace(ticket, head_start=0).dump())
    return None


def _check(ctx: OrchestrationContext, activity: str, ticket: Ticket) -> Steps[Progress]:
    progress = yield from calls.call(ctx, activity, ticket.dump(), calls.SAFE_TO_REPEAT)
    if progress.then:
        progress = yield from calls.call(ctx, progress.then, ticket.dump(), retry=None)
    return progress
