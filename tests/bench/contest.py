"""Times the 13 queries in several ways, with fresh literals for each run."""

from collections.abc import Callable
from statistics import geometric_mean, median

from duckdb import DuckDBPyConnection

from bench.literals import Literals
from bench.report import require_equal
from bench.rounds import in_duckdb
from harness import ssb
from harness.server import Answer, Server

# Runs queries in one session.
Way = Callable[[list[str]], list[Answer]]
# Milliseconds by query.
Times = dict[str, float]

DUCKDB = "DuckDB on Parquet"
# In a comparison of slow ways, more would be most of the benchmark's time.
FEW_RUNS = 3


def by_duckdb(connection: DuckDBPyConnection) -> Way:
    return lambda queries: [in_duckdb(connection, query) for query in queries]


def by_our_client(server: Server, *setup: str) -> Way:
    return lambda queries: server.run(*setup, *queries)[len(setup) :]


def mean(times: Times) -> float:
    return geometric_mean(times.values())


def race(ways: dict[str, Way], queries: list[str]) -> dict[str, float]:
    """The medians after the first query, which warms the caches. All must give the first way's rows."""
    answers = {name: way(queries) for name, way in ways.items()}
    for name, own in answers.items():
        for query, answer, expected in zip(queries, own, next(iter(answers.values())), strict=True):
            require_equal(f"{name}: {query}", answer.rows, expected.rows)
    return {name: median(it.milliseconds for it in own[1:]) for name, own in answers.items()}


def print_row(name: str, cells: list[str] | list[float]) -> None:
    print(
        f"{name:16}" + "".join(f"{it:>22}" if isinstance(it, str) else f"{it:22.2f}" for it in cells),
        flush=True,
    )


def contest(ways: dict[str, Way], literals: Literals, runs: int) -> dict[str, Times]:
    times: dict[str, Times] = {name: {} for name in ways}
    print()
    print_row("ms", list(ways))
    for query in ssb.QUERIES:
        medians = race(ways, [literals.fresh(query) for _ in range(runs + 1)])
        print_row(query, list(medians.values()))
        for name, milliseconds in medians.items():
            times[name][query] = milliseconds
    print_row("geometric mean", [mean(it) for it in times.values()])
    return times
