"""Implements `nodemend repair` and `nodemend drain`.

The person may have no right to the cluster or its VMs, so the app makes the plan that they see.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta

from cli import incident_lookup
from cli.arguments import name_of, reason_of
from cli.deployment import Deployment
from cli.output import CommandResult, Json, Line
from cli.unusable import Unusable
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.ids import ClusterId, digest
from shared.model.incidents import Asked
from shared.model.requests import HELD_FOR, REQUESTS, Action, Preview, Request
from shared.model.steps import Step
from shared.model.text import listing
from shared.model.times import moment, span
from shared.table.transaction import retrying

LONGEST_DRAIN = timedelta(days=30)
#: Allows for the app's timer, a cold start and one read of the node.
_TO_ANSWER = timedelta(seconds=90)
_POLL_SECONDS = 0.5
_MOST_PODS = 20
_NOTHING = "Nothing was requested."


def new_request(
    deployment: Deployment,
    action: Action,
    node: str,
    reason: str,
    *,
    step: Step | None = None,
    length: timedelta | None = None,
    delete_emptydir_data: bool = False,
) -> Request:
    """Builds a request from the command's arguments, and checks them."""
    if length and length > LONGEST_DRAIN:
        raise Unusable(f"--for is at most {LONGEST_DRAIN.days}d. For longer, use `kubectl drain`.")
    asked = Asked(by=deployment.operator, reason=reason_of(reason), at=deployment.services.now())
    return Request(
        id=digest(f"{action}/{node}/{asked.by}/{asked.at}"),
        action=action,
        node=name_of("NODE", node),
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
    clusters = deployment.clusters(cluster)
    deployment.try_deployed_policy()
    try:
        for each in clusters:
            _store(deployment, each, request)
        answers = _wait(deployment, clusters, request, lambda stored: stored.shown is not None)
        where, shown = _the_one(request, answers)
        if shown.refusal:
            raise Unusable(
                f"{request.node} in {where.name} gets no {request.action}. {shown.refusal}"
            )
        if not agrees(list(_plan(request, where, shown))):
            return CommandResult(
                _as_json(request, where, shown, "declined"), [Line(_NOTHING)], exit_code=1
            )
        request = _confirm(deployment, where, request)
    finally:
        for each in clusters:
            with suppress(Unavailable):  # it expires by itself
                _change(deployment, each, request, _without_unconfirmed)
    taken = _wait(deployment, [where], request, lambda stored: stored.state != "confirmed")[where]
    if taken is None:
        raise Unavailable("The request is no longer stored. `nodemend status` shows what is open.")
    return _report(deployment, taken, where, shown)


def as_json(request: Request, cluster: ClusterId) -> Json:
    """Returns a request that has a plan as every command's JSON gives it."""
    assert request.shown
    return _as_json(request, cluster, request.shown, request.state)


def _waiting_for(request: Request) -> str:
    assert request.expires
    holds = " ".join(hold.message for hold in request.holds)
    why = request.message or holds or "The app has not taken it yet."
    return f"{why} It waits until {moment(request.expires)}, and is then dropped with an alert."


def _change[R: Request | None](
    deployment: Deployment,
    cluster: ClusterId,
    request: Request,
    change: Callable[[Request | None], R],
) -> R:
    def store() -> R:
        tx = deployment.services.begin(cluster)
        changed = change(tx.get(REQUESTS, request.id))
        tx.put(REQUESTS, request.id, changed)
        tx.commit()
        return changed

    return retrying(store)


def _store(deployment: Deployment, cluster: ClusterId, request: Request) -> None:
    try:
        _change(deployment, cluster, request, lambda stored: stored or request)
    except Unavailable as error:
        raise Unavailable(f"{_NOTHING} {error}") from None


def _without_unconfirmed(stored: Request | None) -> Request | None:
    return None if stored and stored.state in ("new", "shown") else stored


def _confirm(deployment: Deployment, cluster: ClusterId, request: Request) -> Request:
    def confirmed(stored: Request | None) -> Request:
        if stored is None:
            raise Unusable(f"That plan has expired. {_NOTHING} Run the command again.")
        # Any later state means that this write has landed already, and its answer was lost.
        return replace(stored, state="confirmed") if stored.state == "shown" else stored

    try:
        return _change(deployment, cluster, request, confirmed)
    except Unavailable as error:
        raise Unavailable(f"It may have been stored: see `nodemend status`. {error}") from None


def _wait(
    deployment: Deployment,
    clusters: Sequence[ClusterId],
    request: Request,
    is_answered: Callable[[Request], bool],
) -> dict[ClusterId, Request | None]:
    """Waits until every cluster's request is answered or the time is up, and returns the rows."""
    services = deployment.services
    end = services.now() + deployment.policy.app.alerts_every + _TO_ANSWER
    found: dict[ClusterId, Request | None] = dict.fromkeys(clusters, request)
    while True:
        for cluster in clusters:
            with suppress(Unavailable):  # the request goes on, whatever becomes of one read
                found[cluster] = services.begin(cluster).get(REQUESTS, request.id)
        clusters = [c for c in clusters if (stored := found[c]) and not is_answered(stored)]
        if not clusters or services.now() >= end:
            return found
        services.sleep(_POLL_SECONDS)


def _the_one(
    request: Request, answers: dict[ClusterId, Request | None]
) -> tuple[ClusterId, Preview]:
    """Returns the only cluster that has the node, with its plan. Any doubt raises an error."""
    shown = {
        cluster: answer.shown for cluster, answer in answers.items() if answer and answer.shown
    }
    if not shown:
        raise Unavailable(f"The app did not answer. {_NOTHING} Run `nodemend doctor`.")
    found = [cluster for cluster, seen in shown.items() if seen.found and not seen.error]
    if len(found) > 1:
        raise incident_lookup.ambiguous(f"node {request.node}", found)
    for cluster in answers:
        error = shown[cluster].error if cluster in shown else "The app did not answer for it."
        if error and found:
            other = f"{cluster.name} may have one too"
            raise Unusable(
                f"{found[0].name} has a node {request.node}, and {other}. Add --cluster. {error}"
            )
        if error:
            raise Unavailable(f"The node cannot be read in {cluster.name}. {_NOTHING} {error}")
    if not found:
        names = listing([cluster.name for cluster in answers])
        raise Unusable(f"There is no node {request.node} in {names}.")
    return found[0], shown[found[0]]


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
        _as_json(request, cluster, shown, request.state),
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
            Line(f"The {what} is waiting. {_waiting_for(request)}", colour="yellow"),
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


def _as_json(request: Request, cluster: ClusterId, shown: Preview, state: str) -> Json:
    holds = shown.holds if state in ("declined", "confirmed") else request.holds
    return {
        "action": request.action,
        "cluster": cluster.name,
        "pool": shown.pool,
        "node": request.node,
        "vm": shown.vm,
        "state": state,
        "incident": request.incident or None,
        "by": request.asked.by,
        "reason": request.asked.reason,
        "steps": shown.steps,
        "plan": shown.plan,
        "pods": [{"pod": pod, "action": action} for pod, action in shown.pods.items()],
        "holds": [{"reason": hold.reason, "message": hold.message} for hold in holds],
        "expires": request.expires if request.is_waiting else None,
        "message": _waiting_for(request) if request.is_waiting else request.message or None,
    }
