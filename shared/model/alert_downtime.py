"""Adds the downtime of a node's workloads to an alert."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from shared.model.advice import Advice, NothingToDo
from shared.model.alert_rows import Alert
from shared.model.copying import replace
from shared.model.node_history import NodeHistory
from shared.model.outages import Downtime, Shortfall
from shared.model.text import counted

_MOST_LINES, _MOST_WORKLOADS = 20, 50


def with_downtime(alert: Alert, downtimes: Iterable[Downtime], advice: Advice | None) -> Alert:
    """Adds a line for each downtime, those that still last first.

    If `advice` is to do nothing, and a workload is still down or below its budget, the alert
    advises a check of that workload instead.
    """
    now = alert.time
    records = sorted(downtimes, key=lambda each: (not each.is_down, not each.is_short))
    down = [each.describe(now) for each in records if each.was_down]
    short = [line for each in records for line in each.describe_shortfalls(now)]
    lasting = [each for each in records if each.is_down or each.is_short]
    if lasting and isinstance(advice, NothingToDo):
        alert = replace(alert, advice=f"{_check(lasting[0])} {advice.then}".rstrip())
    return replace(
        alert, downtime=tuple(down[:_MOST_LINES]), below_budget=tuple(short[:_MOST_LINES])
    )


def _check(worst: Downtime) -> str:
    """Returns the advice to check on the workloads that an alert names."""
    goal = "gets a Ready pod again" if worst.is_down else "gets back to its budget"
    namespace = worst.workload.partition(" ")[2].partition("/")[0]  # of KIND NAMESPACE/NAME
    return f"Check that each workload named {goal}: `kubectl get pods -n {namespace} -o wide`."


def with_workloads(
    alert: Alert, histories: Iterable[NodeHistory], advice: Advice | None = None
) -> Alert:
    """Adds the workloads of the nodes that are in an outage.

    The text also says if no workload is down, or if some of the nodes' pods could not be read.
    `advice` is as in `with_downtime`.
    """
    outages = [each.outage for each in histories if each.outage and not each.outage.ended]
    records = [each for outage in outages for each in outage.downtimes or ()]
    text = alert.text
    if unread := sum(not outage.is_fully_counted for outage in outages):
        whose = f"The pods of {counted(unread, 'node')}" if len(outages) > 1 else "Its pods"
        some = any(outage.downtimes for outage in outages if not outage.is_fully_counted)
        text += f" {whose} were not {'all ' * some}read, so other workloads may be down."
    elif outages and not any(each.was_down for each in records):
        text += " No workload has lost its last Ready pod."
    named = sorted({each.workload for each in records})[:_MOST_WORKLOADS]
    return with_downtime(replace(alert, text=text, workloads=tuple(named)), _once(records), advice)


def _once(records: Iterable[Downtime]) -> list[Downtime]:
    """Joins what several nodes have recorded of one workload, so that the alert names it once."""
    down: dict[str, Downtime] = {}
    short: dict[str, dict[str, Shortfall]] = defaultdict(dict)
    # The one that still lasts and began first comes last, and so is kept.
    for each in sorted(records, key=lambda e: (e.was_down, e.is_down, -_began(e.since))):
        down[each.workload] = each
        for new in each.shortfalls or ():
            old = short[each.workload].get(new.budget, new)
            short[each.workload][new.budget] = min(old, new, key=lambda s: (bool(s.until), s.since))
    return [replace(down[name], shortfalls=tuple(short[name].values())) for name in sorted(down)]


def _began(since: datetime | None) -> float:
    return since.timestamp() if since else 0
