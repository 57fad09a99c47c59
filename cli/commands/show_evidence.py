"""Implements `nodemend evidence`, which shows what was saved before a repair's steps."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from cli import incident_lookup, unreadable
from cli.deployment import Deployment
from cli.output import CommandResult, Line, section
from shared.model import phases
from shared.model.incidents import CLOSED_REPAIRS, REPAIRS, Repair
from shared.model.repair_rows import EVIDENCE, Evidence
from shared.model.text import counted, plain
from shared.model.times import moment

#: How many lines of each section fit on one screen with the rest. Their newest come last.
_SHOWN = {"conditions": 4, "events": 4, "instance_view": 3, "resource_health": 2, "serial_log": 5}
_WIDTH = 160


def evidence(
    deployment: Deployment, target: str, cluster: str | None, *, full: bool
) -> CommandResult:
    """Shows a repair's likely cause, and a summary of its evidence or all of it."""
    found = incident_lookup.matching(
        incident_lookup.read(deployment, cluster, REPAIRS, CLOSED_REPAIRS), target
    )
    if not found:
        message = f"No repair matches {target}. Only repairs save evidence: see `nodemend history`."
        raise incident_lookup.not_found(deployment, message, REPAIRS, CLOSED_REPAIRS)
    # Of a node's repairs, the newest that got as far as a step.
    repair = next((each for each in found if each.evidence_for), found[0])
    saved = _saved(deployment, repair)
    data = {
        "incident": repair.id,
        "cluster": repair.cluster_id.name,
        "node": repair.node,
        "clue": repair.clue,
        "evidence": [
            {key: value for key, value in asdict(each).items() if key not in ("incident", "node")}
            for each in saved
        ],
    }
    lines = []
    if repair.clue:
        lines.append(Line(f"Likely cause: {repair.clue}", colour="yellow", bold=True))
    elif saved:
        lines.append(Line("Nothing in the evidence points to a cause.", bold=True))
    lines += [Line(f"{repair.id}: {phases.state(repair)}"), Line(repair.cause)]
    if unreadable.any_found(deployment.services, EVIDENCE):
        lines.append(Line("Evidence was saved that cannot be read.", colour="yellow"))
    elif not saved:
        lines.append(Line("It has no evidence, which is saved just before the first step."))
    if full or not saved:
        return CommandResult(data, lines + [line for each in saved for line in _lines(each)])
    return CommandResult(data, [*lines, *_summary(saved)])


def _saved(deployment: Deployment, repair: Repair) -> list[Evidence]:
    rows = deployment.services.begin(repair.cluster_id).all(EVIDENCE, f"{repair.id}|")
    return sorted(rows.values(), key=lambda each: each.time)


def _summary(saved: Sequence[Evidence]) -> Iterator[Line]:
    """Sums up the first evidence, which is nearest to the fault. Later ones show our own steps."""
    first = saved[0]
    yield from (Line(), Line(f"Before the {first.before}, {moment(first.time)}", bold=True))
    for name, most in _SHOWN.items():
        found = first.sections.get(name, ())
        shown = _most_relevant(name, found, first.clue, most)
        count = f", {len(shown)} of {len(found)}" * (len(shown) < len(found))
        if shown:
            yield Line(f"{_title(name)}{count}", 2, bold=True)
            yield from (Line(plain(line, _WIDTH), 4) for line in shown)
    if "pods" in first.sections:
        yield Line(f"It had {counted(len(first.sections['pods']), 'pod')}.", 2)
    if first.missing:
        yield Line(f"Not saved: {', '.join(_title(name).lower() for name in first.missing)}.", 2)
    total = sum(len(lines) for each in saved for lines in each.sections.values())
    steps = ", ".join(dict.fromkeys(each.before for each in saved))
    yield from (Line(), Line(f"--full prints all {counted(total, 'line')}, from before: {steps}."))


def _most_relevant(name: str, lines: Sequence[str], clue: str, most: int) -> Sequence[str]:
    """Returns a section's last few lines, or those that lead up to the likely cause."""
    if name == "conditions":
        lines = [line for line in lines if _is_amiss(line)]
        lines.sort(key=lambda line: line.startswith("Ready="))
    about = (n for n in reversed(range(len(lines))) if clue and clue[:_WIDTH] in lines[n])
    end = max(next(about, len(lines)) + 1, most)
    return lines[:end][-most:]


def _is_amiss(condition: str) -> bool:
    """Says whether a saved condition shows a problem.

    A silent node's conditions are all Unknown, so only Ready is shown for that.
    """
    name, _, status = condition.partition(" ")[0].partition("=")
    return status != "True" if name == "Ready" else status == "True"


def _title(section: str) -> str:
    return section.replace("_", " ").capitalize()


def _lines(saved: Evidence) -> Iterator[Line]:
    when = f"before the {saved.before}, {moment(saved.time)}"
    parts = {name: lines or ("(none)",) for name, lines in saved.sections.items()}
    parts |= {name: (f"Not saved: {why}",) for name, why in saved.missing.items()}
    for name, lines in parts.items():
        yield from section(f"{_title(name)} {when}", (Line(line, 2) for line in lines))
