"""Prints a command's result. Every line passes `plain`, so a cluster's text stays text."""

import io
import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import typer

from cli.unusable import Unusable
from shared.model.errors import Unavailable
from shared.model.text import plain

Format = Literal["text", "json"]
type Json = dict[str, Any]

_LONGEST_LINE = 4000


@dataclass(frozen=True)
class Line:
    """A line is one line of a command's text output, with its style."""

    text: str = ""
    indent: int = 0
    colour: str | None = None
    bold: bool = False
    #: Holds a table row's cells, each with its column's width. They are never wrapped.
    cells: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class CommandResult:
    """Holds a command's result both as JSON and as text, so that either can be printed."""

    data: Json
    lines: Sequence[Line]
    #: These go to stderr, in either format.
    notes: Sequence[str] = field(default_factory=list)
    exit_code: int = 0


def section(title: str, body: Iterable[Line]) -> list[Line]:
    """Returns the lines under a title, or nothing at all if there are none."""
    lines = list(body)
    return [Line(), Line(title, bold=True), *lines] if lines else []


def table(rows: Sequence[Sequence[str]], indent: int = 2) -> list[Line]:
    """Returns the rows as lines with aligned columns."""
    widths = [max(len(plain(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [Line(indent=indent, cells=tuple(zip(row, widths, strict=True))) for row in rows]


def show(report: CommandResult, output: Format) -> None:
    """Prints the result and its notes, and exits if its exit code is not 0."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take every character
        sys.stdout.reconfigure(errors="backslashreplace")
    if output == "json":
        typer.echo(json.dumps(report.data, indent=2, default=_time))
    elif report.lines:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        typer.echo("\n".join(_render(line, width) for line in report.lines))
    for note in report.notes:
        warn(note)
    if report.exit_code:
        raise typer.Exit(report.exit_code)


def warn(text: str) -> None:
    """Prints a warning to stderr."""
    typer.echo(f"nodemend: {plain(text, _LONGEST_LINE)}", err=True)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Prints an expected error without a traceback.

    Bad input exits with 2, and a failed service with 1.
    """
    try:
        yield
    except (Unusable, Unavailable) as error:
        warn(str(error))
        raise typer.Exit(2 if isinstance(error, Unusable) else 1) from None


def _render(line: Line, width: int | None) -> str:
    margin = " " * line.indent
    if line.cells:
        cells = (plain(cell, _LONGEST_LINE).ljust(size) for cell, size in line.cells)
        return (margin + "  ".join(cells)).rstrip()
    text = margin + plain(line.text, _LONGEST_LINE)
    if width and len(text) > width > 2 * line.indent:  # never within a name, which gets copied
        text = textwrap.fill(
            text, width, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
        )
    styled = line.colour or line.bold
    return typer.style(text, fg=line.colour, bold=line.bold) if styled else text.rstrip()


def _time(value: datetime) -> str:
    return value.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
