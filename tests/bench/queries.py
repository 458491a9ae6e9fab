"""The 13 queries from the cube, through the gateway, against DuckDB on the Parquet files."""

import subprocess
import time
from statistics import geometric_mean, median

from duckdb import DuckDBPyConnection

from bench.report import require_equal, verdict
from harness import ssb
from harness.server import Answer, Gateway

REQUIRE = "SET cube.routing = require"


def in_duckdb(reference: DuckDBPyConnection, query: str) -> Answer:
    started = time.perf_counter()
    rows = reference.execute(query).fetchall()
    return Answer(rows, (time.perf_counter() - started) * 1000)


def measure(gateway: Gateway, reference: DuckDBPyConnection, runs: int) -> None:
    """Each time is the median of `runs`, after one run that warms the caches."""
    print(f"\nquery {'rows':>5} {'DuckDB ms':>10} {'cube ms':>8} {'ratio':>7}")
    times = []
    for name, query in ssb.QUERIES.items():
        ours = gateway.run(REQUIRE, *[query] * (runs + 1))[1:]
        theirs = [in_duckdb(reference, query) for _ in range(runs + 1)]
        for answer in ours:
            require_equal(name, answer.rows, theirs[0].rows)
        duckdb, cube = (median(answer.milliseconds for answer in it[1:]) for it in (theirs, ours))
        print(f"{name:5} {len(ours[0].rows):5} {duckdb:10.1f} {cube:8.2f} {duckdb / cube:6.0f}×", flush=True)
        times.append((duckdb, cube))
    duckdb, cube = (geometric_mean(column) for column in zip(*times, strict=True))
    print(f"{'geometric mean':11} {duckdb:7.1f} {cube:8.2f}")
    verdict(f"Queries are {duckdb / cube:.0f}× faster than DuckDB", "at least 40×", duckdb >= 40 * cube)


def measure_first_answers(gateway: Gateway) -> None:
    """From the start of a client to its exit. Each query has a user of its own, who has no engine yet."""
    times = []
    for name, query in ssb.QUERIES.items():
        started = time.perf_counter()
        subprocess.run(gateway.client(name, "-e", f"{REQUIRE}; {query}"), check=True, capture_output=True)
        times.append((time.perf_counter() - started) * 1000)
    figure = f"\nA new user's first answer takes {median(times):.0f} ms, at worst {max(times):.0f} ms"
    verdict(figure, "within 300 ms", max(times) <= 300)
