"""Reads a policy file into plain values, or says on which line its YAML is wrong.

The deployment hooks use this module too, so it must run on Python 3.10 with only PyYAML.
"""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import ConstructorError

from shared.model.text import plain

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000

_STANDARD = "tag:yaml.org,2002:"
#: A mapping or a sequence has one of these pairs of id and tag unless its author gave it a tag.
_UNTAGGED = {("mapping", f"{_STANDARD}map"), ("sequence", f"{_STANDARD}seq")}


class StrictLoader(yaml.SafeLoader):
    """A StrictLoader keeps scalars as text, and refuses what PyYAML would silently misread.

    YAML 1.1 reads 22:00 as 1320 and a pool named `no` as false, and PyYAML lets a repeated key
    hide the first.
    """

    def scan_plain(self) -> yaml.ScalarToken:
        """Refuses a no-break space outside quotes: pasted from a web page, it looks like indent."""
        token: yaml.ScalarToken = super().scan_plain()
        if "\xa0" in token.value:
            raise _problem("a no-break space; YAML needs ordinary spaces", token.end_mark)
        return token

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Refuses a key that is not text, or that appears twice."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a key must be text", key.start_mark)
            if key.value in seen:
                raise _problem(f"{key.value} appears twice", key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Refuses a value that its tag does not allow, for which PyYAML raises almost anything."""
        try:
            made = super().construct_object(node, deep=True)
            if isinstance(made, int):
                str(made)  # refuses thousands of digits, which no message could quote
            return made
        except (ConstructorError, ValueError, LookupError, AttributeError, TypeError):
            kind: str = node.id  # type: ignore[attr-defined]
            if (kind, node.tag) in _UNTAGGED:
                raise
            value = repr(plain(node.value, 60)) if kind == "scalar" else f"a {kind}"
            tag = node.tag.replace(_STANDARD, "!!")
            problem = f"{value} is not a valid {tag}; correct it, or take out the tag"
            raise _problem(problem, node.start_mark) from None


StrictLoader.yaml_implicit_resolvers = {}
for _tag, _pattern in (("bool", "(?i:true|false)"), ("null", "~|null|"), ("merge", "<<")):
    StrictLoader.add_implicit_resolver(f"{_STANDARD}{_tag}", re.compile(f"({_pattern})$"), None)


def read(path: Path) -> object:
    """Returns the file's one document. Raises OSError, or a ValueError that is meant for people."""
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ValueError(f"a policy is at most {MAX_BYTES // 1024} KiB")
    try:
        document = yaml.load(raw, StrictLoader)
        if any(count >= MAX_VALUES for count, _ in enumerate(_values(document, 0))):
            raise ValueError(f"a policy holds at most {MAX_VALUES} values, aliases expanded")
    except RecursionError:
        raise ValueError(f"a policy nests at most {MAX_DEPTH} levels") from None
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{where}{_with_advice(str(error.problem))}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"not UTF-8 or UTF-16 text (byte {error.position})") from error
    return document


def _problem(text: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


def _with_advice(problem: str) -> str:
    """Rewords PyYAML's messages for the commonest mistakes, so that they say what to change."""
    if "another document" in problem:
        return "a second document begins; a policy is one, so take out the ---"
    if "undefined alias" in problem or "expected alphabetic or numeric" in problem:
        return f'{plain(problem)}; a pattern that starts with * needs quotes, as in "*spot"'
    return "a tab; YAML needs spaces" if "character '\\t'" in problem else plain(problem)


def _values(value: object, depth: int) -> Iterator[object]:
    """Yields the value and all that it holds, once for each alias that names it."""
    if depth > MAX_DEPTH:
        raise RecursionError
    yield value
    if isinstance(value, dict | list | tuple):  # !!pairs makes tuples
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item, depth + 1)
