"""Warns of the stored rows that a command could not read, and went on without."""

from collections.abc import Iterator
from contextlib import contextmanager

from cli.output import warn
from shared.model.kinds import Kind
from shared.model.text import counted
from shared.services import Services

_MOST_WARNINGS = 10


def any_found[T](services: Services, *kinds: Kind[T]) -> bool:
    """Says whether this command has come across an unreadable row of these kinds."""
    starts = tuple(kind.row("") for kind in kinds)
    return any(row.startswith(starts) for _, row in services.caches.unreadable)


@contextmanager
def warning_of_rows(services: Services) -> Iterator[None]:
    """Warns of the unreadable rows when the command ends.

    It does so after a failure too, since a row that was left out may be the cause.
    """
    try:
        yield
    finally:
        met = sorted(services.caches.unreadable.items())
        for (partition, _), error in met[:_MOST_WARNINGS]:
            warn(f"In partition {partition}: {error}")
        if met:
            rows = counted(len(met), "unreadable row")
            warn(f"This may be incomplete because of {rows}. `nodemend doctor` has the fix.")
