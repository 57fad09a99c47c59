"""Puts what a node's workloads have suffered on an alert. Pure."""

import re
from collections.abc import Iterable

from shared.model.alert_rows import Alert
from shared.model.copying import replace
from shared.model.outages import Downtime
from shared.workloads import names

_MOST_LINES = 20
#: Advice that there is nothing to do, as opposed to word that nothing was done.
_DO_NOTHING = re.compile(r"Nothing( yet|,[^.]*)?\. ?")


def with_downtime(alert: Alert, downtimes: Iterable[Downtime]) -> Alert:
    """Adds a line for each gap, those that still last first, and advice that fits them."""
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
    if not ((worst.is_down or worst.is_short) and usual.startswith("Nothing")):
        return usual
    goal = "gets a Ready pod again" if worst.is_down else "gets back to its budget"
    command = f"`kubectl get pods -n {names.parts(worst.workload)[1]} -o wide`"
    rest = _DO_NOTHING.sub("", usual, count=1)
    return f"Check that each workload named {goal}: {command}. {rest}".rstrip()
