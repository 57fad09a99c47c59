"""Typed rows in one partition, where every write is conditional on what was read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

import msgspec

from shared.model.errors import Conflict, Unreadable
from shared.model.kinds import Kind, newest_first

FORMAT = 1
#: Table Storage takes 100 changes in one transaction; this leaves room for one more group.
BATCH = 90
#: The most rows that it gives in one answer.
PAGE = 1000


@dataclass(frozen=True, slots=True)
class Row:
    key: str
    body: str
    etag: str
    format: int = FORMAT


@dataclass(frozen=True, slots=True)
class Change:
    key: str
    #: None deletes the row.
    body: str | None
    #: None requires that the row does not exist.
    etag: str | None


class Table(Protocol):
    def get(self, partition: str, key: str) -> Row | None: ...

    def query(
        self,
        partition: str,
        prefix: str,
        written_before: datetime | None = None,
        written_after: datetime | None = None,
    ) -> Iterator[Row]: ...

    def between(
        self, partition: str, first: str, after: str, *, page: int = PAGE, bodies: bool = True
    ) -> Iterator[Row]:
        """In the order of their keys, and without `after`. A page is fetched only when needed."""

    def commit(self, partition: str, changes: Sequence[Change]) -> Sequence[str | None]:
        """Makes all the changes or none, and gives the new ETags. Raises Conflict on a race."""


class Transaction:
    """Remembers what it read. A row that was never read is taken to be new.

    A row that cannot be decoded is never overwritten. `on_unreadable` hears of each.
    """

    def __init__(
        self,
        table: Table,
        partition: str,
        on_unreadable: Callable[[str, str, Unreadable], None] | None = None,
    ) -> None:
        self._on_unreadable = on_unreadable
        self._table = table
        self._partition = partition
        self._read: dict[str, tuple[Any, str | None]] = {}
        self._pending: dict[str, Any] = {}

    def get[T](self, kind: Kind[T], key: str = "") -> T | None:
        name = kind.row(key)
        if name not in self._read:
            row = self._table.get(self._partition, name)
            self._read[name] = (self._decode(kind, row), row.etag) if row else (None, None)
        value: T | Unreadable | None = self._pending.get(name, self._read[name][0])
        if isinstance(value, Unreadable):
            raise value
        return value

    def rows[T](
        self,
        kind: Kind[T],
        prefix: str = "",
        *,
        written_before: datetime | None = None,
        written_after: datetime | None = None,
    ) -> Iterator[tuple[str, T | Unreadable]]:
        """The stored rows, in the order of their keys. The caller says what a bad one holds."""
        for row in self._table.query(
            self._partition, kind.row(prefix), written_before, written_after
        ):
            value = self._decode(kind, row)
            self._read[row.key] = (value, row.etag)
            yield row.key.removeprefix(kind.row("")), value

    def each[T](
        self,
        kind: Kind[T],
        prefix: str = "",
        *,
        written_before: datetime | None = None,
        written_after: datetime | None = None,
    ) -> Iterator[tuple[str, T]]:
        """The rows that can be read."""
        for key, value in self.rows(
            kind, prefix, written_before=written_before, written_after=written_after
        ):
            if not isinstance(value, Unreadable):
                yield key, value

    def newest[T](
        self,
        kind: Kind[T],
        since: datetime | None = None,
        until: datetime | None = None,
        *,
        page: int = PAGE,
        where: Callable[[str], bool] | None = None,
    ) -> Iterator[T]:
        """Of a kind keyed by `newest_first`, from these two seconds and those between.

        With `where`, only the keys are listed, and only the rows that it picks are fetched.
        """
        first = kind.row(newest_first(until) if until else "")
        after = kind.row(newest_first(since)) + "}" if since else kind.prefix + "}"
        size = PAGE if where else min(page, PAGE)
        for listed in self._table.between(
            self._partition, first, after, page=size, bodies=not where
        ):
            if where and not where(listed.key.removeprefix(kind.row(""))):
                continue
            row = self._table.get(self._partition, listed.key) if where else listed
            if row and not isinstance(value := self._decode(kind, row), Unreadable):
                yield value

    def unreadable(self, kind: Kind[Any]) -> dict[str, Unreadable]:
        """Of the rows that this transaction has met, by key."""
        start = kind.row("")
        return {
            name.removeprefix(start): value
            for name, (value, _) in self._read.items()
            if isinstance(value, Unreadable) and name.startswith(start)
        }

    def all[T](self, kind: Kind[T], prefix: str = "") -> dict[str, T]:
        return dict(self.each(kind, prefix))

    def put[T](self, kind: Kind[T], key: str, value: T | None) -> None:
        """None deletes. A value equal to the stored one costs no write."""
        name = kind.row(key)
        stored = self._read.get(name, (None, None))[0]
        if isinstance(stored, Unreadable):
            raise stored
        if value == stored:
            self._pending.pop(name, None)
        else:
            self._pending[name] = value

    def forget(self, kind: Kind[Any], key: str = "") -> None:
        """So that the next `get` reads it again."""
        self._read.pop(kind.row(key), None)

    def discard(self, kind: Kind[Any], key: str) -> None:
        """Deletes a row that was met, even an unreadable one. Only on a person's word."""
        self._pending[kind.row(key)] = None

    def commit(self) -> None:
        pending, self._pending = self._pending, {}
        if not pending:
            return
        changes = [
            Change(
                name,
                None if value is None else msgspec.json.encode(value).decode(),
                self._read.get(name, (None, None))[1],
            )
            for name, value in pending.items()
        ]
        etags = self._table.commit(self._partition, changes)
        for (name, value), etag in zip(pending.items(), etags, strict=True):
            self._read[name] = (value, None if value is None else etag)

    def commit_if_full(self) -> None:
        if len(self._pending) >= BATCH:
            self.commit()

    def _decode[T](self, kind: Kind[T], row: Row) -> T | Unreadable:
        if row.format > FORMAT:
            error = Unreadable(f"Row {row.key} has format {row.format}: it needs a newer nodemend.")
        else:
            try:
                return msgspec.json.decode(row.body, type=kind.type)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as cause:
                error = Unreadable(f"Row {row.key} cannot be read: {cause}")
        if self._on_unreadable:
            self._on_unreadable(self._partition, row.key, error)
        return error


def retrying[T](work: Callable[[], T], times: int = 10) -> T:
    """Runs a read, a change and a commit again when another writer came between them."""
    for _ in range(times - 1):
        try:
            return work()
        except Conflict:
            continue
    return work()
