"""The Table adapter against Azurite."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from shared.model.errors import Conflict
from shared.table.transaction import MOST_KEYS, Change

pytestmark = pytest.mark.sandbox


@pytest.fixture
def table(services):
    return services.table


@pytest.fixture
def partition():
    return uuid.uuid4().hex


def bodies(table, partition, prefix="row|"):
    return {row.key: row.body for row in table.query(partition, prefix)}


def test_the_etag_of_a_write_is_that_of_a_read_and_allows_one_more_write(table, partition):
    (etag,) = table.commit(partition, [Change("row|a", "first", None)])
    (listed,) = table.query(partition, "row|")
    assert table.get(partition, "row|a").etag == listed.etag == etag

    table.commit(partition, [Change("row|a", "second", etag)])

    for stale in (Change("row|a", "third", etag), Change("row|a", None, etag)):
        with pytest.raises(Conflict):
            table.commit(partition, [stale])
    assert bodies(table, partition) == {"row|a": "second"}


def test_a_late_write_does_not_bring_a_deleted_row_back(table, partition):
    (etag,) = table.commit(partition, [Change("row|a", "claim", None)])
    table.commit(partition, [Change("row|a", None, etag)])

    with pytest.raises(Conflict):
        table.commit(partition, [Change("row|a", "late", etag)])

    assert table.get(partition, "row|a") is None


@pytest.mark.parametrize("exists", [False, True], ids=["insert", "update"])
def test_of_twenty_writers_one_wins(table, partition, exists):
    etag = table.commit(partition, [Change("row|a", "", None)])[0] if exists else None

    def write(writer):
        try:
            table.commit(partition, [Change("row|a", writer, etag)])
        except Conflict:
            return None
        return writer

    with ThreadPoolExecutor(20) as pool:
        winners = list(filter(None, pool.map(write, map(str, range(20)))))

    assert winners == [table.get(partition, "row|a").body]


def test_a_batch_with_one_stale_change_changes_nothing(table, partition):
    rows = {"row|kept": "1", "row|spared": "2", "row|taken": "3"}
    kept, spared, _ = table.commit(partition, [Change(k, body, None) for k, body in rows.items()])
    batch = [
        Change("row|new", "4", None),
        Change("row|kept", "changed", kept),
        Change("row|spared", None, spared),
        Change("row|taken", "mine", None),
    ]

    with pytest.raises(Conflict):
        table.commit(partition, batch)

    assert bodies(table, partition) == rows


def test_a_row_far_over_64_kib_keeps_its_text_and_leaves_none_behind(table, partition):
    text = "a" + "\N{COLLISION SYMBOL}" * 70_000 + "".join(f"é{n}節" for n in range(20_000))

    (etag,) = table.commit(partition, [Change("row|a", text, None)])
    assert table.get(partition, "row|a").body == text

    table.commit(partition, [Change("row|a", "short", etag)])
    assert table.get(partition, "row|a").body == "short"


def test_a_query_reads_past_a_page_of_a_thousand_rows_and_only_its_own_kind(table, partition):
    keys = [f"row|{number:04}" for number in range(1050)]
    changes = [Change(key, "x", None) for key in (*keys, "rov|1", "row}1", "rows|1")]
    for first in range(0, len(changes), 100):
        table.commit(partition, changes[first : first + 100])

    assert list(bodies(table, partition)) == keys


@pytest.mark.parametrize("name", ["o'brien", "''", "x' or RowKey ne '", 'a "b" @first 100%'])
def test_quotes_in_a_key_are_only_text(table, partition, name):
    key = f"row|{name}"
    etag, _ = table.commit(partition, [Change(key, "1", None), Change("row|z", "other", None)])

    (etag,) = table.commit(partition, [Change(key, "2", etag)])

    assert table.get(partition, key).body == "2"
    assert bodies(table, partition, prefix=key) == {key: "2"}
    table.commit(partition, [Change(key, None, etag)])
    assert bodies(table, partition) == {"row|z": "other"}


def test_a_range_of_keys_is_read_a_page_at_a_time(table, partition):
    table.commit(partition, [Change(f"row|{number}", "body", None) for number in range(8)])

    rows = list(table.between(partition, "row|2", "row|7", page=2))
    keys = list(table.between(partition, "row|2", "row}", bodies=False))

    assert [(row.key, row.body) for row in rows] == [(f"row|{n}", "body") for n in range(2, 7)]
    assert [(row.key, row.body) for row in keys] == [(f"row|{n}", "") for n in range(2, 8)]


def test_as_many_rows_as_a_filter_can_name_are_read_in_one_call(table, partition):
    stored = [f"row|{number:02}" for number in range(0, 30, 2)] + ["row|it's"]
    table.commit(partition, [Change(key, key, None) for key in stored])
    asked = [f"row|{number:02}" for number in range(MOST_KEYS - 1)] + ["row|it's"]

    found = table.get_many(partition, asked)

    assert {key: row.body for key, row in found.items()} == {k: k for k in asked if k in stored}
