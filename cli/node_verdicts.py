"""Combines a node's repair and drain verdicts into one, and shows the verdicts for `explain`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from cli.output import Json, Line, section
from repair.scan.assess import HEALTHY
from shared.model.pools import PoolSteps
from shared.model.text import counted
from shared.model.verdicts import ACTIONS, Verdict

_COLOURS = {"drain": "red", "repair": "red", "hold": "yellow", "wait": "cyan"}
_COUNTED_AS = {"drain": "to drain", "repair": "to repair", "hold": "on hold", "wait": "not due yet"}
_MOST_HEALTHY = 30


def combined(repair: Verdict, drain: Verdict | None) -> Verdict:
    """Returns the verdict that matters more. A due drain wins, since the VM goes anyway."""
    if drain and (drain.action in ("drain", "hold") or repair.action == "none"):
        return drain
    return repair


def most_pressing(verdicts: Iterable[Verdict]) -> Verdict | None:
    """Returns the verdict whose action is the most pressing, or None if there are none."""
    return min(verdicts, key=lambda verdict: ACTIONS.index(verdict.action), default=None)


def as_json(name: str, verdict: Verdict) -> Json:
    """Returns a node's verdict as JSON."""
    return {
        "name": name,
        "action": verdict.action,
        "reason": verdict.reason,
        "message": verdict.message,
        "steps": list(verdict.steps) if verdict.action == "repair" else [],
    }


def pool_as_json(pool: PoolSteps) -> Json:
    """Returns the repair steps that a pool gets, as JSON."""
    return {
        "name": pool.name,
        "kind": pool.kind,
        "windows": pool.windows,
        "steps": list(pool.steps),
        "notes": list(pool.notes),
    }


def pools_as_lines(pools: Sequence[PoolSteps]) -> list[Line]:
    """Returns the repair steps that each pool gets, as text."""
    return section("Steps for each pool", [Line(str(pool), 2) for pool in pools])


def summary(verdicts: Mapping[str, Verdict], total: int) -> str:
    """Returns one sentence that counts the nodes by verdict."""
    counts: Counter[str] = Counter(v.action for v in verdicts.values() if v.action != "none")
    parts = [f"{counts[action]} {_COUNTED_AS[action]}" for action in ACTIONS if action in counts]
    total = max(total, len(verdicts))
    if rest := total - counts.total():
        parts.append(f"{rest} with nothing to do")
    return f"{counted(total, 'node')}: {', '.join(parts)}." if parts else "No nodes."


def as_lines(verdicts: Mapping[str, Verdict]) -> list[Line]:
    """Returns the verdicts as text, the most pressing first.

    Only some of the healthy nodes are listed, to keep the others on screen.
    """
    lines, healthy = [], []
    for name in sorted(verdicts, key=lambda name: (ACTIONS.index(verdicts[name].action), name)):
        verdict = verdicts[name]
        if verdict == HEALTHY:
            healthy.append(Line(name, 2))
            continue
        heading = f"{name}: {verdict.action} ({verdict.reason})"
        lines += [Line(heading, 0, _COLOURS.get(verdict.action), True), Line(verdict.message, 2)]
    if (more := len(healthy) - _MOST_HEALTHY) > 0:
        healthy[_MOST_HEALTHY:] = [Line(f"and {more} more, which -o json lists", 2)]
    return [*([Line()] if lines else []), *lines, *section("Healthy", healthy)]
