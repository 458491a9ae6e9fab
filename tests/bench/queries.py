"""The 13 queries from fitting cuboids, through the gateway."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from duckdb import DuckDBPyConnection

from bench import rivals
from bench.contest import DUCKDB, Times, by_duckdb, by_our_client, contest, mean, race
from bench.gateway import REQUIRE
from bench.literals import Literals
from bench.report import require_equal, verdict
from harness import ssb
from harness.server import Gateway, answers_in

CONNECTIONS = 32
# Of all 13 queries, by each connection.
ROUNDS = 5
OURS, MYSQL, BY_HAND = "Cubegate, own client", "Cubegate, mariadb", "DuckDB on the cuboids"


def measure(gateway: Gateway, data: Path, literals: Literals, runs: int) -> dict[str, Times]:
    """The mariadb client has literals of its own, so that it finds no block that ours has just read."""
    with ssb.open_in_duckdb(data) as reference, rivals.load_into_duckdb(data) as loaded:
        ways = {DUCKDB: by_duckdb(reference), "DuckDB in memory": by_duckdb(loaded)}
        times = contest({**ways, OURS: by_our_client(gateway, REQUIRE)}, literals, runs)
    ways = {BY_HAND: rivals.by_hand_on_cuboids(gateway), MYSQL: rivals.by_mariadb_client(gateway)}
    times |= contest(ways, literals, runs)
    for name in (OURS, MYSQL):
        ratios = {query: times[DUCKDB][query] / it for query, it in times[name].items()}
        figure = f"{name}: {mean(ratios):.0f}× faster than DuckDB, at worst {min(ratios.values()):.0f}×"
        verdict(figure, "at least 150×, and 50×", mean(ratios) >= 150 and min(ratios.values()) >= 50)
    return times


def measure_growth(small: Gateway, large: Gateway, literals: Literals, runs: int) -> None:
    times: dict[Gateway, Times] = {small: {}, large: {}}
    by_hand = {gateway: rivals.by_hand_on_cuboids(gateway) for gateway in times}
    for name in ssb.QUERIES:
        queries = [literals.fresh(name) for _ in range(3 * runs + 1)]
        for gateway in times:
            times[gateway][name] = race(
                {BY_HAND: by_hand[gateway], OURS: by_our_client(gateway, REQUIRE)}, queries
            )[OURS]
    before, after = (mean(it) for it in times.values())
    figure = (
        f"With ten times the data, queries go from {before:.2f} to {after:.2f} ms, or {after / before:.2f}×"
    )
    verdict(figure, "at most 2×", after <= 2 * before)


def measure_throughput(gateway: Gateway, reference: DuckDBPyConnection, literals: Literals) -> None:
    """Cubegate's time includes starting the clients, and their logins."""
    scripts = [[literals.fresh(name) for name in list(ssb.QUERIES) * ROUNDS] for _ in range(CONNECTIONS)]

    def run(script: list[str]) -> subprocess.CompletedProcess[str]:
        command = gateway.client("tester", "--format", "json")
        return subprocess.run(command, input="\n;".join([REQUIRE, *script]), capture_output=True, text=True)

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        started = time.perf_counter()
        outcomes = list(pool.map(run, scripts))
        ours = sum(map(len, scripts)) / (time.perf_counter() - started)
        started, some = time.perf_counter(), scripts[0][: 3 * len(ssb.QUERIES)]
        list(pool.map(lambda query: reference.cursor().execute(query).fetchall(), some))
        theirs = len(some) / (time.perf_counter() - started)
    by_hand = rivals.by_hand_on_cuboids(gateway)
    for script, done in zip(scripts, outcomes, strict=True):
        answers = answers_in(done.stdout, done.stderr, len(script) + 1)[1:]
        require_equal("A connection's rows", [it.rows for it in answers], [it.rows for it in by_hand(script)])
    figure = f"{CONNECTIONS} connections: {ours:.0f} queries/s, DuckDB {theirs:.2f}, {ours / theirs:.0f}×"
    verdict(figure, "at least 100×", ours >= 100 * theirs)


def measure_first_answers(gateway: Gateway) -> None:
    """From the start of a client to its exit. Each query has a user of its own, who has no engine yet."""
    times = []
    for name, query in ssb.QUERIES.items():
        started = time.perf_counter()
        subprocess.run(gateway.client(name, "-e", f"{REQUIRE}; {query}"), check=True, capture_output=True)
        times.append((time.perf_counter() - started) * 1000)
    figure = f"\nA new user's first answer takes {median(times):.0f} ms, at worst {max(times):.0f} ms"
    verdict(figure, "within 300 ms", max(times) <= 300)
