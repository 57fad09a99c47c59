"""Lets an orchestrator call an activity, and wait for a time or a wake event."""

from collections.abc import Generator
from datetime import UTC, datetime, timedelta
from typing import Any

from durabletask import task

from shared.durable.messages import WAKE, Payload, Progress
from shared.model.copying import replace

#: A stage continues as new after this many checks, which keeps its history small.
CHECKS = 40

SAFE_TO_REPEAT = task.RetryPolicy(
    first_retry_interval=timedelta(seconds=1),
    max_number_of_attempts=6,
    backoff_coefficient=2,
    max_retry_interval=timedelta(seconds=15),
)
_AFTER_FAILURE = timedelta(seconds=5)

type Steps[T] = Generator[task.Task[Any], Any, T]


def clock(ctx: task.OrchestrationContext) -> datetime:
    """Returns the orchestration's time, which is the same in every replay."""
    return ctx.current_utc_datetime.replace(tzinfo=UTC)


def call(
    ctx: task.OrchestrationContext, activity: str, payload: Payload, retry: task.RetryPolicy | None
) -> Steps[Progress]:
    """Calls an activity, and returns its answer.

    A failed activity gives an answer that says to check again soon. Failing the run instead would
    leave its node unattended until the next sweep.
    """
    try:
        answer = yield ctx.call_activity(activity, input=payload, retry_policy=retry)
    except task.TaskFailedError as error:
        problem = error.details.message[:300]
        status = {"state": "failing", "activity": activity, "error": problem}
        progress = Progress(message=problem, at=clock(ctx) + _AFTER_FAILURE, status=status)
    else:
        progress = Progress.load(answer)
        if progress.at and progress.sent:
            progress = replace(progress, at=clock(ctx) + (progress.at - progress.sent), sent=None)
    if progress.status:
        ctx.set_custom_status(progress.status)
    return progress


def timer(ctx: task.OrchestrationContext, until: datetime) -> task.TimerTask:
    """Returns a timer that fires at that time."""
    return ctx.create_timer(until.astimezone(UTC).replace(tzinfo=None))


def sleep_or_wake(ctx: task.OrchestrationContext, until: datetime | None) -> Steps[None]:
    """Waits until the time, if one is given, or until the wake event comes."""
    if until:
        due, woken = timer(ctx, until), ctx.wait_for_external_event(WAKE)
        yield task.when_any([due, woken])
        due.cancel()
        woken.cancel()
