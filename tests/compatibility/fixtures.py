"""How a set of fixtures lies on disk: one folder for each release that changed what is stored.

format-1/histories/NAME.jsonl   an orchestration's turns; gzipped where they are many
format-1/rows/KIND.jsonl        the rows of one Kind, all taken at one moment
format-1/cluster.json           that moment, and what we had written on the nodes by then

A set may also have rows-of-other-moments/KIND.jsonl: rows that the same release wrote in its
stepped tests and its simulation, chosen because they fill fields that rows/ leaves empty.

The recorder writes to the folder that ends in "-unreleased". At a release, put the release's commit
in place of that word. The folder is then never written to again.
"""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

from durabletask.internal import orchestrator_service_pb2 as pb
from google.protobuf.json_format import MessageToDict, ParseDict

from shared.durable.messages import VERSION
from shared.table.transaction import FORMAT

HERE = Path(__file__).parent
CURRENT = HERE / f"format-{FORMAT}-version-{VERSION}-unreleased"
SETS = sorted(HERE.glob("format-*"))
_GZIP_OVER = 16_000


@dataclass(frozen=True)
class Turn:
    #: What the orchestrator was given, what it answered, and how the engine recorded the answer.
    events: list
    actions: list
    recorded: list


def history_file(name, execution):
    """A path within the set, and its content."""
    history, lines = execution.history, []
    ends = [first for first, _, _ in execution.turns[1:]] + [len(history)]
    for (first, last, actions), end in zip(execution.turns, ends, strict=True):
        turn = vars(Turn(history[first:last], actions, history[last:end]))
        lines.append({part: list(map(MessageToDict, items)) for part, items in turn.items()})
    content = _lines(lines)
    if len(content) > _GZIP_OVER:
        return f"histories/{name}.jsonl.gz", gzip.compress(content, mtime=0)
    return f"histories/{name}.jsonl", content


def rows_file(prefix, rows):
    return f"rows/{prefix}.jsonl", _lines(
        {"partition": partition, "key": row.key, "format": row.format, "body": json.loads(row.body)}
        for partition, row in rows
    )


def read_history(path):
    return [
        Turn(
            [ParseDict(event, pb.HistoryEvent()) for event in line["events"]],
            [ParseDict(action, pb.OrchestratorAction()) for action in line["actions"]],
            [ParseDict(event, pb.HistoryEvent()) for event in line["recorded"]],
        )
        for line in read_lines(path)
    ]


def read_lines(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines()]


def store(table, row, **changed):
    row = row | changed
    table.write(row["partition"], row["key"], json.dumps(row["body"]), format=row["format"])


def label(path):
    return str(path.relative_to(HERE))


def _lines(items):
    return "".join(json.dumps(item, separators=(",", ":")) + "\n" for item in items).encode()
