"""A warehouse with many cubes and a long log, against one that has only the cube that is queried."""

import time
from itertools import count
from pathlib import Path

from duckdb import DuckDBPyConnection

from bench.gateway import REQUIRE, uncached_gateway
from bench.report import require_equal, verdict
from bench.rounds import medians_in_turns
from harness.server import Gateway

CUBES = 1_000
COMMITS = 10_000
ROUNDS = 20
# A starting engine replays the commits since the last checkpoint, so a log that ends on one would flatter it.
_CHECKPOINT_INTERVAL = 100
_FACTS = "SELECT n % 10 AS store, n % 7 AS weekday, n AS amount FROM generate_series(1, 1000) AS numbers (n)"
_QUERY = "SELECT store, SUM(amount) AS total FROM facts_0 WHERE weekday < 5 GROUP BY store ORDER BY store"


def _commits(gateway: Gateway) -> int:
    """The number of the last one, since the clean-up removes old ones."""
    return max(int(it.name.split(".")[0]) for it in (gateway.home / "warehouse/catalog").glob("[0-9]*.json"))


def _add_cubes(gateway: Gateway, cubes: int) -> None:
    statements = []
    for at in range(cubes):
        statements += [
            f"CREATE TABLE facts_{at} AS {_FACTS}",
            f"CREATE CUBE cube_{at} FROM facts_{at} DIMENSIONS (store, weekday) MEASURES (SUM(amount))",
            f"BUILD CUBE cube_{at}",
        ]
    *_, statuses = gateway.run(*statements, "SELECT status, COUNT(*) FROM system.cubes GROUP BY 1")
    if statuses.rows != [("ready", cubes)]:
        raise SystemExit(f"Expected {cubes} ready cubes, but there are {statuses.rows}.")


def _add_commits(gateway: Gateway, least: int) -> None:
    """Each adds a file to a table without a cube, so the catalog grows with them."""
    gateway.run("CREATE TABLE events (id INT)")
    made = _commits(gateway)
    missing = max(1, least - made)
    missing += (_CHECKPOINT_INTERVAL // 2 - made - missing) % _CHECKPOINT_INTERVAL
    gateway.run(*(f"INSERT INTO events VALUES ({it})" for it in range(missing)))
    if _commits(gateway) < least:
        raise SystemExit(f"Expected {least} commits, but there are {_commits(gateway)}.")


def measure(folder: Path, reference: DuckDBPyConnection, scale: float, runs: int) -> None:
    """A scale below 1 shrinks the large warehouse. All times are medians."""
    expected = reference.execute(f"WITH facts_0 AS ({_FACTS}) {_QUERY}").fetchall()
    cubes, commits = (max(1, round(it * min(1, scale))) for it in (CUBES, COMMITS))
    users = (f"new-{it}" for it in count())

    def first_answer(gateway: Gateway) -> list[float]:
        """From the start of a client to its exit."""
        started = time.perf_counter()
        _, answer = gateway.run(REQUIRE, _QUERY, user=next(users))
        milliseconds = (time.perf_counter() - started) * 1000
        require_equal("A first answer", answer.rows, expected)
        return [milliseconds]

    def warm_answers(gateway: Gateway) -> list[float]:
        answers = gateway.run(REQUIRE, *[_QUERY] * (runs + 1))[2:]
        for answer in answers:
            require_equal("A routed query", answer.rows, expected)
        return [it.milliseconds for it in answers]

    with uncached_gateway(folder / "small") as small, uncached_gateway(folder / "large") as large:
        started = time.perf_counter()
        _add_cubes(large, cubes)
        _add_commits(large, commits)
        seconds = time.perf_counter() - started
        print(f"\n{cubes:,} cubes and {_commits(large):,} commits are made in {seconds:.0f} s", flush=True)
        _add_cubes(small, 1)
        for what, times_of in (("A routed query", warm_answers), ("A new user's first answer", first_answer)):
            one, many = medians_in_turns([small, large], ROUNDS, times_of)
            figure = f"{what} takes {many:.2f} ms, {many / one:.2f}× the {one:.2f} ms with one cube"
            verdict(figure, "at most 2×", many <= 2 * one)
