"""How a set of fixtures lies on disk: one folder for each release that changed what is stored.

format-1/rows/KIND.jsonl        the rows of one Kind, all taken at one moment
format-1/cluster.json           that moment, and what we had written on the nodes by then

A set may also have rows-of-other-moments/KIND.jsonl: rows that the same release wrote in its
stepped tests and its simulation, chosen because they fill fields that rows/ leaves empty.

The recorder writes to the folder that ends in "-unreleased". At a release, put the release's commit
in place of that word. The folder is then never written to again.
"""

import json
from pathlib import Path

from shared.durable.messages import VERSION
from shared.table.transaction import FORMAT

HERE = Path(__file__).parent
CURRENT = HERE / f"format-{FORMAT}-version-{VERSION}-unreleased"
SETS = sorted(HERE.glob("format-*"))


def rows_file(prefix, rows):
    return f"rows/{prefix}.jsonl", _lines(
        {"partition": partition, "key": row.key, "format": row.format, "body": json.loads(row.body)}
        for partition, row in rows
    )


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def store(table, row, **changed):
    row = row | changed
    table.write(row["partition"], row["key"], json.dumps(row["body"]), format=row["format"])


def label(path):
    return str(path.relative_to(HERE))


def _lines(items):
    return "".join(json.dumps(item, separators=(",", ":")) + "\n" for item in items).encode()
