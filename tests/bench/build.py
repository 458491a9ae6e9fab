"""BUILD CUBE, against DuckDB writing the same sorted cuboids."""

import re
import time
from pathlib import Path

from duckdb import DuckDBPyConnection

from bench.gateway import REQUIRE, uncached_gateway
from bench.report import require_equal, verdict
from harness import ssb
from harness.server import Gateway, peak_megabytes


def _cuboid_query(dimensions: str) -> str:
    """It joins only the lookups that the cuboid needs."""
    joins = re.findall(r"JOIN \w+ ON \w+ = (\w)_\w+", ssb.CUBE)
    clauses = re.findall(r"JOIN .*", ssb.CUBE)
    needed = [
        clause
        for prefix, clause in zip(joins, clauses, strict=True)
        if re.search(rf"\b{prefix}_", dimensions)
    ]
    measures = ", ".join(["COUNT(*)", *re.findall(r"SUM\(.*?\) AS \w+", ssb.CUBE)])
    star = " ".join(["lineorder", *needed])
    return f"SELECT {dimensions}, {measures} FROM {star} GROUP BY ALL ORDER BY {dimensions}"


def seconds_to_build(gateway: Gateway) -> float:
    return gateway.run("BUILD CUBE sales")[0].milliseconds / 1000


def measure_in_little_memory(home: Path, data: Path, built: Gateway) -> None:
    with uncached_gateway(home, "engine.memory=1GB") as gateway:
        ssb.create_in_cubegate(gateway, data)
        seconds, memory = seconds_to_build(gateway), peak_megabytes(gateway.engine_pid())
        ours, expected = (
            [answer.rows for answer in it.run(REQUIRE, *ssb.QUERIES.values())] for it in (gateway, built)
        )
    require_equal("The cube that was built in 1 GB", ours, expected)
    print(f"With engine.memory at 1 GB the build takes {seconds:.1f} s, in {memory:.0f} MB", flush=True)


def measure(gateway: Gateway, reference: DuckDBPyConnection) -> float:
    """Gives Cubegate's seconds."""
    # Both then find the files in the page cache.
    reference.execute("SELECT MAX(COLUMNS(*)) FROM lineorder").fetchall()
    ours = seconds_to_build(gateway)
    built = gateway.run("SELECT cuboid, row_count, bytes FROM system.cuboids")[0].rows

    print(f"\n{'cuboid':74} {'rows':>10} {'MB':>6}")
    theirs = 0.0
    for cuboid, rows, size in built:
        query, started = _cuboid_query(str(cuboid).strip("()")), time.perf_counter()
        written = reference.execute(f"COPY ({query}) TO ?", [str(gateway.home / "duckdb.parquet")]).fetchall()
        theirs += time.perf_counter() - started
        require_equal(f"The length of {cuboid}", [(rows,)], written)
        print(f"{cuboid!s:74} {rows:>10} {int(str(size)) / 1e6:6.1f}")
    memory = peak_megabytes(gateway.engine_pid())
    print(f"Build: Cubegate {ours:.1f} s in {memory:.0f} MB, DuckDB {theirs:.1f} s")
    verdict(f"The build takes {ours / theirs:.2f}× DuckDB's time", "at most 0.5×", ours <= 0.5 * theirs)
    return ours
