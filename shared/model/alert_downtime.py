"""Adds the downtime of a node's workloads to an alert."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from shared.model.alert_rows import Alert
from shared.model.copying import replace
from shared.model.node_history import NodeHistory
from shared.model.outages import Downtime, Shortfall
from shared.model.text import counted

_MOST_LINES, _MOST_WORKLOADS = 20, 50
#: Matches advice that there is nothing to do, but not "Nothing was changed."
_DO_NOTHING = re.compile(r"Nothing( yet|,[^.]*)?\. ?")


def with_downtime(alert: Alert, downtimes: Iterable[Downtime]) -> Alert:
    """Adds a line for each downtime, those that still last first, and advice that fits them."""
    now = alert.time
    records = sorted(downtimes, key=lambda each: (not each.is_down, not each.is_short))
    down = [each.describe(now) for each in records if each.was_down]
    short = [line for each in records for line in each.describe_shortfalls(now)]
    return replace(
        alert,
        downtime=tuple(down[:_MOST_LINES]),
        below_budget=tuple(short[:_MOST_LINES]),
        advice=_advice(alert.advice, records[0]) if records else alert.advice,
    )


def _advice(usual: str, worst: Downtime) -> str:
    """Replaces advice to do nothing while a workload is still down or below its budget."""
    if not ((worst.is_down or worst.is_short) and usual.startswith("Nothing")):
        return usual
    goal = "gets a Ready pod again" if worst.is_down else "gets back to its budget"
    namespace = worst.workload.partition(" ")[2].partition("/")[0]  # of KIND NAMESPACE/NAME
    command = f"`kubectl get pods -n {namespace} -o wide`"
    rest = _DO_NOTHING.sub("", usual, count=1)
    return f"Check that each workload named {goal}: {command}. {rest}".rstrip()


def with_workloads(alert: Alert, histories: Iterable[NodeHistory]) -> Alert:
    """Adds the workloads of the nodes that are in an outage.

    The text also says if no workload is down, or if some of the nodes' pods could not be read.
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
    return with_downtime(replace(alert, text=text, workloads=tuple(named)), _once(records))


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
