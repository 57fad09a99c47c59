"""Implements `nodemend repair` and `nodemend drain`.

The person may have no right to the cluster or its VMs, so the app makes the plan that they see.
"""

from collections.abc import Callable, Iterator
from datetime import timedelta

from cli import incident_lookup, request_rows
from cli.arguments import name_of, reason_of
from cli.deployment import Deployment
from cli.output import CommandResult, Json, Line
from cli.request_rows import NOTHING
from cli.unusable import Unusable
from shared.model.ids import ClusterId, digest
from shared.model.incidents import Asked
from shared.model.requests import HELD_FOR, LONGEST_DRAIN, Action, Preview, Request
from shared.model.steps import Step
from shared.model.times import moment, span

_MOST_PODS = 20


def new_request(
    deployment: Deployment,
    action: Action,
    node: str | None,
    reason: str,
    *,
    step: Step | None = None,
    length: timedelta | None = None,
    delete_emptydir_data: bool = False,
) -> Request:
    """Builds a request from the command's arguments, and checks them. A batch has no node."""
    if length and length > LONGEST_DRAIN:
        raise Unusable(f"--for is at most {LONGEST_DRAIN.days}d. For longer, use `kubectl drain`.")
    asked = Asked(by=deployment.operator, reason=reason_of(reason), at=deployment.services.now())
    return Request(
        id=digest(f"{action}/{node}/{asked.by}/{asked.at}"),
        action=action,
        node="" if node is None else name_of("NODE", node),
        asked=asked,
        step=step,
        length=length,
        delete_emptydir_data=delete_emptydir_data,
    )


def ask(
    deployment: Deployment,
    request: Request,
    cluster: str | None,
    agrees: Callable[[list[Line]], bool],
) -> CommandResult:
    """Stores the request, shows the app's plan to `agrees`, and confirms it if they agree."""
    with request_rows.planned(deployment, request, cluster, f"node {request.node}") as found:
        where, shown = found
        if shown.refusal:
            raise Unusable(
                f"{request.node} in {where.name} gets no {request.action}. {shown.refusal}"
            )
        if not agrees(list(_plan(request, where, shown))):
            return CommandResult(
                with_plan(request, where, shown, "declined"), [Line(NOTHING)], exit_code=1
            )
        confirmed = request_rows.confirm(deployment, where, request)
    (taken,) = request_rows.taken(deployment, where, request, confirmed)
    return _report(deployment, taken, where, shown)


def as_json(request: Request, cluster: ClusterId) -> Json:
    """Returns a request that has a plan as every command's JSON gives it."""
    assert request.shown
    return with_plan(request, cluster, request.shown, request.state)


def waiting_for(request: Request) -> str:
    """Says what holds a request, and until when it waits."""
    assert request.expires
    holds = " ".join(hold.message for hold in request.holds)
    why = request.message or holds or "The app has not taken it yet."
    return f"{why} It waits until {moment(request.expires)}, and is then dropped with an alert."


def _plan(request: Request, cluster: ClusterId, shown: Preview) -> Iterator[Line]:
    yield Line(f"{request.node} in {cluster.name}, pool {shown.pool}, VM {shown.vm}", bold=True)
    yield from (Line(sentence, 2) for sentence in shown.plan)
    if shown.pods:
        yield Line("With each pod, it will:", 2)
    for pod, action in list(shown.pods.items())[:_MOST_PODS]:
        yield Line(f"{pod}: {action}", 4)
    if len(shown.pods) > _MOST_PODS:
        yield Line(f"And {len(shown.pods) - _MOST_PODS} more.", 4)
    for hold in shown.holds:
        yield Line(f"Held ({hold.reason}): {hold.message}", 2, "yellow")
    if shown.holds and not shown.joins:
        yield Line(f"It starts when nothing holds it, if that is within {span(HELD_FOR)}.", 2)


def _report(
    deployment: Deployment, request: Request, cluster: ClusterId, shown: Preview
) -> CommandResult:
    data, what = (
        with_plan(request, cluster, shown, request.state),
        f"{request.action} of {request.node}",
    )

    def command(*words: str) -> str:
        return incident_lookup.command(deployment, cluster, *words)

    if request.state == "dropped":
        return CommandResult(
            data, [Line(f"The {what} was dropped. {request.message}")], exit_code=1
        )
    if request.is_waiting:
        lines = [
            Line(f"The {what} is waiting. {waiting_for(request)}", colour="yellow"),
            Line(f"To withdraw it: {command('cancel', request.node)}"),
        ]
        return CommandResult(data, lines)
    done = "Added the request to" if request.joined else "Started"
    lines = [
        Line(f"{done} {request.incident}, as {request.asked.by}."),
        Line(f"To follow it: {command('history', request.node)}"),
        Line(f"To stop it: {command('cancel', request.incident)}"),
    ]
    return CommandResult(data, lines)


def with_plan(request: Request, cluster: ClusterId, shown: Preview, state: str) -> Json:
    """Returns a request as JSON, with this plan and in this state."""
    holds = shown.holds if state in ("declined", "confirmed") else request.holds
    return {
        "action": request.action,
        "cluster": cluster.name,
        "pool": shown.pool,
        "node": request.node,
        "vm": shown.vm,
        "state": state,
        "incident": request.incident or None,
        "batch": request.batch or None,
        "by": request.asked.by,
        "reason": request.asked.reason,
        "steps": shown.steps,
        "plan": shown.plan,
        "pods": [{"pod": pod, "action": action} for pod, action in shown.pods.items()],
        "holds": [{"reason": hold.reason, "message": hold.message} for hold in holds],
        "expires": request.expires if request.is_waiting else None,
        "message": waiting_for(request) if request.is_waiting else request.message or None,
    }
