"""Combines a node's repair and drain verdicts into one, and shows the verdicts for `explain`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from cli.output import Json, Line, section
from repair.scan.assess import HEALTHY
from shared.model.copying import replace
from shared.model.pools import PoolSteps
from shared.model.reasons import Finding
from shared.model.text import counted
from shared.model.verdicts import ACTIONS, Verdict

#: Has each group of nodes with its colour and its words, the most pressing first.
_GROUPS: dict[str, tuple[str | None, str]] = {
    "drain": ("red", "to drain"),
    "repair": ("red", "to repair"),
    "cordon": ("red", "to cordon"),
    Finding.DRAIN_STUCK: ("red", "stuck in somebody else's drain"),
    "hold": ("yellow", "on hold"),
    "wait": ("cyan", "not due yet"),
    Finding.EXTERNAL_DRAIN: ("cyan", "in somebody else's drain"),
    "none": (None, "with nothing to do"),
}
_MOST_HEALTHY = 30


def combined(repair: Verdict, drain: Verdict | None) -> Verdict:
    """Returns the verdict that matters more. A due drain wins, since the VM goes anyway.

    A drain for a condition does not, or it would hide the repair of a node that has gone down.
    """
    if drain and drain.reason == Finding.CONDITION and repair.action != "none":
        return repair
    if drain and (drain.action in ("drain", "hold") or repair.action == "none"):
        return drain
    return repair


def with_external_drain(own: Verdict, external: Verdict | None) -> Verdict:
    """Adds somebody else's drain of the node to a verdict, without hiding what nodemend does."""
    if external is None:
        return own
    if own == HEALTHY:
        return external
    leading = external if own.action == "none" else own
    return replace(leading, message=f"{own.message} {external.message}")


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
    counts = Counter(map(_group, verdicts.values()))
    total = max(total, len(verdicts))
    counts["none"] += total - len(verdicts)
    parts = [f"{counts[group]} {words}" for group, (_, words) in _GROUPS.items() if counts[group]]
    return f"{counted(total, 'node')}: {', '.join(parts)}." if parts else "No nodes."


def as_lines(verdicts: Mapping[str, Verdict]) -> list[Line]:
    """Returns the verdicts as text, the most pressing first.

    Only some of the healthy nodes are listed, to keep the others on screen.
    """
    lines, healthy, order = [], [], list(_GROUPS)
    for name in sorted(verdicts, key=lambda name: (order.index(_group(verdicts[name])), name)):
        verdict = verdicts[name]
        if verdict == HEALTHY:
            healthy.append(Line(name, 2))
            continue
        heading = f"{name}: {verdict.action} ({verdict.reason})"
        colour, _ = _GROUPS[_group(verdict)]
        lines += [Line(heading, 0, colour, True), Line(verdict.message, 2)]
    if (more := len(healthy) - _MOST_HEALTHY) > 0:
        healthy[_MOST_HEALTHY:] = [Line(f"and {more} more, which -o json lists", 2)]
    return [*([Line()] if lines else []), *lines, *section("Healthy", healthy)]


def _group(verdict: Verdict) -> str:
    is_external = verdict.reason in (Finding.DRAIN_STUCK, Finding.EXTERNAL_DRAIN)
    return verdict.reason if is_external else verdict.action
