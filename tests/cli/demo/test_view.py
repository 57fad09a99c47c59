import io
from copy import replace

import pytest
from rich.console import Console

from cli.demo import cast, view
from cli.demo.verification import Result

HOSTILE = "[red]x[/blue] :fire: \x1b]0;title\x07\x1b[2J"


def console(width=80, height=24):
    return Console(file=io.StringIO(), width=width, height=height, force_terminal=False)


def telling(record, *messages):
    repair = record.last.repairs[0]
    for message in messages:
        repair = repair.noted(record.last.time, "RestartFailed", message)
    return replace(record.last, repairs=(repair, *record.last.repairs[1:]))


def screen(record, frame, *size):
    terminal = console(*size)
    shown = view.Screen(terminal)
    shown.show(record.frames[0])
    shown.show(frame)
    terminal.print(shown)
    return terminal.file.getvalue()


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60)])
def test_the_screen_has_every_node_and_the_latest_line(record, width, height):
    text = screen(record, telling(record, *(f"Line {n}. " * 9 for n in range(99))), width, height)
    assert len(text.splitlines()) < height
    assert all(f" {cast.short(name)} " in text for name in record.frames[0].nodes)
    assert "Line 98." in text
    assert "…" not in text


def test_a_tiny_terminal_does_no_harm(record):
    assert screen(record, record.last, 12, 3)


def test_plain_lines_tell_each_step_once(record):
    terminal = console()
    with view.watching(terminal) as shown:
        shown.show(telling(record, "First."))
        shown.show(telling(record, "First.", "Second."))
    text = terminal.file.getvalue()
    assert (text.count("First."), text.count("Second.")) == (1, 1)
    assert text.isascii()
    assert "\x1b" not in text


def test_cluster_text_stays_text(record):
    frame, lines, report = telling(record, HOSTILE), console(), console()
    view.View(lines).show(frame)
    view.report(report, [Result("A claim", (HOSTILE,))])
    for text in (screen(record, frame), lines.file.getvalue(), report.file.getvalue()):
        assert "[red]x[/blue] :fire:" in text
        assert "\x1b" not in text


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("aks-apps-31415926-vmss000000", "apps-0"),
        ("aks-apps-31415926-vmss00001a", "apps-1a"),
        ("akswin000001", "win-1"),
        ("Teams", "Teams"),
    ],
)
def test_names_are_shortened(name, short):
    assert cast.short(name) == short
