"""Implements `nodemend approve` and `nodemend deny`."""

from cli import incident_lookup
from cli.deployment import Deployment
from cli.output import CommandResult, Line
from cli.unusable import Unusable
from repair.guards import approval
from shared.model.incidents import REPAIRS, Repair
from shared.model.text import listing
from shared.storage import journal
from shared.table.transaction import retrying


def answer(
    deployment: Deployment, target: str, cluster: str | None, *, approved: bool
) -> CommandResult:
    """Stores the person's answer for the step that a repair is waiting for."""
    repairs = incident_lookup.read(deployment, cluster, REPAIRS)
    if not (found := incident_lookup.matching(repairs, target)):
        waiting = [repair.node for repair in repairs if approval.is_awaited(repair)]
        others = (
            f"Waiting for approval: {listing(waiting)}."
            if waiting
            else "No repair is waiting for approval."
        )
        raise incident_lookup.not_found(
            deployment, f"No open repair matches {target}. {others}", REPAIRS
        )
    deployment.try_deployed_policy()  # its mode says whether a Kubernetes Event is posted
    repair = retrying(lambda: _record(deployment, found[0], approved))
    assert repair.approval
    step = repair.approval.step
    then = "It starts when the other guards allow." if approved else "The node goes to a person."
    data = {
        "incident": repair.id,
        "cluster": repair.cluster_id.name,
        "node": repair.node,
        "step": step,
        "answer": repair.approval.answer,
        "by": repair.approval.by,
    }
    verb = "Approved" if approved else "Denied"
    where = f"{repair.node} in {repair.cluster_id.name}"
    return CommandResult(data, [Line(f"{verb} the {step} of {where} as {data['by']}. {then}")])


def _record(deployment: Deployment, seen: Repair, approved: bool) -> Repair:
    services = deployment.services
    tx = services.begin(seen.cluster_id)
    repair = tx.get(REPAIRS, seen.key)
    if repair is None or repair.id != seen.id:
        raise Unusable(f"{seen.id} has just ended.")
    if repair.approval and repair.approval.answer:
        given = (
            f"{repair.approval.step} was already {repair.approval.answer} by {repair.approval.by}"
        )
        raise Unusable(f"{repair.id} is not waiting for approval: the {given}.")
    if not approval.is_awaited(repair):
        raise Unusable(f"{repair.id} is not waiting for approval. {incident_lookup.latest(repair)}")
    if repair.approval != seen.approval:  # an approval is only for the step that the person saw
        raise Unusable(
            f"{repair.id} has changed since it was read. {incident_lookup.latest(repair)}"
        )
    after = approval.answer(repair, approved=approved, by=deployment.operator, now=services.now())
    return journal.record(services, tx, repair, after)
