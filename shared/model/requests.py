"""Defines a person's request for a repair or a drain, and the states that it goes through.

The app shows what it would do, the person confirms that, and the app does it only if the machine is
still as shown. Later releases must read these rows: add fields only with defaults.

A drain of several nodes is a batch. It is one request until it is confirmed, and then one for each
node. Each of those is held until its turn, so a node's drain and its time begin only then.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from shared.model.copying import replace
from shared.model.incidents import Asked
from shared.model.kinds import Kind
from shared.model.steps import Step
from shared.model.times import Time, moment
from shared.model.verdicts import Verdict

#: A request must start this soon after its plan was shown, while its author is still watching.
VALID_FOR = timedelta(minutes=10)
#: A confirmed request that a guard holds may wait this long instead.
HELD_FOR = timedelta(hours=1)
#: A node of a batch may wait this much longer than the plan said.
TURN_LATE_BY = timedelta(hours=24)
#: A node may stay cordoned for this long, and may wait as long for its turn.
LONGEST_DRAIN = timedelta(days=30)
#: A batch has at most so many nodes, which lets one transaction confirm or withdraw them all.
MOST_NODES = 50

Action = Literal["repair", "drain"]
#: The command writes `new` and `confirmed`, and the app the others.
State = Literal["new", "shown", "confirmed", "held", "started", "dropped"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Preview:
    """A preview is what the app would do for a request, judged from one fresh read of the node."""

    at: Time
    #: Is False if the cluster has no such node.
    found: bool = True
    #: Says why the node or its VM could not be read. Nothing else is then known.
    error: str | None = None
    #: Says why the request is refused. Unlike a hold, a refusal does not pass.
    refusal: str | None = None
    pool: str = ""
    vm: str = ""
    vm_id: str = ""
    boot_id: str = ""
    ready: bool = False
    #: Names the open incident that the request would change, instead of opening one.
    joins: str = ""
    steps: tuple[Step, ...] = ()
    #: Says what would happen, in sentences for the person who confirms it.
    plan: tuple[str, ...] = ()
    #: Says what a drain would do with each pod.
    pods: dict[str, str] = field(default_factory=dict)
    holds: tuple[Verdict, ...] = ()
    #: For a batch, holds the preview of each node, in the order in which they are drained.
    members: dict[str, "Preview"] = field(default_factory=dict)
    #: For a node of a batch: how many pods `pods` leaves out, when its turn should come, and
    #: whether the plan said that its pool is left with no schedulable node.
    more_pods: int = 0
    turn: Time | None = None
    closes_pool: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A request is one `nodemend repair` or `nodemend drain`, as it is stored."""

    id: str
    action: Action
    #: Is empty for a batch, which has either `nodes` or a label `selector`.
    node: str
    nodes: tuple[str, ...] = ()
    selector: str = ""
    #: For a node of a batch, holds the batch's id.
    batch: str = ""
    asked: Asked
    step: Step | None = None
    #: Says how long a drained node stays cordoned.
    length: timedelta | None = None
    delete_emptydir_data: bool = False
    state: State = "new"
    shown: Preview | None = None
    #: Goes by the app's clock. A finished request is kept until then, for the command to read.
    expires: Time | None = None
    check_at: Time | None = None
    holds: tuple[Verdict, ...] = ()
    incident: str = ""
    #: Says whether that incident was open already.
    joined: bool = False
    #: Says why the request was dropped, or why its node could not be read.
    message: str = ""

    @property
    def is_waiting(self) -> bool:
        """Says whether the person has confirmed the request and it has not started yet."""
        return self.state in ("confirmed", "held")

    @property
    def line(self) -> str | None:
        """Returns the pool in which a node of a batch waits its turn, or None if it does not."""
        shown = self.shown
        return shown.pool if shown and shown.turn and self.is_waiting else None

    def has_expired(self, now: datetime) -> bool:
        """Says whether the request is too old to start, or, if it is finished, to keep."""
        return self.expires is not None and now >= self.expires

    def is_due(self, now: datetime) -> bool:
        """Says whether the app should read the node for this request now."""
        rested = self.check_at is None or now >= self.check_at
        return self.state == "new" or (self.is_waiting and rested and not self.has_expired(now))


REQUESTS = Kind("request", Request)  # by id


def members_of(batch: Request, names: Sequence[str]) -> list[Request]:
    """Returns the request for each node of a batch. Their ids sort in the order of the names."""
    alike = replace(batch, nodes=(), selector="", batch=batch.id, shown=None)
    return [replace(alike, id=f"{batch.id}-{n:02}", node=name) for n, name in enumerate(names)]


def in_order(found: Iterable[Request]) -> list[Request]:
    """Sorts requests in the order in which they are taken, which is the oldest first."""
    return sorted(found, key=lambda request: (request.asked.at, request.id))


def is_behind_another(request: Request, others: Iterable[Request]) -> bool:
    """Says whether a node of a batch must wait for an earlier one of its pool, in any batch."""
    line = [each for each in others if each.line == request.line]
    return request.line is not None and in_order([request, *line])[0].id != request.id


def advanced(request: Request, seen: Preview, check_every: timedelta) -> Request:
    """Returns a due request in its next state, given a fresh preview.

    If that state is `started`, the caller must store the incident in the same transaction.
    """
    if request.state == "new":
        return replace(request, state="shown", shown=seen, expires=seen.at + VALID_FOR)
    assert request.shown
    if request.has_expired(seen.at):
        return expired(request, seen.at)
    if seen.error:
        return replace(request, check_at=seen.at + check_every, message=seen.error)
    if why := _changed(request.action, request.shown, seen):
        return dropped(request, why, seen.at)
    if seen.holds and not seen.joins:
        turn = request.shown.turn
        return replace(
            request,
            state="held",
            holds=seen.holds,
            message="",
            check_at=seen.at + check_every,
            expires=turn + TURN_LATE_BY if turn else request.shown.at + HELD_FOR,
        )
    return replace(
        request, state="started", holds=seen.holds, message="", expires=seen.at + VALID_FOR
    )


def expired(request: Request, now: datetime) -> Request:
    """Returns the request as dropped for its age, with what it was waiting for."""
    assert request.expires
    why = request.message or " ".join(hold.message for hold in request.holds)
    why = why or "The app did not get to it in time."
    return dropped(request, f"It expired at {moment(request.expires)}. {why}", now)


def dropped(request: Request, why: str, now: datetime) -> Request:
    """Returns the request as dropped, and keeps it long enough for the command to read why."""
    return replace(request, state="dropped", message=why, expires=now + VALID_FOR)


def _changed(action: Action, shown: Preview, seen: Preview) -> str | None:
    """Says what has changed since the plan was shown, or returns None if the plan holds."""
    if not seen.found:
        return "The node is gone."
    if seen.refusal:
        return seen.refusal
    if seen.vm_id != shown.vm_id:
        return "Another VM has taken the node's name."
    if action == "repair" and seen.joins and not shown.joins:
        return None  # what was asked for has begun by itself
    if seen.joins != shown.joins:
        return f"{seen.joins} has begun meanwhile." if seen.joins else f"{shown.joins} has ended."
    if action == "drain" or seen.joins:
        return None
    if seen.boot_id != shown.boot_id:
        return "The node has booted again meanwhile."
    if seen.ready and not shown.ready:
        return "The node has recovered meanwhile."
    return "The policy has changed its steps." if seen.steps != shown.steps else None
