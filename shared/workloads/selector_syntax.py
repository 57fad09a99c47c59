"""Reads a label selector as `kubectl --selector` takes it."""

import re

from shared.model.text import plain
from shared.workloads.selectors import Requirement, Selector

_LONGEST = 4000
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?P<key>(?:[a-z0-9](?:[a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_NAME})"
_FORMS = (
    re.compile(rf"(?P<operator>!?)\s*{_KEY}(?P<values>)"),
    re.compile(rf"{_KEY}\s*(?P<operator>==?|!=)\s*(?P<values>(?:{_NAME})?)"),
    re.compile(rf"{_KEY}\s*(?P<operator>[<>])\s*(?P<values>[0-9]{{1,19}})"),
    re.compile(rf"{_KEY}\s+(?P<operator>in|notin)\s*\((?P<values>[^()]*)\)"),
)
_OPERATORS = {
    "": "Exists",
    "!": "DoesNotExist",
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}
#: Matches a comma that is not inside the brackets of `in` or `notin`.
_AND = re.compile(r",(?![^()]*\))")


def parse_selector(text: str) -> Selector:
    """Returns the selector, or raises ValueError with the part that is wrong.

    Unlike kubectl it refuses an empty one, which an unset shell variable gives, and which would
    select everything.
    """
    if not text.strip():
        raise ValueError("it is empty")
    if len(text) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    return Selector(match_expressions=tuple(_requirement(e.strip()) for e in _AND.split(text)))


def _requirement(text: str) -> Requirement:
    for form in _FORMS:
        if found := form.fullmatch(text):
            values = tuple(value.strip() for value in found["values"].split(","))
            if all(re.fullmatch(_NAME, value) for value in values if value):
                return Requirement(found["key"], _OPERATORS[found["operator"]], values)
    forms = "KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY or !KEY"
    raise ValueError(f"{plain(text, 80)!r} is not {forms}")
