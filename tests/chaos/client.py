"""A user who goes from front to front, and has each answer judged."""

import time
from collections.abc import Iterator
from itertools import count, cycle
from random import Random

from chaos.failures import CANCELED, SILENT, TIMED_OUT, Failure
from chaos.fronts import FRONTS, Login, Rows, Session
from chaos.ledger import Ledger, Wrong
from chaos.questions import Question, Row
from chaos.site import PASSWORDS, Site
from chaos.tally import Tally
from faults.deployment import wait_until

STATEMENTS_PER_SESSION = 8
# Longer than any one fault.
SLOW_SECONDS = 12
_tags = count()
ENDLESS_JOINS = [
    f"SELECT COUNT(*) FROM range(200000) a JOIN range(10000000000) b ON {condition}"
    for condition in (
        "a.value + b.value = -5",
        "a.value BETWEEN -b.value AND -b.value + 1",
        "a.value % 2 = b.value % 2 AND a.value + b.value < 0",
    )
]


def _insert(ledger: Ledger, rows: list[Row]) -> str:
    values = (f"({it.batch}, {it.item}, '{it.ts}', {it.shade}, {it.amount}, {it.store})" for it in rows)
    return f"INSERT INTO {ledger.table} VALUES {', '.join(values)}"


class Client:
    """For one thread. A failure is counted, and ends the session."""

    def __init__(self, site: Site, tally: Tally, user: str, seed: str, **settings: str) -> None:
        self.user, self.random = user, Random(seed)
        self._site, self._tally, self._settings = site, tally, settings
        self._fronts: Iterator[str] = cycle(self.random.sample(list(FRONTS), len(FRONTS)))
        self._session: Session | None = None
        self.front, self._statements = "", 0

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def _failed(self, failure: Failure, statement: str) -> None:
        self.close()
        report = f"{self.user} on {self.front}: {statement[:200]}: {failure}"
        self._tally.count("Errors", failure.kind)
        self._tally.count("Damage", "errors that name it", "damaged" in str(failure))
        if failure.is_excused:
            self._tally.note(report)
        else:
            self._tally.find(f"an error that no fault excuses, for {report}")

    def connect(self) -> Session:
        if self._statements >= STATEMENTS_PER_SESSION:
            self.close()
        if not self._session:
            self.front, self._statements = next(self._fronts), 0
            settings = {
                "sql.dialect": "hive",
                "cube.routing": self.random.choice(["auto"] * 5 + ["off"]),
                "query.cache.enabled": self.random.choice(["true", "false"]),
                **self._settings,
            }
            try:
                login = Login(self.user, PASSWORDS[self.user], self._site.any_gateway, settings)
                self._session = FRONTS[self.front](login)
            except Failure as failure:
                self._failed(failure, "login")
                raise
        return self._session

    def run(self, statement: str) -> Rows:
        session = self.connect()
        self._statements += 1
        began = time.monotonic()
        try:
            return session.run(statement)
        except Failure as failure:
            self._failed(failure, statement)
            raise
        finally:
            if (seconds := time.monotonic() - began) > SLOW_SECONDS:
                self._tally.note(f"SLOW: {seconds:.0f} s for {self.user}'s {statement[:200]}")

    def insist(self, statement: str) -> Rows:
        """Repeats it after errors that a fault would excuse: timeouts also run out on a busy machine."""

        def attempt() -> list[Rows]:
            try:
                return [self.run(statement)]
            except Failure as failure:
                if not failure.is_excused:
                    raise
                return []

        return wait_until(attempt, pause=0.5)[0]

    def ask(self, ledger: Ledger, question: Question, insist: bool = False) -> None:
        self.connect()
        tag, due = next(_tags), ledger.certain()
        query = f"/* {tag} */ {question.sql(ledger.table)}"
        rows = self.insist(query) if insist else self.run(query)
        self._tally.count("Answers by front", self.front)
        self._tally.answered.add(tag)
        try:
            ledger.judge(question, due, rows)
        except Wrong as wrong:
            self._tally.find(f"a wrong answer for {self.user} on {self.front}: {wrong}\n  {query}")
            self._tally.note(f"  its rows were {rows}")

    def insert(self, ledger: Ledger) -> None:
        self.connect()
        batch, rows = ledger.begin(self.random.randint(2, 6))
        try:
            self.run(_insert(ledger, rows))
        except Failure as failure:
            self._tally.count(
                "Writes", "INSERT, refused" if failure.did_nothing else "INSERT, outcome unknown"
            )
            if failure.did_nothing:
                ledger.refuse(batch)
            raise
        ledger.acknowledge(batch)
        self._tally.count("Writes", "INSERT, acknowledged")

    def transact(self, *ledgers: Ledger) -> None:
        """Each table's write takes two statements. Only `COMMIT` may show them, and then in all tables."""
        self.close()
        self.connect()
        # A call of REST has no session.
        if self.front == "REST":
            return
        self._statements = -STATEMENTS_PER_SESSION
        writes = [(it, *it.begin(self.random.randint(2, 6), is_held=True)) for it in ledgers]
        self.run("BEGIN")
        for ledger, batch, rows in writes:
            self.run(_insert(ledger, rows[:1]))
            self.run(_insert(ledger, rows[1:]))
            own = self.run(f"SELECT COUNT(*), SUM(amount) FROM {ledger.table} WHERE batch = {batch}")
            if [[int(cell or 0) for cell in it] for it in own] != [
                [len(rows), sum(it.amount for it in rows)]
            ]:
                self._tally.find(f"a transaction on {self.front} sees {own} of its write {batch}: {rows}")
        ending = self.random.choice(["committed", "committed", "rolled back", "left open"])
        if ending == "committed":
            self._commit({ledger: batch for ledger, batch, _ in writes})
        elif ending == "rolled back":
            self.run("ROLLBACK")
        self.close()
        self._tally.count("Transactions", ending)

    def _commit(self, batches: dict[Ledger, int]) -> None:
        self._tally.commits.append(batches)
        for ledger, batch in batches.items():
            ledger.release(batch)
        try:
            self.run("COMMIT")
        except Failure as failure:
            self._tally.count("Transactions", "refused" if failure.did_nothing else "outcome unknown")
            for ledger, batch in batches.items() if failure.did_nothing else ():
                ledger.refuse(batch)
            raise
        for ledger, batch in batches.items():
            ledger.acknowledge(batch)

    def stop_a_join(self) -> None:
        """That it has stopped shows at the end, when engines must rest."""
        join, seconds = self.random.choice(ENDLESS_JOINS), self.random.uniform(0.05, 1)
        has_timeout = self.random.random() < 0.3
        self._settings["operation.query.timeout"] = f"{round(seconds * 1000)}ms" if has_timeout else "1h"
        session = self.connect()
        try:
            session.run(join) if has_timeout else session.give_up(join, seconds)
            self._tally.find(f"no error has ended this, for {self.user} on {self.front}: {join}")
        except Failure as failure:
            ends = {TIMED_OUT: "timed out"} if has_timeout else {CANCELED: "canceled", SILENT: "hung up on"}
            if failure.kind in ends:
                self._tally.count("Endless joins", ends[failure.kind])
            else:
                self._failed(failure, join)
        self.close()
