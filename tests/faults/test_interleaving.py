"""Two engines change the tables and keep the cubes up, while both are queried all the time.

INTERLEAVING_SEED picks the statements, or `random` does, and INTERLEAVING_ROUNDS says how many there are.
A seed repeats the statements of each thread, but not their timing.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date
from itertools import islice
from random import Random, randrange
from threading import Event

from faults.deployment import CONFLICT, Deployment, Refusal, Session, T, wait_until
from faults.shop import (
    BY_REGION,
    JOINED,
    STORES,
    Query,
    Sale,
    Shop,
    Source,
    Store,
    month,
    sales_of,
    values,
)

SEED = os.environ.get("INTERLEAVING_SEED", "1").replace("random", str(randrange(10**9)))
ROUNDS = int(os.environ.get("INTERLEAVING_ROUNDS", "5"))

MONTHS = range(1, 5)
DAYS = [month(number, day) for number in MONTHS for day in (1, 2, 3, 28)]
# Sales also name stores that the lookup does not have.
SOLD_IN = range(1, 7)
CITIES, REGIONS = ("Köln", "Bonn", "Jena", "東京"), ("west", "east", "north")
WITH_CALENDAR = f"{JOINED} JOIN calendar ON day = d_date"


def deck(dice: Random, cards: list[T]) -> Iterator[T]:
    """Each comes up once before any comes again, so that a short run has them all."""
    while True:
        yield from dice.sample(cards, len(cards))


def some_months(dice: Random) -> tuple[date, date]:
    first = dice.choice(MONTHS)
    return month(first), month(first + dice.randint(1, 2))


def queries(dice: Random) -> Iterator[Query]:
    def draw() -> list[Query]:
        (start, end), year, region = some_months(dice), dice.choice((2023, 2024)), dice.choice(REGIONS)

        def is_in_year(sale: Sale, _: Store) -> bool:
            return sale.day is not None and sale.day.year == year

        return [
            BY_REGION,
            Query("day", lambda sale, _: sale.day),
            Query("store", lambda sale, _: sale.store),
            Query("city", lambda _, it: it.city, f"region = '{region}'", lambda _, it: it.region == region),
            Query(
                "region",
                BY_REGION.key,
                f"day >= DATE '{start}' AND day < DATE '{end}'",
                lambda sale, _: sale.day is not None and start <= sale.day < end,
            ),
            Query("city", lambda _, store: store.city, f"year(day) = {year}", is_in_year),
            Query("store", lambda sale, _: sale.store, "day IS NULL", lambda sale, _: sale.day is None),
            Query("region", BY_REGION.key, f"d_year = {year}", is_in_year, WITH_CALENDAR),
        ]

    while True:
        yield from dice.sample(drawn := draw(), len(drawn))


class Changes:
    """Each method draws a change of the source."""

    def __init__(self, dice: Random) -> None:
        self.dice = dice
        kinds = [self.append, self.append, self.append, self.append_late, self.overwrite, self.overwrite]
        kinds += [self.delete_some, self.delete_batch, self.add_unused_store, self.add_unmatched_store]
        self.kinds = deck(dice, [*kinds, self.add_duplicate_store, self.rewrite_stores, self.reorder_stores])

    def sales(self, batch: int) -> tuple[Sale, ...]:
        """Batch 0 has files that span months, and NULL. Each other has one month."""
        dice = self.dice
        days: list[date | None] = [day for day in DAYS if batch == 0 or day.replace(day=1) == month(batch)]
        days += [None, None] if batch == 0 else []
        buyers = [None, "", *(f"buyer {dice.randrange(known)}" for known in (5, 5, 50, 50, 10**6))]
        return tuple(
            Sale(dice.choice(SOLD_IN), dice.choice(buyers), dice.randint(-99, 9999), dice.choice(days), batch)
            for _ in range(dice.randint(2, 8))
        )

    def store(self, key: int) -> Store:
        return Store(key, self.dice.choice(CITIES), self.dice.choice(REGIONS))

    def append(self, source: Source) -> tuple[Source, str]:
        return source.append(self.sales(self.dice.choice(MONTHS)) + self.sales(self.dice.choice(MONTHS)))

    def append_late(self, source: Source) -> tuple[Source, str]:
        return source.append(self.sales(0))

    def overwrite(self, source: Source) -> tuple[Source, str]:
        return source.overwrite(self.sales(self.dice.choice([0, *MONTHS])))

    def delete_some(self, source: Source) -> tuple[Source, str]:
        store, least = self.dice.choice(SOLD_IN), self.dice.randrange(5000)
        return source.delete(
            f"store = {store} AND amount > {least}", lambda it: it.store == store and it.amount > least
        )

    def delete_batch(self, source: Source) -> tuple[Source, str]:
        batch = self.dice.choice([0, *MONTHS])
        return source.delete(f"batch = {batch}", lambda sale: sale.batch == batch)

    def add_unused_store(self, source: Source) -> tuple[Source, str]:
        return source.add_store(self.store(self.dice.randrange(100, 10**6)))

    def add_unmatched_store(self, source: Source) -> tuple[Source, str]:
        unmatched = sorted({sale.store for sale in source.sales} - {store.id for store in source.stores})
        return (
            source.add_store(self.store(self.dice.choice(unmatched)))
            if unmatched
            else self.rewrite_stores(source)
        )

    def add_duplicate_store(self, source: Source) -> tuple[Source, str]:
        return source.add_store(self.store(self.dice.choice(STORES).id))

    def rewrite_stores(self, source: Source) -> tuple[Source, str]:
        """It drops the added keys, and moves the others to other places."""
        return source.rewrite_stores(tuple(self.store(it.id) for it in STORES))

    def reorder_stores(self, source: Source) -> tuple[Source, str]:
        return source.rewrite_stores(source.stores[::-1])


def chores(dice: Random, alterations: list[tuple[str, str]]) -> Iterator[str]:
    """Each alteration is made and undone in turn."""
    jobs = [f"{verb} CUBE totals{ranged}" for verb in ("BUILD", "REFRESH", "MERGE") for ranged in ("", " {}")]
    others = [
        "BUILD CUBE totals ASYNC",
        "BUILD CUBE yearly",
        "OPTIMIZE TABLE sales",
        "OPTIMIZE TABLE stores",
        "VACUUM",
    ]
    made = set[tuple[str, str]]()
    cards: list[str | tuple[str, str]] = [*jobs, *others, *alterations]
    for card in deck(dice, cards):
        if isinstance(card, str):
            yield card.format("FROM '{}' TO '{}'".format(*some_months(dice)))
        else:
            yield f"ALTER CUBE {card[card in made]}"
            made ^= {card}


# Each user has their own, so that none is made twice.
ALTERATIONS = {
    "ann": [
        ("totals ADD DIMENSION city", "totals DROP DIMENSION city"),
        ("totals ADD MEASURE MAX(amount) AS most", "totals DROP MEASURE most"),
        ("yearly DISABLE", "yearly ENABLE"),
    ],
    "bob": [
        ("totals ADD CUBOID (day)", "totals DROP CUBOID (day)"),
        ("totals DROP MEASURE buyers", "totals ADD MEASURE COUNT(DISTINCT buyer) AS buyers"),
        ("totals SET OPTIONS (merge = 'YEAR')", "totals SET OPTIONS (merge = '')"),
    ],
}


def insist(session: Session, statement: str) -> None:
    """A statement that loses a race, such as DELETE against OPTIMIZE, has done nothing and says so."""

    def succeeds() -> bool:
        try:
            session.run(statement)
        except Refusal as refusal:
            if refusal.number != CONFLICT or "cleanup.grace" in refusal.message:
                raise
            return False
        return True

    wait_until(succeeds)
    print(statement)


class History:
    """Each state of the source. Its changes come one at a time, so their order is known."""

    def __init__(self, first: Source) -> None:
        self.states, self.acknowledged = [first], 0

    def change(self, session: Session, draw: Callable[[Source], tuple[Source, str]]) -> None:
        state, statement = draw(self.states[-1])
        self.states.append(state)
        insist(session, statement)
        self.acknowledged += 1

    def check(self, session: Session, query: Query) -> None:
        first = self.acknowledged
        answer = Counter(session.run(query.text))
        possible = [query.answer(state) for state in self.states[first:]]
        assert answer in possible, f"seed {SEED}, after change {first}: {query.text}"


class Reader:
    def __init__(self, session: Session, history: History, dice: Random) -> None:
        self.session, self.history, self.queries = session, history, queries(dice)
        self.answers, self.routes = 0, dict[str, str]()

    def read(self, stop: Event) -> None:
        while not stop.is_set():
            for query in islice(self.queries, 8):
                self.history.check(self.session, query)
                self.answers += 1
            # The engine remembers only its latest statements.
            self.routes.update(
                self.session.run("SELECT id, route FROM system.queries WHERE statement LIKE '%BY 1'")
            )


def test_each_answer_is_the_sources_at_some_moment_of_its_query(deployment: Deployment) -> None:
    print(f"INTERLEAVING_SEED={SEED} INTERLEAVING_ROUNDS={ROUNDS}")
    deployment.start("cleanup.grace=4s", "cleanup.interval=3s", "job.step.rows=15")
    shop = Shop(deployment.session("ann"), "shop", sales_of(0, *MONTHS))
    shop.run(
        "CREATE TABLE calendar (d_date DATE, d_year INT)",
        f"INSERT INTO calendar {values((day, day.year) for day in DAYS)}",
        f"CREATE CUBE yearly FROM {WITH_CALENDAR} DIMENSIONS (d_year, region)"
        " MEASURES (SUM(amount), COUNT(DISTINCT buyer)) PARTITION BY day EVERY YEAR",
        "ALTER CUBE totals ADD CUBOID (store)",
        "BUILD CUBE totals",
        "BUILD CUBE yearly",
    )
    first_files = {area: deployment.files(area) for area in ("tables", "cubes")}

    def session(user: str) -> Session:
        opened = deployment.session(user)
        opened.run("USE shop")
        return opened

    history, changes, stop = History(shop.source), Changes(Random(f"{SEED} changes")), Event()
    writers = [session(user) for user in ALTERATIONS]
    assert writers[0].engine != writers[1].engine
    keepers = {
        session(user): chores(Random(f"{SEED} {user} keeps"), own) for user, own in ALTERATIONS.items()
    }
    readers = [Reader(session(user), history, Random(f"{SEED} {user} reads")) for user in ALTERATIONS]
    reading: list[Future[None]] = []

    def await_answers(more: int) -> None:
        wanted = [(reader, reader.answers + more) for reader in readers]
        wait_until(lambda: any(it.done() for it in reading) or all(it.answers >= n for it, n in wanted))
        for failed in filter(Future.done, reading):
            failed.result()

    def keep_up(keeper: Session) -> None:
        for statement in islice(keepers[keeper], 3):
            insist(keeper, statement)

    def has_cleaned_up() -> bool:
        insist(writers[1], "VACUUM")
        return all(files - deployment.files(area) for area, files in first_files.items())

    with ThreadPoolExecutor(len(readers) + len(keepers)) as pool:
        try:
            reading += [pool.submit(reader.read, stop) for reader in readers]
            # Whatever the seed, the readers meet a cube that is whole, and one that lacks some rows.
            await_answers(3)
            history.change(writers[1], changes.append)
            await_answers(4)
            for number in range(ROUNDS):
                keeping = [pool.submit(keep_up, keeper) for keeper in keepers]
                for kind in islice(changes.kinds, 3):
                    history.change(changes.dice.choice(writers), kind)
                    await_answers(1)
                for it in keeping:
                    it.result()
                # Otherwise most segments would be stale most of the time, and the source would answer.
                insist(writers[number % 2], "BUILD CUBE totals")
                await_answers(2)
            wait_until(has_cleaned_up, pause=0.2)
            await_answers(4)
        finally:
            stop.set()
        for it in reading:
            it.result()

    routes = Counter(route for reader in readers for route in reader.routes.values())
    print(routes)
    assert routes["cube"] and routes["hybrid"]
    wait_until(lambda: not shop.run("SELECT id FROM system.jobs WHERE state IN ('pending', 'running')"))
    assert shop.run("SELECT kind, state, error, log FROM system.jobs WHERE state <> 'finished'") == []

    # An engine that has cached nothing finds every file that it needs.
    shop.source, newcomer = history.states[-1], session("newcomer")
    shop.check(session=newcomer)
    shop.change(changes.rewrite_stores(shop.source))
    if "buyers" not in shop.run("SHOW CREATE CUBE totals")[0][0]:
        shop.run("ALTER CUBE totals ADD MEASURE COUNT(DISTINCT buyer) AS buyers")
    shop.run("BUILD CUBE totals")
    shop.check("require", newcomer)
