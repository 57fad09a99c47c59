"""Writes a report's outages as CSV."""

import csv
import io
from datetime import UTC, datetime

from cli.output import Json
from shared.model.text import plain
from shared.workloads import names

COLUMNS = (
    *("cluster", "pool", "node", "began", "ended", "seconds", "ended_by", "step", "cause"),
    *("planned", "mode", "repair_at", "incident", "holds", "workloads_down", "workload_seconds"),
    *("estimated", "workloads_below_budget", "below_budget_seconds"),
)
#: A spreadsheet takes a cell that starts so for a formula, in full width too.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_LONGEST_CELL = 30_000


def sheet(data: Json) -> str:
    """Returns the CSV, with a header and one row for each outage."""
    out = io.StringIO()
    # Quoted, so that a spreadsheet that splits at semicolons does not start a cell within a name.
    writer = csv.writer(out, quoting=csv.QUOTE_STRINGS)
    out.write(",".join(COLUMNS) + writer.dialect.lineterminator)
    for outage in data["outages"]:
        down, short = outage["downtime"], outage["below_budget"]
        row = outage | {
            "workloads_down": [each["workload"] for each in down or ()],
            "workload_seconds": None if down is None else round(sum(d["seconds"] for d in down), 1),
            "workloads_below_budget": list(dict.fromkeys(e["workload"] for e in short or ())),
            "below_budget_seconds": None if short is None else _seconds_below(short),
        }
        writer.writerow(_cell(row[column]) for column in COLUMNS)
    return out.getvalue()


def _seconds_below(shortfalls: list[Json]) -> float:
    """Adds up the time below each budget, which is listed once for each workload under it."""
    once = {(names.parts(e["workload"])[1], e["budget"]): e["seconds"] for e in shortfalls}
    return round(float(sum(once.values())), 1)


def _cell(value: object) -> object:
    match value:
        case bool():
            return str(value).lower()
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        case list():
            return _cell(", ".join(value))
        case str():
            text = plain(value, _LONGEST_CELL)
            return f"'{text}" if text.startswith(_FORMULA) else text
    return value
