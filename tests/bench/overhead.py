"""The 13 queries from the cube, through the gateway and straight to the same engine."""

from statistics import geometric_mean, median

from duckdb import DuckDBPyConnection

from bench.gateway import REQUIRE
from bench.report import require_equal, verdict
from harness import ssb
from harness.server import Gateway, Server

ROUNDS = 6


def measure(gateway: Gateway, reference: DuckDBPyConnection, runs: int) -> None:
    """In each round, each way has a session with one warming run and `runs` timed ones. Times are medians."""
    engine = gateway.engine()
    print(f"\nquery {'engine ms':>18} {'gateway ms':>11} {'added':>6}")
    medians = []
    for name, query in ssb.QUERIES.items():
        expected = reference.execute(query).fetchall()
        times: dict[Server, list[float]] = {engine: [], gateway: []}
        for number in range(ROUNDS):
            # They take turns at going first, so that a drift in the machine's speed favours neither.
            for server in (gateway, engine) if number % 2 else (engine, gateway):
                for answer in server.run(REQUIRE, *[query] * (runs + 1))[2:]:
                    require_equal(name, answer.rows, expected)
                    times[server].append(answer.milliseconds)
        direct, relayed = median(times[engine]), median(times[gateway])
        print(f"{name:14} {direct:9.2f} {relayed:11.2f} {relayed / direct - 1:6.0%}", flush=True)
        medians.append((direct, relayed))
    worst = max(relayed / direct for direct, relayed in medians) - 1
    direct, relayed = (geometric_mean(column) for column in zip(*medians, strict=True))
    added = relayed / direct - 1
    print(f"geometric mean {direct:9.2f} {relayed:11.2f} {added:6.0%}")
    figure = f"The gateway adds {added:.0%} to a cube query, at worst {worst:.0%}"
    verdict(figure, "at most 30% on the mean", added <= 0.3)
