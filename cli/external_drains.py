"""Describes the drains that somebody else has begun, for `status` and `explain`."""

from collections.abc import Iterator
from typing import TypeGuard

from cli.output import Json, Line
from shared.model import phases
from shared.model.eviction_progress import BUDGET_REFUSALS, PodLeft
from shared.model.grouping import grouped
from shared.model.incidents import Drain, Incident
from shared.model.reasons import Finding, Reason
from shared.model.text import counted
from shared.model.times import moment
from shared.model.verdicts import Verdict

_MOST_WORKLOADS = 10


def is_external(incident: Incident) -> TypeGuard[Drain]:
    """Says whether the incident follows somebody else's drain, and so is no drain of ours."""
    return isinstance(incident, Drain) and incident.via == "external"


def as_json(drain: Drain) -> Json:
    """Returns an open external drain as `status` gives it."""
    progress = drain.evictions
    left, last_move = (progress.left, progress.advanced) if progress else ((), None)
    alerts = (each for each in drain.timeline if each.reason == Reason.EXTERNAL_DRAIN_STUCK)
    stuck = next(alerts, None) if drain.is_stuck else None
    return {
        "incident": drain.id,
        "cluster": drain.cluster_id.name,
        "pool": drain.pool,
        "node": drain.node,
        "drainer": drain.drainer,
        "state": phases.state(drain),
        "since": last_move if drain.is_stuck and last_move else drain.opened,
        "held": _by_workload([pod for pod in left if pod.reason in BUDGET_REFUSALS]),
        "surging": _by_workload([pod for pod in left if pod.reason == "replacing"]),
        "fix": (stuck and stuck.advice) or None,
    }


def as_lines(drain: Json) -> Iterator[Line]:
    """Yields the text for what `as_json` has returned."""
    colour = "red" if drain["state"] == "stuck" else "yellow"
    yield Line(f"{drain['node']} in {drain['cluster']}: {drain['state']}", 2, colour)
    yield from (Line(sentence, 4) for sentence in _sentences(drain))


def verdict(drain: Drain) -> Verdict:
    """Returns the verdict for the node. Its action is `none`, since the drain is not ours."""
    finding = Finding.DRAIN_STUCK if drain.is_stuck else Finding.EXTERNAL_DRAIN
    return Verdict("none", finding, " ".join(_sentences(as_json(drain))))


def _by_workload(pods: list[PodLeft]) -> list[Json]:
    return [
        {
            "workload": workload,
            "pods": [pod.pod for pod in own],
            "budgets": sorted({budget for pod in own for budget in pod.budgets}),
            "detail": own[0].detail,
            "not_surged": next((pod.not_surged for pod in own if pod.not_surged), None),
        }
        for workload, own in sorted(grouped(pods, lambda pod: pod.workload).items())
    ]


def _sentences(drain: Json) -> Iterator[str]:
    ours = "nodemend has assisted" if drain["surging"] else "nodemend has followed it"
    state = "It has been stuck" if drain["state"] == "stuck" else ours
    yield f"It is being drained by {drain['drainer']}. {state} since {moment(drain['since'])}."
    for key, lead in (("held", "Held"), ("surging", "Surging")):
        for each in drain[key][:_MOST_WORKLOADS]:
            yield f"{lead}: {_workload(each)}"
        if (more := len(drain[key]) - _MOST_WORKLOADS) > 0:
            yield f"{lead}: {counted(more, 'more workload')}, which `status -o json` lists."
    if drain["fix"]:
        yield f"Fix: {drain['fix']}"


def _workload(held: Json) -> str:
    """Says why a workload is still there. The app's `detail` names its budgets."""
    why = f" It is not surged: {held['not_surged'].rstrip('.')}." if held["not_surged"] else ""
    return f"{held['workload']}: {held['detail']}.{why}"
