"""A kind of row in Table Storage: the prefix of its keys, and its type.

Later releases must read every row. Add a field only with a default, and give a renamed field its
stored name with `field(name=...)`.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

#: The partition for rows that belong to no one cluster.
APP = "_app"


@dataclass(frozen=True)
class Kind[T]:
    prefix: str
    type: type[T]

    def __post_init__(self) -> None:
        KINDS.setdefault(self.prefix, self)

    def row(self, key: str) -> str:
        return f"{self.prefix}|{key}"


#: By prefix: those of the modules that have been imported.
KINDS: dict[str, Kind[Any]] = {}


def newest_first(time: datetime) -> str:
    """The start of a key that sorts later times first."""
    return f"{10**10 - int(time.timestamp()):010}"
