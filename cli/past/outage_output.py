"""Outages as the commands give them, with those that only an older repair tells of."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from cli.output import Json
from cli.past.rows import ClusterOutage, Past, newest_first
from shared.model.ids import ClusterId
from shared.model.incidents import Repair
from shared.model.outages import Downtime, Downtimes, EndedBy, Outage, Shortfall
from shared.model.reasons import Outcome

#: In the order in which they are shown. None is an outage that still lasts.
ENDINGS: dict[EndedBy | None, str] = {
    "nodemend": "Repaired by nodemend",
    "aks": "Repaired by AKS",
    "itself": "Healed by itself",
    "other": "Rebooted by another",
    "removed": "Machine removed",
    None: "Still down",
}
_CAUSES = {
    "not_ready": "Not Ready",
    "silent": "No heartbeat",
    "never_joined": "Never joined",
    "flapping": "Flapping",
    "vm_down": "VM down",
    "host_failed": "Host failed",
    "cut_off": "Cut off from the API server",
    "kubelet_down": "Kubelet down",
    "evicted": "Spot VM evicted",
    "platform_event": "Platform event",
}


def cause_in_words(cause: str) -> str:
    """A condition is given by its name."""
    return _CAUSES.get(cause, cause)


def of_repairs(past: Past) -> dict[str, ClusterOutage | None]:
    """By a repair's id, the outage in which it was opened. None if there is no telling its end."""
    by_node: dict[tuple[ClusterId, str], list[ClusterOutage]] = defaultdict(list)
    for down in past.outages:
        by_node[down.cluster, down.outage.node].append(down)
    return {
        repair.id: _recorded(repair, by_node[repair.cluster_id, repair.node]) or _inferred(repair)
        for repair in past.incidents
        if isinstance(repair, Repair) and repair.fault.kind != "requested"
    }


def with_inferred(past: Past) -> Past:
    inferred = [down for down in of_repairs(past).values() if down and down.inferred]
    return Past(past.incidents, newest_first([*past.outages, *inferred]))


def _recorded(repair: Repair, outages: Sequence[ClusterOutage]) -> ClusterOutage | None:
    """The last, if the node came back and went down again while its repair ran."""
    return next(
        (
            down
            for down in outages
            if down.outage.incident == repair.id
            or down.outage.began <= repair.opened <= (down.outage.ended or repair.opened)
        ),
        None,
    )


def _inferred(repair: Repair) -> ClusterOutage | None:
    ended_by: EndedBy
    if not repair.closed:
        return None
    if repair.cured_by:
        ended_by = "nodemend"
    elif repair.outcome == Outcome.RECOVERED:
        same_boot = any("by itself" in entry.message for entry in repair.timeline)
        ended_by = "itself" if same_boot else "other"
    elif repair.outcome in (Outcome.GONE, Outcome.EVICTED):
        ended_by = "removed"
    else:
        return None
    outage = Outage(
        node=repair.node,
        pool=repair.pool,
        began=repair.fault.since,
        fault=repair.fault.kind,
        condition=repair.fault.condition,
        mode="enforce",
        repair_at=repair.opened,
        incident=repair.id,
        ended=repair.well_since or repair.closed,
        ended_by=ended_by,
        step=repair.cured_by,
    )
    return ClusterOutage(repair.cluster_id, outage, inferred=True)


def gaps_as_json(downtimes: Downtimes | None, end: datetime) -> Json:
    """Gives what a node's workloads suffered, up to `end` at most. None stands for not read."""
    if downtimes is None:
        return {"downtime": None, "below_budget": None}

    def times(gap: Downtime | Shortfall) -> Json:
        return {"since": gap.since, "until": gap.until, "seconds": round(gap.seconds(end), 1)}

    return {
        "downtime": [{"workload": e.workload, **times(e)} for e in downtimes if e.was_down],
        "below_budget": [
            {"workload": each.workload, "budget": short.budget, **times(short)}
            for each in downtimes
            for short in each.shortfalls or ()
        ],
    }


def as_json(down: ClusterOutage, now: datetime) -> Json:
    outage = down.outage
    return {
        "cluster": down.cluster.name,
        "pool": outage.pool,
        "node": outage.node,
        "began": outage.began,
        "ended": outage.ended,
        "seconds": round(outage.seconds(now), 1),
        "ended_by": outage.ended_by,
        "step": outage.step,
        "cause": outage.cause,
        "planned": outage.planned,
        "mode": outage.mode,
        "repair_at": outage.repair_at,
        "incident": outage.incident or None,
        "holds": list(outage.holds),
        **gaps_as_json(outage.downtimes, now),
        "estimated": down.inferred,
    }
