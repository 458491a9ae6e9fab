"""Puts the same data and statements to DuckDB, and to Cubegate in each of its ways to run them."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from answers.generate.data import Data
from answers.generate.scenario import Statement
from answers.reference import Reference
from answers.verdict import PLAIN, ROUTED, UNOPTIMIZED, Grade, Verdict, decide
from harness.server import Gateway
from routing.session import Outcome, Session


class _UnoptimizedSession(Session):
    def _connect(self) -> None:
        # A session connects anew when its engine has died.
        super()._connect()
        self.run("SET sql.optimizer = off")


class Court:
    def __init__(self, sessions: dict[str, Session], reference: Reference) -> None:
        self._sessions, self._reference = sessions, reference
        self._data = Data((), (), ())
        self._was_replanned = False

    def load(self, data: Data) -> str:
        """Gives the error of the first statement that fails, if any."""
        self._data = data
        self._reference.load(data.statements(with_cubes=False))
        for session in self._sessions.values():
            session.use("default")
        self._sessions[PLAIN].run("DROP DATABASE IF EXISTS trial CASCADE", "CREATE DATABASE trial")
        for session in self._sessions.values():
            session.use("trial")
        errors = (self._sessions[PLAIN].attempt(it).error for it in data.statements())
        return next(filter(None, errors), "")

    def _attempt(self, session: Session, statement: Statement, tag: int | None) -> Outcome:
        outcome = session.attempt(statement.sql, tag)
        if outcome.warning_count and "planned again" in str(session.run("SHOW WARNINGS")):
            self._was_replanned = True
        if not statement.target or outcome.error_number:
            return outcome
        plain = self._sessions[PLAIN]
        remaining = plain.attempt(f"SELECT * FROM {statement.target}")
        plain.run(f"TRUNCATE TABLE {statement.target}", *self._data.inserts(statement.target))
        return remaining

    def judge(self, statement: Statement, tag: int | None = None) -> Verdict:
        """`routes` knows a statement by its tag."""
        sql, target = statement.duckdb_sql, statement.target
        self._was_replanned = False
        ours = {
            name: self._attempt(session, statement, tag if name == ROUTED else None)
            for name, session in self._sessions.items()
            if name != ROUTED or statement.may_use_cubes and self._data.cubes
        }
        theirs = self._reference.attempt(sql, target)
        verdict = decide(statement, ours, theirs, lambda: self._reference.attempt(sql, target, False))
        if verdict.grade is Grade.RIGHT and self._was_replanned:
            return Verdict(Grade.REPLANNED, outcomes=ours)
        return verdict

    def routes(self) -> dict[int, str]:
        """The engine remembers only its last 1,000 queries."""
        return {tag: it.name for tag, it in self._sessions[ROUTED].routes().items()}


@contextmanager
def open_court(with_unoptimized: bool = True) -> Iterator[Court]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        gateway = stack.enter_context(Gateway(home, "operation.query.timeout=1m"))
        sessions = {PLAIN: stack.enter_context(Session(gateway, "off"))}
        if with_unoptimized:
            sessions[UNOPTIMIZED] = stack.enter_context(_UnoptimizedSession(gateway, "off"))
        sessions[ROUTED] = stack.enter_context(Session(gateway, "auto"))
        yield Court(sessions, stack.enter_context(Reference()))
