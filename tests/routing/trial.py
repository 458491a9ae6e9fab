"""Runs statements and queries in a scratch database, and shrinks those that show a difference."""

import time
from collections.abc import Callable
from functools import partial

from routing.cuts import cuts
from routing.difference import Difference, difference
from routing.session import Outcome, Session


class Trial:
    def __init__(self, on: Session, off: Session) -> None:
        self.on, self.off = on, off

    def clear(self) -> None:
        self.on.use("default")
        self.on.run("DROP DATABASE IF EXISTS trial CASCADE", "CREATE DATABASE trial")
        for session in (self.on, self.off):
            session.use("trial")

    def apply(self, statements: list[str]) -> tuple[str, Outcome] | None:
        """Stops at the first statement that fails, and gives it."""
        for statement in statements:
            if (outcome := self.on.attempt(statement)).error_number:
                return statement, outcome
        return None

    def compare(self, query: str) -> Difference | None:
        return difference(query, self.on.attempt(query), self.off.attempt(query))

    def shrink(
        self, statements: list[str], query: str, found: Difference, seconds: float
    ) -> tuple[list[str], str, Difference]:
        """Cuts for as long as a difference of the same kind remains. It leaves any tables behind."""
        deadline = time.monotonic() + seconds

        def differs(query: str) -> bool:
            nonlocal found
            if (now := self.compare(query)) and now.kind == found.kind:
                found = now
                return True
            return False

        def load(statements: list[str]) -> bool:
            self.clear()
            return self.apply(statements) is None

        def shortest(sql: str, holds: Callable[[str], bool]) -> str:
            while shorter := next(
                (it for it in cuts(sql) if time.monotonic() < deadline and holds(it)), None
            ):
                sql = shorter
            return sql

        def holds_with(at: int, *replacement: str) -> bool:
            return load([*statements[:at], *replacement, *statements[at + 1 :]]) and differs(query)

        load(statements)
        query = shortest(query, differs)
        statements = list(statements)
        for at in reversed(range(len(statements))):
            if time.monotonic() < deadline and holds_with(at):
                del statements[at]
        for at in reversed(range(len(statements))):
            if statements[at].startswith(("CREATE CUBE", "INSERT")):
                statements[at] = shortest(statements[at], partial(holds_with, at))
        return statements, query, found
