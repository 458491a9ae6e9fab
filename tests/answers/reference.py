"""DuckDB, in a process of its own, since a generated query can crash it or keep it busy for good."""

import multiprocessing
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Self

import duckdb

from routing.session import Outcome

_SECONDS = 20
# Its errors have no numbers, and a session's are all above this.
_FAILED = 1


def _open(setup: list[str]) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "threads": 1,
            "memory_limit": "1GB",
            "default_null_order": "nulls_first_on_asc_last_on_desc",
            "autoinstall_known_extensions": False,
        }
    )
    for statement in setup:
        database.execute(statement)
    return database


def _serve(pipe: Connection) -> None:
    database, loaded = None, None
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            setup, statements, undoing = pipe.recv()
            if database is None or setup != loaded:
                database, loaded = _open(setup), setup
            try:
                for statement in statements:
                    database.execute(statement)
                pipe.send(Outcome(rows=database.fetchall()))
            except (duckdb.Error, OverflowError) as error:
                pipe.send(Outcome(error_number=_FAILED, error=str(error).partition("\n")[0]))
                # An internal error leaves the database unusable.
                if undoing or isinstance(error, duckdb.InternalException | duckdb.FatalException):
                    database = None
                continue
            for statement in undoing:
                database.execute(statement)


class Reference:
    def __init__(self) -> None:
        self._setup: list[str] = []
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def load(self, setup: list[str]) -> None:
        self._setup = setup

    def attempt(self, sql: str, target: str = "", is_optimized: bool = True) -> Outcome:
        """With a `target`, it gives the rows that the statement leaves there, and then undoes it."""
        statements = ["BEGIN", sql, f"SELECT * FROM {target}"] if target else [sql]
        undoing = ["ROLLBACK"] if target else []
        if not is_optimized:
            statements, undoing = (
                ["PRAGMA disable_optimizer", *statements],
                [*undoing, "PRAGMA enable_optimizer"],
            )
        with suppress(EOFError, ConnectionError):
            self._pipe.send((self._setup, statements, undoing))
            if self._pipe.poll(_SECONDS):
                outcome: Outcome = self._pipe.recv()
                return outcome
        self._stop()
        self._start()
        return Outcome(error_number=_FAILED, error="DuckDB crashed or did not finish")
