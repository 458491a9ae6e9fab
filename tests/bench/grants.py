"""The 13 queries for a user with a password and grants, against a gateway that checks nothing."""

import subprocess
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from duckdb import DuckDBPyConnection

from bench.gateway import REQUIRE, uncached_gateway
from bench.report import require_equal, verdict
from bench.rounds import medians_in_turns
from harness import ssb
from harness.server import PROGRAM, Gateway, Rows

ROUNDS = 8
PASSWORD = "benchmark"


def _times(query: str, expected: Rows, runs: int, gateway: Gateway) -> list[float]:
    answers = gateway.run(REQUIRE, *[query] * (runs + 1), user="analyst")[2:]
    for answer in answers:
        require_equal(query, answer.rows, expected)
    return [answer.milliseconds for answer in answers]


def measure(home: Path, built: Gateway, reference: DuckDBPyConnection, runs: int) -> None:
    """Both serve the warehouse of `built`. The open one has no audit log either."""
    for user in (["root"], ["analyst", "--group", "analysts"]):
        command = [PROGRAM, "user", "--home", str(home / "guarded"), "add", *user, "--password-stdin"]
        subprocess.run(command, input=PASSWORD, text=True, check=True)
    common = (f"warehouse={built.home / 'warehouse'}", "job.engine.enabled=false")
    with (
        uncached_gateway(home / "open", *common, "audit.enabled=false") as open_to_all,
        uncached_gateway(
            home / "guarded", *common, "authentication=FILE", "server.administrators=root,tester"
        ) as guarded,
    ):
        guarded.password = PASSWORD
        guarded.run(
            *(f"GRANT SELECT ON TABLE {table} TO GROUP analysts" for table in ssb.TABLES), user="root"
        )
        print(f"\nquery {'open ms':>9} {'grants ms':>10} {'added':>6}")
        ratios = []
        for name, query in ssb.QUERIES.items():
            times_of = partial(_times, query, reference.execute(query).fetchall(), runs)
            without, checked = medians_in_turns([open_to_all, guarded], ROUNDS, times_of)
            ratios.append(checked / without)
            print(f"{name:5} {without:9.2f} {checked:10.2f} {ratios[-1] - 1:6.0%}", flush=True)
    added = geometric_mean(ratios) - 1
    figure = f"Grants and the audit log add {added:.0%} to a cube query, at worst {max(ratios) - 1:.0%}"
    verdict(figure, "at most 10% on the mean", added <= 0.1)
