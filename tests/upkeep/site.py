"""A gateway with one open session, and the tables that most of these tests use."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from harness.server import Gateway, Rows
from routing.session import Session

# Each month is a file. Each q is a power of two, so a sum tells which rows were counted.
SALES = [
    "CREATE TABLE stores (id INT, city STRING)",
    "INSERT INTO stores VALUES (1, 'Oslo'), (2, 'Rome')",
    "CREATE TABLE sales (store INT, buyer STRING, q INT) PARTITIONED BY (day DATE)",
    "INSERT INTO sales VALUES (1, 'ann', 1, '2024-01-01'), (2, 'bob', 2, '2024-01-01'),"
    " (1, 'bob', 4, '2024-02-01'), (2, 'bob', 8, '2024-03-01')",
    "CREATE CUBE c FROM sales JOIN stores ON store = id DIMENSIONS (day, store)"
    " MEASURES (SUM(q), COUNT(DISTINCT buyer)) PARTITION BY day",
]
TOTAL = "SELECT SUM(q) FROM sales"
BY_CITY = (
    "SELECT city, SUM(q), COUNT(DISTINCT buyer) FROM sales JOIN stores ON store = id GROUP BY city ORDER BY 1"
)
CITIES = [("Oslo", 5, 2), ("Rome", 10, 1)]
ENDLESS = "SELECT MAX(value % 7) AS id FROM generate_series(1, 9000000000000000000)"


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def contents(folder: Path) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


class Site:
    def __init__(self, home: Path, *settings: str) -> None:
        with ExitStack() as stack:
            self.gateway = stack.enter_context(Gateway(home, "engine.threads=2", *settings))
            self.session = stack.enter_context(Session(self.gateway, "auto"))
            self.stop = stack.pop_all().close
        self.warehouse = home / "warehouse"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(self, *statements: str) -> Rows:
        return self.session.run(*statements)

    def column(self, query: str) -> list[Any]:
        return [value for (value,) in self.run(query)]

    def value(self, query: str) -> Any:
        (value,) = self.column(query)
        return value

    def error(self, statement: str) -> str:
        outcome = self.session.attempt(statement)
        assert outcome.error_number, f"{statement} gave {outcome.rows}"
        assert not outcome.is_breakdown, outcome.error
        return outcome.error

    def routed(self, query: str) -> tuple[str, Rows]:
        rows = self.run(f"/* 0 */ {query}")
        return self.session.routes()[0].name, rows

    def statuses(self) -> list[str]:
        """Of the segments of the cube c, by time."""
        return self.column("SELECT status FROM system.segments WHERE cube_name = 'c' ORDER BY range_start")

    def job(self, job: str) -> dict[str, Any]:
        found = self.session.attempt(f"SELECT * FROM system.jobs WHERE id = '{job}'")
        return {str(column[0]): value for column, value in zip(found.columns, found.rows[0], strict=True)}

    def await_job(self, job: str, state: str = "finished") -> dict[str, Any]:
        wait_until(lambda: self.job(job)["state"] in (state, "finished", "failed", "canceled"))
        found = self.job(job)
        assert found["state"] == state, found
        return found

    def await_log(self, job: str, text: str) -> None:
        wait_until(lambda: text in self.job(job)["log"])

    def create_endless(self, cube: str) -> None:
        """A cube whose builds never end, until `make_finite`."""
        self.run(
            f"CREATE VIEW {cube}_lookup AS {ENDLESS}",
            f"CREATE CUBE {cube} FROM sales JOIN {cube}_lookup ON store = id DIMENSIONS (store)",
        )

    def make_finite(self, cube: str) -> None:
        self.run(f"CREATE OR REPLACE VIEW {cube}_lookup AS SELECT CAST(id AS BIGINT) AS id FROM stores")

    def block(self, cube: str = "slow") -> str:
        """Gives the id of a job that keeps running."""
        self.create_endless(cube)
        job = str(self.value(f"BUILD CUBE {cube} ASYNC"))
        self.await_log(job, "Step 2")
        return job

    def job_engines(self) -> list[dict[str, str]]:
        return [engine for engine in self.gateway.listed("engine") if engine["share_level"] == "JOB"]
