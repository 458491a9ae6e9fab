"""The 13 queries from the cube, with the warehouse and the source on S3 and on the disk."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection

from bench.contest import DUCKDB, Times, Way, by_our_client, mean, print_row, race
from bench.gateway import REQUIRE, uncached_gateway
from bench.queries import OURS
from bench.report import verdict
from bench.rounds import in_duckdb, medians_in_turns
from harness import ssb
from harness.s3 import SeaweedFS
from harness.server import Answer, Gateway

ROUNDS = 4
LOCAL, DEFAULT, LIFETIME = "local", "S3", "S3, with a lifetime"


def _times(queries: list[str], expected: Answer, gateway: Gateway) -> list[float]:
    ways: dict[str, Way] = {DUCKDB: lambda it: [expected] * len(it), OURS: by_our_client(gateway, REQUIRE)}
    return [race(ways, queries)[OURS]]


def measure(folder: Path, data: Path, built: Gateway, reference: DuckDBPyConnection, runs: int) -> None:
    """The store is on loopback, so a distant one costs more for each request."""
    with SeaweedFS(folder / "store") as store, ExitStack() as started:
        bucket = store.create_bucket()
        store.upload(data, f"{bucket}/lake")
        common = (*store.settings, f"warehouse={bucket}/warehouse", "job.engine.enabled=false")
        default = started.enter_context(uncached_gateway(folder / "default", *common))
        tables = [it.replace(str(data), f"{bucket}/lake") for it in ssb.create_tables(data)]
        *_, build = default.run(*tables, ssb.CUBE, "BUILD CUBE sales")
        print(f"\nThe build on S3 takes {build.milliseconds / 1000:.1f} s")
        patient = started.enter_context(
            uncached_gateway(folder / "lifetime", *common, "s3.listing.lifetime=PT30S")
        )

        gateways = {LOCAL: built, DEFAULT: default, LIFETIME: patient}
        times: dict[str, Times] = {name: {} for name in gateways}
        print_row("ms", list(gateways))
        for name, query in ssb.QUERIES.items():
            times_of = partial(_times, [query] * (runs + 1), in_duckdb(reference, query))
            medians = medians_in_turns(list(gateways.values()), ROUNDS, times_of)
            print_row(name, medians)
            for own, milliseconds in zip(times.values(), medians, strict=True):
                own[name] = milliseconds
    print_row("geometric mean", [mean(it) for it in times.values()])
    slower, with_lifetime = (mean(times[name]) / mean(times[LOCAL]) for name in (DEFAULT, LIFETIME))
    print(f"By default, a warm query from S3 takes {slower:.2f}× as long as a local one")
    verdict(f"With a listing lifetime, it takes {with_lifetime:.2f}×", "at most 2×", with_lifetime <= 2)
