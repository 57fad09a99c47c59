"""Defines how each kind of row in Table Storage is keyed and typed.

Later releases must read every row. Add a field only with a default, and give a renamed field its
stored name with `field(name=...)`.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

#: This is the partition for rows that belong to no one cluster.
APP = "_app"


@dataclass(frozen=True)
class Kind[T]:
    """A Kind is one kind of row: the prefix of its keys, and the type of its body."""

    prefix: str
    type: type[T]

    def __post_init__(self) -> None:
        KINDS.setdefault(self.prefix, self)

    def row(self, key: str) -> str:
        """Returns the row key for this key of this kind."""
        return f"{self.prefix}|{key}"


#: Holds, by prefix, the kinds of the modules that have been imported.
KINDS: dict[str, Kind[Any]] = {}


def newest_first(time: datetime) -> str:
    """Returns the start of a key that sorts later times first."""
    return f"{10**10 - int(time.timestamp()):010}"
