"""The rows of all tables, the queries on them, and their answers as Python works them out."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import Any, NamedTuple

CITIES = ["Oslo", "Rome", "Oslo", "Lima"]
COLUMNS = "batch BIGINT, item BIGINT, ts TIMESTAMP, shade INT, amount BIGINT, store INT"
MEASURES = "SUM(amount), COUNT(DISTINCT item), COLLECT_SET(batch)"
START = datetime(2024, 1, 1)


class Row(NamedTuple):
    # The number of the write that brought it.
    batch: int
    item: int
    ts: datetime
    # No cube has it.
    shade: int
    amount: int
    store: int


class Group(NamedTuple):
    rows: int
    amount: int
    items: int
    batches: frozenset[int]


Answer = dict[str, Group]


def make_rows(random: Random, batch: int, count: int) -> list[Row]:
    """Time moves on by an hour in 40 writes. Some rows are late, so a write can span files and segments."""
    return [
        Row(
            batch=batch,
            item=batch * 100 + place,
            ts=START + timedelta(hours=batch // 40 - random.choice([0, 0, 0, 0, 1, 2])),
            shade=random.randrange(3),
            amount=random.randrange(1, 10**9),
            store=(batch + place % 2) % len(CITIES),
        )
        for place in range(count)
    ]


@dataclass(frozen=True)
class Question:
    """A grouping whose answer also names the writes that it has counted, which makes it decidable."""

    key: str
    key_of: Callable[[Row], object]
    clauses: str = ""
    passes: Callable[[Row], bool] = lambda _: True

    def sql(self, table: str) -> str:
        return f"SELECT {self.key}, COUNT(*), {MEASURES} FROM {table} {self.clauses} GROUP BY 1"

    def answer(self, rows: Iterable[Row]) -> Answer:
        groups = defaultdict[str, list[Row]](list)
        for row in filter(self.passes, rows):
            groups[str(self.key_of(row))].append(row)
        return {
            key: Group(
                len(own),
                sum(it.amount for it in own),
                len({it.item for it in own}),
                frozenset(it.batch for it in own),
            )
            for key, own in groups.items()
        }


def read_group(cells: Sequence[Any]) -> Group:
    """Some fronts give numbers and arrays as text."""
    rows, amount, items, batches = cells
    listed = json.loads(batches) if isinstance(batches, str | bytes) else batches
    return Group(int(rows), int(amount), int(items), frozenset(map(int, listed)))


BY_BATCH = Question("batch", lambda row: row.batch)
BY_CITY = Question("city", lambda row: CITIES[row.store], "JOIN common.stores ON store = id")


def choose_question(random: Random, batches: int) -> Question:
    store, since = random.randrange(len(CITIES)), START + timedelta(hours=random.randint(-1, batches // 40))
    return random.choice(
        [
            BY_BATCH,
            BY_CITY,
            Question("store", lambda row: row.store),
            Question("shade", lambda row: row.shade),
            Question(
                "hour(ts)", lambda row: row.ts.hour, f"WHERE store = {store}", lambda row: row.store == store
            ),
            Question(
                "store",
                lambda row: row.store,
                f"WHERE ts >= TIMESTAMP '{since}'",
                lambda row: row.ts >= since,
            ),
        ]
    )
