"""Runs an incident as a parent orchestration with one sub-orchestration for each stage.

Activities decide which stage comes next. The child sends its status up to the parent, where the
dashboard shows it, and the parent passes a wake event down.
"""

import json
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import msgspec
from durabletask import task

from shared.durable import calls
from shared.durable.calls import Steps
from shared.durable.messages import VERSION, WAKE, Payload, Progress, Ticket
from shared.model.copying import replace
from shared.model.ids import digest

STATUS = "status"
#: This activity records that somebody terminated a stage.
STOP = "stop_incident"
#: A parent continues as new after this many stages and events, which keeps its history small.
_MOST_EVENTS = 100
#: A child ends after sending this many statuses, so that its parent gets to continue as new.
_MOST_REPORTS = 40
_LONGEST_ID = 100


class OtherVersion(Exception):
    """Fails a run that another version started, since this code may not replay its history."""


class Run:
    """Drives the parent orchestration of an incident: it calls activities and waits for stages."""

    def __init__(self, ctx: task.OrchestrationContext, payload: Payload) -> None:
        self._ctx = ctx
        ticket = Ticket.load(payload)
        if ticket.version != VERSION:
            # Do not return instead. The SDK would match the completion with the history's first
            # action and drop it, and the run would never end.
            raise OtherVersion(
                "Another version of nodemend started this run. A new run takes over."
            )
        self._ticket = {"run": ticket.run, "key": ticket.key, "cluster": ticket.cluster}
        self._ticket |= {"event_type": ticket.event_type} if ticket.event_type else {}
        self._children: int = payload.get("children", 0)
        self._events = 0
        self._waits: dict[str, task.Task[Any]] = {}
        #: Holds where the run had got to, if it has continued as new.
        self._resumed = Progress.load(payload["next"]) if "next" in payload else None

    def follow(
        self, first: str, idle: str, stages: Container[str], no_retry: Container[str] = ()
    ) -> Steps[Payload | None]:
        """Runs the stage that the last activity named, until an activity gives the result.

        `idle` is the stage for when none is named. A name that is not in `stages` is an activity's.
        """
        progress = self._resumed or Progress(stage=first)
        while not progress.result:
            if self._events >= _MOST_EVENTS:
                carried = {"children": self._children, "next": replace(progress, status={}).dump()}
                self._ctx.continue_as_new(self._ticket | {"version": VERSION} | carried)
                return None
            if (stage := progress.stage or idle) in stages:
                progress = yield from self._child(stage, progress)
            else:
                retry = None if stage in no_retry else calls.SAFE_TO_REPEAT
                progress = yield from self._activity(stage, progress, retry)
        return progress.result

    def _activity(
        self, name: str, before: Progress, retry: task.RetryPolicy | None
    ) -> Steps[Progress]:
        """Calls an activity from the parent, and returns its answer."""
        self._events += 1
        return (yield from calls.call(self._ctx, name, before.about | self._ticket, retry))

    def _child(self, name: str, before: Progress) -> Steps[Progress]:
        """Runs a stage until an activity names another."""
        self._children += 1
        instance = _child_id(
            self._ticket["run"], f"{self._children:02}-{name}-{self._ctx.new_uuid()[:4]}"
        )
        first = {"first": Progress(then=before.then, at=before.at).dump()}
        payload = before.about | {"stage": name} | first | self._ticket
        child: task.Task[Any] = self._ctx.call_sub_orchestrator(
            name, input=payload, instance_id=instance, version=VERSION
        )
        while True:
            self._events += 1
            status, wake = self._wait(STATUS), self._wait(WAKE)
            done = yield task.when_any([status, wake, child])
            if done is child:
                return (yield from self._ended(child))
            if done is status:
                self._ctx.set_custom_status(self._waits.pop(STATUS).get_result())
            else:
                del self._waits[WAKE]
                self._ctx.send_event(instance, WAKE)

    def _wait(self, event: str) -> task.Task[Any]:
        """Returns the one pending wait for an event. A second wait would swallow the next event."""
        if event not in self._waits:
            self._waits[event] = self._ctx.wait_for_external_event(event)
        return self._waits[event]

    def _ended(self, child: task.Task[Any]) -> Steps[Progress]:
        """Returns the last answer of a stage that has ended, or records that it was terminated."""
        try:
            progress = Progress.load(child.get_result())
        except (task.TaskFailedError, msgspec.ValidationError):
            # A child outlasts every failed activity, so a person has terminated it.
            while (
                progress := (yield from self._activity(STOP, Progress(), calls.SAFE_TO_REPEAT))
            ).at:
                yield calls.timer(self._ctx, progress.at)
        if progress.status:
            self._ctx.set_custom_status(progress.status)
        return progress


@dataclass(frozen=True, slots=True)
class Stage:
    """A stage is a sub-orchestration that repeats one check until the check names another stage."""

    #: Names the activity that the stage repeats.
    check: str
    #: Names an activity that a check may ask for. It gets no retry: the next check sees its effect.
    acts: str | None = None

    def run(self, ctx: task.OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
        """Runs the stage, and returns the answer that ended it."""
        payload = dict(payload)
        progress = Progress.load(payload.pop("first"))
        reports, reported = payload.pop("reported", (0, ""))
        for _ in range(calls.CHECKS):
            yield from calls.sleep_or_wake(ctx, progress.at)
            if self.acts and progress.then == self.acts:
                progress = yield from calls.call(ctx, self.acts, payload, retry=None)
            else:
                progress = yield from calls.call(ctx, self.check, payload, calls.SAFE_TO_REPEAT)
            if progress.result:
                return progress.dump()
            if progress.status and (seen := digest(json.dumps(progress.status), 8)) != reported:
                ctx.send_event(payload["run"], STATUS, data=progress.status)
                reports, reported = reports + 1, seen
            stage = progress.stage or payload["stage"]
            if stage != payload["stage"] or reports >= _MOST_REPORTS:
                return replace(progress, stage=stage, status={}).dump()
        first = Progress(then=progress.then, at=progress.at).dump()
        ctx.continue_as_new(payload | {"first": first, "reported": (reports, reported)})
        return None


def _child_id(run: str, stage: str) -> str:
    """Returns a stage's instance id.

    The id starts with the parent's, so that a search in the dashboard lists them together.
    """
    suffix = f":{stage}"
    if len(run + suffix) > _LONGEST_ID:
        suffix = f"~{digest(run, 8)}{suffix}"
    return run[: _LONGEST_ID - len(suffix)] + suffix
