"""Reads JSON documents with ijson. A list's items come out one at a time: they may be gigabytes."""

import re
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import ijson

from cli.dumps.limits import MAX_DEPTH, TOO_DEEP
from cli.dumps.objects import NUMBER
from cli.unusable import Unusable
from shared.model.text import plain

#: One object may have this many characters. etcd stores 1.5 MiB at most.
MAX_OBJECT = 8 * 1024**2

_OPTIONS = {"multiple_values": True, "use_float": True}
_STARTS = frozenset({"start_map", "start_array"})
#: ijson refuses the second half of a surrogate pair by itself, but silently reads the first as "?".
_HALF_A_PAIR = re.compile(r"\\u(?<!\\\\u)[dD][89abAB]..[^\\]")
_HALF = "an escape is half of a surrogate pair"
#: The parser words a comma before a closing bracket in one of these ways.
_AFTER_A_COMMA = re.compile("invalid object key|unallowed token")


class InvalidJson(Exception):
    """The text is not JSON. The message says why but not on which line, which ijson never knows."""


class JsonReader:
    """A JsonReader yields each item of a list as a list of one, and any other document whole."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._events: Iterator[tuple[str, Any]] = ijson.basic_parse(
            ijson.from_iter(self._fed(pieces)), **_OPTIONS
        )
        #: These count the lines that the parser has had, and the characters since the last object.
        self.lines, self._object_size = 0, 0
        self._ended = False

    def __iter__(self) -> Iterator[Any]:
        try:
            for event, value in self._events:
                if event == "start_array":  # as `jq .items` and `jq -s` leave it
                    yield from self._array()
                elif event == "start_map":
                    yield (yield from self._object(depth=1))
                else:
                    yield value
        except UnicodeDecodeError:
            raise InvalidJson(_HALF) from None
        except ijson.JSONError as error:
            if self._ended:
                where = f"line {self.lines + 1}"
                raise Unusable(f"the JSON breaks off at {where}. Is it truncated?") from None
            raise InvalidJson(_cause(error)) from None

    def _fed(self, pieces: Iterable[str]) -> Iterator[bytes]:
        """Yields the text as the parser takes it, and keeps count of its lines and size."""
        for piece in filter(None, pieces):
            if self._object_size > MAX_OBJECT:
                limit = f"{MAX_OBJECT // 1024**2} MiB"
                raise Unusable(f"near line {self.lines + 1}, one object is larger than {limit}.")
            self._object_size += len(piece)
            self.lines += piece.count("\n")
            if _HALF_A_PAIR.search(piece):
                raise InvalidJson(_HALF)
            yield piece.encode()
        self._ended = True

    def _array(self) -> Iterator[Any]:
        """Yields the items of a bare array, each of which may be a large list itself."""
        for number, (event, value) in enumerate(
            iter(self._events.__next__, ("end_array", None)), 1
        ):
            if event == "start_map":
                value = yield from self._object(depth=2)
            elif event == "start_array":
                value = _built(self._events, event, 2)
            yield _list_of_one("List", value, number)
        yield []

    def _object(self, depth: int) -> Generator[Any, None, dict[str, Any]]:
        """Yields the object's `items`, if it is a list, and returns the object without them."""
        head: dict[str, Any] = {}
        # The API server's items have no kind, and with sorted keys their list's comes after them.
        waiting = []
        for _, key in iter(self._events.__next__, ("end_map", None)):
            event, value = next(self._events)
            if (key, event) != ("items", "start_array"):
                head[key] = _built(self._events, event, depth + 1) if event in _STARTS else value
                continue
            head["items"] = []
            for number, item in enumerate(self._items(depth + 2), 1):
                if "kind" in head or not isinstance(item, dict) or item.get("kind"):
                    yield _list_of_one(head.get("kind"), item, number)
                else:
                    waiting.append((item, number))
        yield from (_list_of_one(head.get("kind"), *each) for each in waiting)
        self._object_size = 0
        return head

    def _items(self, depth: int) -> Iterator[Any]:
        """Yields each item of the array that has just begun."""
        for event, value in iter(self._events.__next__, ("end_array", None)):
            yield _built(self._events, event, depth) if event in _STARTS else value
            self._object_size = 0


def _list_of_one(kind: object, item: Any, number: int) -> dict[Any, Any]:
    """Wraps an item in a list that has its own list's kind, and its number there."""
    return {"kind": kind or "List", "items": [item], NUMBER: number}


def _built(events: Iterator[tuple[str, Any]], start: str, depth: int) -> Any:
    """Builds the mapping or the list that has just begun.

    ijson's own builders have no limit on depth, and cannot stop between a list's kind and its
    items without taking twice as long.
    """
    if depth > MAX_DEPTH:
        raise Unusable(TOO_DEEP)
    if start == "start_map":
        mapping, key = {}, ""
        for event, value in events:
            if event == "map_key":
                key = value
            elif event == "end_map":
                break
            else:
                mapping[key] = _built(events, event, depth + 1) if event in _STARTS else value
        return mapping
    items = []
    for event, value in events:
        if event == "end_array":
            break
        items.append(_built(events, event, depth + 1) if event in _STARTS else value)
    return items


def _cause(error: Exception) -> str:
    """Returns the parser's reason, and the text that it quotes, on one line."""
    message = error.args[0]
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    reason, near, *_ = *text.split("\n"), ""
    hint = " (is there a trailing comma?)" if _AFTER_A_COMMA.search(reason) else ""
    return plain(reason).rstrip(".") + hint + (f", near `{plain(near)}`" if near.strip() else "")
