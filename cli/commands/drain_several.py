"""Implements `nodemend drain` for several nodes or a selector, which makes a batch."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from cli import incident_lookup, request_rows
from cli.arguments import name_of
from cli.commands import repair_and_drain
from cli.deployment import Deployment
from cli.output import CommandResult, Json, Line
from cli.request_rows import NOTHING
from cli.unusable import Unusable
from shared.model import requests
from shared.model.copying import replace
from shared.model.grouping import grouped
from shared.model.ids import ClusterId
from shared.model.requests import MOST_NODES, TURN_LATE_BY, Preview, Request
from shared.model.text import counted, listing
from shared.model.times import span
from shared.workloads.selector_syntax import parse_selector


def only_selector(given: Sequence[str]) -> str | None:
    """Returns the selector, and refuses a second, which would otherwise replace the first."""
    if len(given) > 1:
        raise Unusable("Give --selector once. Join its terms with commas, or use `key in (a,b)`.")
    return next(iter(given), None)


def checked(nodes: Sequence[str], selector: str | None) -> tuple[str, ...]:
    """Returns the nodes' names, and refuses whatever is wrong without asking the app."""
    if bool(nodes) == (selector is not None):
        raise Unusable("Give one or more nodes, or else --selector.")
    if selector is not None:
        try:
            parse_selector(selector)
        except ValueError as error:
            raise Unusable(f"--selector is refused: {error}.") from None
    names = tuple(name_of("NODE", node) for node in nodes)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise Unusable(f"Named more than once: {listing(twice)}. {NOTHING}")
    if len(names) > MOST_NODES:
        raise Unusable(f"That is {len(names)} nodes, and one command drains at most {MOST_NODES}.")
    return names


def as_batch(request: Request, nodes: tuple[str, ...], selector: str | None) -> Request:
    """Returns a request that has no node as one for these nodes, with a short id."""
    return replace(request, id=f"batch-{request.id[:8]}", nodes=nodes, selector=selector or "")


def ask(
    deployment: Deployment,
    batch: Request,
    cluster: str | None,
    agrees: Callable[[list[Line]], bool],
) -> CommandResult:
    """Shows the app's one plan for all of the nodes to `agrees`, and confirms it if they agree."""
    what = f"node with {batch.selector}" if batch.selector else f"node among {listing(batch.nodes)}"
    with request_rows.planned(deployment, batch, cluster, what) as (where, shown):
        if shown.refusal:
            raise Unusable(f"Nothing was started in {where.name}. {shown.refusal}")
        if not agrees(list(_plan(where, shown))):
            members = requests.members_of(batch, list(shown.members))
            data = _as_json(batch, where, shown, members, "declined")
            return CommandResult(data, [Line(NOTHING)], exit_code=1)
        confirmed = request_rows.confirm(deployment, where, batch)
    members = request_rows.taken(deployment, where, batch, confirmed)
    return CommandResult(
        _as_json(batch, where, shown, members),
        list(_result(deployment, where, members)),
        exit_code=int(any(each.state == "dropped" for each in members)),
    )


def waiting_lines(
    deployment: Deployment, cluster: ClusterId, found: Sequence[Request]
) -> Iterator[Line]:
    """Yields one entry for each batch among these waiting requests, for `status`."""
    for batch, own in grouped((r for r in found if r.batch), lambda each: each.batch).items():
        asked = own[0].asked
        heading = f"{batch} in {cluster.name}: {counted(len(own), 'node')}"
        yield Line(f"{heading}, for {asked.by} ({asked.reason})", 2, "yellow")
        yield from _lines_of_pools(own, 4)
        yield Line(
            f"To stop it: {incident_lookup.command(deployment, cluster, 'cancel', batch)}", 4
        )


def _lines_of_pools(waiting: Sequence[Request], indent: int) -> Iterator[Line]:
    for pool, own in grouped(waiting, lambda each: each.shown.pool if each.shown else "").items():
        names = listing([each.node for each in own], MOST_NODES)
        yield Line(f"Waiting in pool {pool}, in this order: {names}.", indent)
        yield Line(f"For {own[0].node}: {repair_and_drain.waiting_for(own[0])}", indent + 2)


def _plan(cluster: ClusterId, shown: Preview) -> Iterator[Line]:
    """Yields the nodes first, so that what holds for all of them ends up beside the prompt."""
    members = shown.members
    for_all = set.intersection(*(set(each.plan) for each in members.values()))
    for name, each in members.items():
        wait = each.turn - shown.at if each.turn else None
        when = f"in about {span(wait)}" if wait else "now"
        yield Line(f"{name}, pool {each.pool}, VM {each.vm}: {when}", bold=True)
        yield from (Line(sentence, 2) for sentence in each.plan if sentence not in for_all)
        for action, pods in grouped(each.pods, each.pods.__getitem__).items():
            yield Line(f"{listing(pods)}: {action}", 2)
        if each.more_pods:
            yield Line(f"And {counted(each.more_pods, 'more pod')}.", 2)
        yield from (Line(f"Held ({h.reason}): {h.message}", 2, "yellow") for h in each.holds)
    yield Line()
    yield Line(f"{counted(len(members), 'node')} in {cluster.name}", bold=True)
    yield from (Line(sentence, 2) for sentence in (*sorted(for_all), *shown.plan))
    if any(each.holds or (each.turn and each.turn > shown.at) for each in members.values()):
        late = f"One that is {span(TURN_LATE_BY)} late is dropped, with an alert."
        yield Line(f"A node takes new pods until its turn. {late}", 2)


def _result(
    deployment: Deployment, cluster: ClusterId, members: Sequence[Request]
) -> Iterator[Line]:
    batch = members[0].batch
    yield Line(f"Requested {batch}, as {members[0].asked.by}.", bold=True)
    for each in members:
        if each.state == "started":
            done = "Added the request to" if each.joined else "Started"
            yield Line(f"{done} {each.incident}.", 2)
        elif each.state == "dropped":
            yield Line(f"The drain of {each.node} was dropped. {each.message}", 2, "yellow")
    yield from _lines_of_pools([each for each in members if each.is_waiting], 2)
    yield Line(f"To follow it: {incident_lookup.command(deployment, cluster, 'status')}")
    yield Line(f"To stop it: {incident_lookup.command(deployment, cluster, 'cancel', batch)}")


def _as_json(
    batch: Request,
    cluster: ClusterId,
    shown: Preview,
    members: Sequence[Request],
    state: str | None = None,
) -> Json:
    return {
        "action": batch.action,
        "batch": batch.id,
        "cluster": cluster.name,
        "selector": batch.selector or None,
        "by": batch.asked.by,
        "reason": batch.asked.reason,
        "plan": shown.plan,
        "nodes": [
            repair_and_drain.with_plan(each, cluster, own, state or each.state)
            | {"turn": own.turn, "more_pods": own.more_pods}
            for each, own in zip(members, shown.members.values(), strict=True)
        ],
    }
