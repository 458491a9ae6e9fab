"""Exact distinct counts, rolled up from a finer cuboid, against DuckDB on the Parquet files."""

from statistics import median

from duckdb import DuckDBPyConnection

from bench.gateway import REQUIRE
from bench.report import require_equal, verdict
from bench.rounds import in_duckdb
from harness.server import Gateway

_COLUMNS = ["lo_custkey", "c_name"]
_STAR = "lineorder JOIN dates ON lo_orderdate = d_datekey JOIN customer ON lo_custkey = c_custkey"
_CUBE = f"""
    CREATE CUBE buyers FROM {_STAR} JOIN supplier ON lo_suppkey = s_suppkey
    DIMENSIONS (d_year, c_region, c_nation, s_region)
    MEASURES ({", ".join(f"COUNT(DISTINCT {it})" for it in _COLUMNS)})
"""


def measure(gateway: Gateway, reference: DuckDBPyConnection, runs: int) -> None:
    """Each time is the median of `runs`, after one run that warms the caches."""
    cuboid = "SELECT row_count, bytes FROM system.cuboids WHERE cube_name = 'buyers'"
    _, build, sizes = gateway.run(_CUBE, "BUILD CUBE buyers", cuboid)
    ((rows, size),) = sizes.rows
    megabytes = int(str(size)) / 1e6
    print(f"\nDistinct counts: built in {build.milliseconds / 1000:.1f} s, {rows} rows, {megabytes:.1f} MB")
    for column in _COLUMNS:
        count = f"COUNT(DISTINCT {column})"
        query = f"SELECT d_year, c_region, {count} FROM {_STAR} GROUP BY 1, 2 ORDER BY 1, 2"
        ours = gateway.run(REQUIRE, *[query] * (runs + 1))[1:]
        theirs = [in_duckdb(reference, query) for _ in range(runs + 1)]
        for answer in ours:
            require_equal(count, answer.rows, theirs[0].rows)
        duckdb, cube = (median(answer.milliseconds for answer in it[1:]) for it in (theirs, ours))
        figure = f"{count}: DuckDB {duckdb:.0f} ms, cube {cube:.1f} ms, {duckdb / cube:.0f}× faster"
        verdict(figure, "at least 20×", duckdb >= 20 * cube)
    gateway.run("DROP CUBE buyers")
