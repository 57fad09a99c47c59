"""Table Storage: ETags, atomic batches and the service's limits."""

import re
from collections import defaultdict
from copy import replace
from itertools import batched, count

from shared.model.errors import Conflict
from shared.table.transaction import Row

_BAD_KEY = re.compile(r"[/\\#?\x00-\x1f\x7f-\x9f]")
#: 1 MiB of UTF-16.
_MOST_CHARACTERS = 2**19


class MemoryTable:
    def __init__(self, clock):
        self._clock = clock
        self._etags = count(1)
        self._written = {}
        self.partitions = defaultdict(dict)
        #: Every change that landed, oldest first.
        self.changes = []
        #: The key of each row that was sent with its body. A test may clear it.
        self.fetched = []

    def get(self, partition, key):
        self.fetched.append(key)
        return self.partitions[partition].get(key)

    def get_many(self, partition, keys):
        assert 0 < len(keys) <= 12, "a filter may hold 15 comparisons"
        return {key: row for key in keys if (row := self.get(partition, key))}

    def query(self, partition, prefix, written_before=None, written_after=None):
        rows = self.partitions[partition]
        keys = sorted(key for key in rows if key.startswith(prefix))
        if written_before:
            keys = [key for key in keys if self._written[partition, key] < written_before]
        if written_after:
            keys = [key for key in keys if self._written[partition, key] > written_after]
        self.fetched += keys
        return iter([rows[key] for key in keys])

    def between(self, partition, first, after, *, page=1000, bodies=True):
        assert 0 < page <= 1000
        rows = self.partitions[partition]
        for keys in batched(
            sorted(key for key in rows if first <= key < after), page, strict=False
        ):
            self.fetched += keys if bodies else ()
            yield from [rows[key] if bodies else replace(rows[key], body="") for key in keys]

    def commit(self, partition, changes):
        rows = self.partitions[partition]
        assert 0 < len(changes) == len({change.key for change in changes}) <= 100
        for change in changes:
            assert not _BAD_KEY.search(partition + change.key), change.key
            assert len(change.body or "") < _MOST_CHARACTERS, change.key
            assert change.body or change.etag, f"{change.key} is deleted without an ETag"
            stored = rows.get(change.key)
            if change.etag != (stored.etag if stored else None):
                raise Conflict("A row was changed by another writer.")
        self.changes += changes
        return [self.write(partition, change.key, change.body) for change in changes]

    def write(self, partition, key, body, **row):
        """Unconditional, as the app never is."""
        if body is None:
            del self.partitions[partition][key]
            return None
        etag = str(next(self._etags))
        self.partitions[partition][key] = Row(key, body, etag, **row)
        self._written[partition, key] = self._clock.now
        return etag
