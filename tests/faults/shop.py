"""A small star schema, and what queries on it must answer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple, Self

from faults.deployment import Rows, Session


class Sale(NamedTuple):
    store: int
    buyer: str | None
    amount: int
    day: date | None
    # The table's partition. Each write makes one file for each.
    batch: int


class Store(NamedTuple):
    id: int
    city: str
    region: str


STORES = (Store(1, "Köln", "west"), Store(2, "Bonn", "west"), Store(3, "Jena", "east"))
JOINED = "sales JOIN stores ON store = id"


def month(number: int, day: int = 1) -> date:
    """Month 1 is November 2023, so that a few months span two years."""
    return date(2023 + (number + 9) // 12, (number + 9) % 12 + 1, day)


def literal(value: object) -> str:
    return "NULL" if value is None else f"DATE '{value}'" if isinstance(value, date) else repr(value)


def values(rows: Iterable[tuple[object, ...]]) -> str:
    return "VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in rows)


def sales_of(*months: int, tag: str = "first") -> tuple[Sale, ...]:
    """Three rows for each month, where 0 is NULL. Each has a new buyer, which adds to the dictionary."""
    return tuple(
        Sale(
            store,
            buyer,
            100 * number + 10 * store + len(tag),
            month(number, store) if number else None,
            number,
        )
        for number in months
        for store, buyer in ((1, "regular"), (2, f"{tag} {number}"), (3, f"{tag} {number + 1}"))
    )


@dataclass(frozen=True)
class Source:
    """What the tables hold. Each change also gives the statement that makes it."""

    sales: tuple[Sale, ...] = ()
    stores: tuple[Store, ...] = STORES

    def append(self, rows: tuple[Sale, ...]) -> tuple[Self, str]:
        return replace(self, sales=self.sales + rows), f"INSERT INTO sales {values(rows)}"

    def overwrite(self, rows: tuple[Sale, ...]) -> tuple[Self, str]:
        batches = {row.batch for row in rows}
        kept = tuple(sale for sale in self.sales if sale.batch not in batches)
        return replace(
            self, sales=kept + rows
        ), f"INSERT OVERWRITE TABLE sales PARTITION (batch) {values(rows)}"

    def delete(self, condition: str, holds: Callable[[Sale], bool]) -> tuple[Self, str]:
        kept = tuple(sale for sale in self.sales if not holds(sale))
        return replace(self, sales=kept), f"DELETE FROM sales WHERE {condition}"

    def add_store(self, store: Store) -> tuple[Self, str]:
        return replace(self, stores=(*self.stores, store)), f"INSERT INTO stores {values([store])}"

    def rewrite_stores(self, stores: tuple[Store, ...]) -> tuple[Self, str]:
        return replace(self, stores=stores), f"INSERT OVERWRITE TABLE stores {values(stores)}"


@dataclass(frozen=True)
class Query:
    """Counts and sums the joined rows that fit a condition, and counts their buyers."""

    group: str
    key: Callable[[Sale, Store], object]
    condition: str = "true"
    holds: Callable[[Sale, Store], bool] = lambda sale, store: True
    tables: str = JOINED

    @property
    def text(self) -> str:
        return (
            f"SELECT {self.group}, COUNT(*), SUM(amount), COUNT(DISTINCT buyer)"
            f" FROM {self.tables} WHERE {self.condition} GROUP BY 1"
        )

    def answer(self, source: Source) -> Counter[tuple[Any, ...]]:
        groups = defaultdict(list)
        for sale in source.sales:
            for store in source.stores:
                if sale.store == store.id and self.holds(sale, store):
                    groups[self.key(sale, store)].append(sale)
        return Counter(
            (key, len(sales), sum(it.amount for it in sales), len({it.buyer for it in sales} - {None}))
            for key, sales in groups.items()
        )


# Its distinct counts span segments, and its groups come from the lookup.
BY_REGION = Query("region", lambda sale, store: store.region)


class Shop:
    """The tables and the cube `totals` in a database of their own."""

    def __init__(self, session: Session, database: str, sales: tuple[Sale, ...]) -> None:
        self.session, self.database, self.source = session, database, Source()
        session.run(
            f"CREATE DATABASE {database}",
            f"USE {database}",
            "CREATE TABLE stores (id INT, city STRING, region STRING)",
            f"INSERT INTO stores {values(STORES)}",
            "CREATE TABLE sales (store INT, buyer STRING, amount BIGINT, day DATE)"
            " PARTITIONED BY (batch INT)",
            f"CREATE CUBE totals FROM {JOINED} DIMENSIONS (store, day)"
            " MEASURES (SUM(amount) AS total, COUNT(DISTINCT buyer) AS buyers) PARTITION BY day",
        )
        self.change(self.source.append(sales))

    def run(self, *statements: str, session: Session | None = None) -> Rows:
        return (session or self.session).run(f"USE {self.database}", *statements)

    def change(self, change: tuple[Source, str], session: Session | None = None) -> None:
        self.run(change[1], session=session)
        self.source = change[0]

    def segments(self) -> dict[str, str]:
        """By id: the months, the number of fact rows, and the status unless it is ready."""
        described = {}
        for _, _, segment, status, rows, _, _, start, end, *_ in self.run("SHOW SEGMENTS FROM totals"):
            months = [str(it) for it in range(1, 100) if start and start.date() <= month(it) < end.date()]
            described[segment] = f"{'+'.join(months) or 'NULL'}: {rows} {status}".removesuffix(" ready")
        return described

    def layout(self) -> list[str]:
        return sorted(self.segments().values())

    def check(self, routing: str = "auto", session: Session | None = None) -> None:
        """The table has each row once, and so has an answer, which with `require` is the cube's alone."""
        session = session or self.session
        stored = self.run("SET cube.routing = auto", "SELECT * FROM sales", session=session)
        assert Counter(stored) == Counter(self.source.sales)
        session.run(f"SET cube.routing = {routing}")
        assert Counter(session.run(BY_REGION.text)) == BY_REGION.answer(self.source)
        session.run("SET cube.routing = auto")
