"""A user who goes from front to front, and has each answer judged."""

import time
from collections.abc import Iterator
from itertools import count, cycle
from random import Random

from chaos.failures import Failure
from chaos.fronts import FRONTS, Login, Rows, Session
from chaos.ledger import Ledger, Wrong
from chaos.questions import Question
from chaos.site import PASSWORDS, Site
from chaos.tally import Tally
from faults.deployment import wait_until

STATEMENTS_PER_SESSION = 8
# Longer than any one fault.
SLOW_SECONDS = 12
_tags = count()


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
        values = (f"({it.batch}, {it.item}, '{it.ts}', {it.shade}, {it.amount}, {it.store})" for it in rows)
        try:
            self.run(f"INSERT INTO {ledger.table} VALUES {', '.join(values)}")
        except Failure as failure:
            self._tally.count(
                "Writes", "INSERT, refused" if failure.did_nothing else "INSERT, outcome unknown"
            )
            if failure.did_nothing:
                ledger.refuse(batch)
            raise
        ledger.acknowledge(batch)
        self._tally.count("Writes", "INSERT, acknowledged")
