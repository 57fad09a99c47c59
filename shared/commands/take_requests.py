"""Takes the requests that the command line leaves in the table.

A request is marked as started in the transaction that stores its incident, so neither a crash nor a
second worker can make it happen twice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shared import telemetry
from shared.alerts.error_alerts import isolated
from shared.durable import runs
from shared.durable.runs import Engine
from shared.model import requests
from shared.model.alert_rows import cluster_alert
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.ids import ClusterId
from shared.model.incidents import Incident
from shared.model.reasons import Finding
from shared.model.requests import REQUESTS, Action, Preview, Request
from shared.model.times import span
from shared.services import Services
from shared.storage import journal
from shared.table.transaction import Transaction, retrying


@dataclass(frozen=True, slots=True)
class Proposal:
    """A proposal is what a request would do now: the plan to show, and the incident to store."""

    preview: Preview
    #: Holds the open incident that the request would join, if there is one.
    before: Incident | None = None
    #: Holds the incident as it would be stored, or None if it cannot start.
    after: Incident | None = None
    #: Puts what else goes with the incident into the transaction.
    claim: Callable[[], None] = lambda: None


#: Works out what a request would do. It only reads, but may stage the ledger in the transaction.
type Propose = Callable[[Services, Transaction, ClusterId, Request], Proposal]


#: The packages `repair` and `drain` each register theirs.
PROPOSERS: dict[Action, Propose] = {}


def take(services: Services, client: Engine, cluster: ClusterId) -> None:
    """Expires the cluster's old requests, and moves each due one a state on, the oldest first."""
    tx = services.begin(cluster)
    # The pools in which a node of a batch is still waiting. Those behind it need no check.
    lines = set[str]()
    for request in requests.in_order(tx.all(REQUESTS).values()):
        after: Request | None = request
        with isolated(services, cluster, "request", request.node):
            if request.has_expired(now := services.now()):
                after = requests.expired(request, now) if request.is_waiting else None
                _store(services, tx, cluster, request.id, after)
            elif request.is_due(now) and not (request.state == "held" and request.line in lines):
                after = retrying(partial(_take, services, client, cluster, request.id), times=3)
        if after and after.line is not None:
            lines.add(after.line)


def _take(services: Services, client: Engine, cluster: ClusterId, key: str) -> Request | None:
    """Moves one request a state on, and returns it as it is then."""
    tx = services.begin(cluster)
    request = tx.get(REQUESTS, key)
    if request is None or not request.is_due(services.now()):
        return request
    try:
        runs.require_engine(client)
        proposal = PROPOSERS[request.action](services, tx, cluster, request)
    except Unavailable as error:
        proposal = Proposal(Preview(at=services.now(), error=str(error)))
    seen = replace(proposal.preview, at=services.now())
    pace = services.policy.rules(cluster, seen.pool).repair.check_every
    after = requests.advanced(request, seen, pace)
    if after.state != "started":
        _store(services, tx, cluster, key, after)
        return after
    assert proposal.after
    tx.put(REQUESTS, key, replace(after, incident=proposal.after.id, joined=bool(seen.joins)))
    proposal.claim()
    journal.record(services, tx, proposal.before, proposal.after)
    (runs.wake if proposal.before else runs.start)(client, proposal.after)
    return after


def _store(
    services: Services, tx: Transaction, cluster: ClusterId, key: str, request: Request | None
) -> None:
    """Stores the request's new state, with an alert if it was dropped. None deletes it."""
    tx.put(REQUESTS, key, request)
    if request and request.state == "dropped":
        assert request.shown
        text = f"{request.asked.says(f'asked for a {request.action}')} {request.message}"
        telemetry.log("request_dropped", cluster, warning=True, node=request.node, message=text)
        again = f"nodemend {request.action} {request.node}{_options(request)} --reason WHY"
        advice = f"Nothing was changed. If it is still wanted: `{again}`."
        reason, title = Finding.REQUEST_DROPPED, "Request was not carried out"
        alert = cluster_alert(cluster, services.now(), "warning", reason, title, text, advice)
        journal.send(tx, replace(alert, id=key, node=request.node, pool=request.shown.pool))
    tx.commit()


def _options(request: Request) -> str:
    """Returns the command-line options that would make the same request again."""
    if request.length:
        return f" --for {span(request.length)}"
    return f" --step {request.step}" if request.step else ""
