"""Table Storage for work that cannot wait for it."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from shared.model.errors import Conflict, TableDown, Unavailable
from shared.table.transaction import PAGE, Change, Row, Table
from shared.threads import within


class HurriedTable:
    """All of its calls together get so many seconds. A write that it gives up on may still land."""

    def __init__(self, table: Table, now: Callable[[], datetime], seconds: float) -> None:
        self._table, self._now, self._left = table, now, seconds

    def get(self, partition: str, key: str) -> Row | None:
        return self._call(lambda: self._table.get(partition, key))

    def query(
        self,
        partition: str,
        prefix: str,
        written_before: datetime | None = None,
        written_after: datetime | None = None,
    ) -> Iterator[Row]:
        return iter(
            self._call(
                lambda: list(self._table.query(partition, prefix, written_before, written_after))
            )
        )

    def between(
        self, partition: str, first: str, after: str, *, page: int = PAGE, bodies: bool = True
    ) -> Iterator[Row]:
        rows = self._table.between(partition, first, after, page=page, bodies=bodies)
        return iter(self._call(lambda: list(rows)))

    def commit(self, partition: str, changes: Sequence[Change]) -> Sequence[str | None]:
        return self._call(lambda: self._table.commit(partition, changes))

    def _call[T](self, call: Callable[[], T]) -> T:
        if self._left <= 0:
            raise TableDown("Table Storage did not answer in time.")
        began = self._now()
        try:
            return within(self._left, "Table Storage", call)
        except Conflict:
            raise
        except Unavailable as error:
            raise TableDown(str(error)) from error
        finally:
            self._left -= (self._now() - began).total_seconds()
