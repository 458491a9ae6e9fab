"""Measures Cubegate, DuckDB and MariaDB on Star Schema Benchmark data. Rows that differ are an error."""

import argparse
import os
import tempfile
from pathlib import Path

import duckdb

from bench import build, catalog, distinct, export, grants, overhead, queries, segments, streaming, tenancy
from harness import ssb
from harness.server import Gateway

PARTS = [
    "build",
    "queries",
    "overhead",
    "grants",
    "first-answer",
    "streaming",
    "export",
    "sessions",
    "idle-engines",
    "distinct",
    "segments",
    "catalog",
]
PARTS_WITHOUT_CUBE = {"streaming", "export", "distinct", "segments", "catalog"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/benchmark", description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="1 is 6 million facts (default: 10)")
    parser.add_argument("--runs", type=int, default=7, help="timed runs of each query (default: 7)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="run just these parts")
    parser.add_argument("--data", type=Path, required=True, help="where generated files are kept")
    options = parser.parse_args()

    data = ssb.generate(options.data, options.scale)
    reference = ssb.open_in_duckdb(data)
    print(f"Scale {options.scale:g}, {os.cpu_count()} cores, DuckDB {duckdb.__version__}")
    with (
        tempfile.TemporaryDirectory(dir=options.data) as folder,
        Gateway(Path(folder), "engine.memory=4GB") as gateway,
    ):
        ssb.create_in_cubegate(gateway, data)
        if "build" in options.only:
            build.measure(gateway, reference)
        if not PARTS_WITHOUT_CUBE.issuperset(options.only):
            gateway.run("BUILD CUBE sales")
        if "queries" in options.only:
            queries.measure(gateway, reference, options.runs)
        if "overhead" in options.only:
            overhead.measure(gateway, reference, options.runs)
        if "grants" in options.only:
            grants.measure(Path(folder) / "grants", gateway, reference, options.runs)
        if "first-answer" in options.only:
            queries.measure_first_answers(gateway)
        if "streaming" in options.only:
            streaming.measure(gateway)
        if "export" in options.only:
            export.measure(Path(folder) / "export", reference)
        if "sessions" in options.only:
            tenancy.measure_sessions(gateway.home, reference)
        if "idle-engines" in options.only:
            tenancy.measure_idle_engines(gateway, reference)
        if "distinct" in options.only:
            distinct.measure(gateway, reference, options.runs)
        if "segments" in options.only:
            segments.measure(Path(folder) / "segments", data, options.runs)
        if "catalog" in options.only:
            catalog.measure(Path(folder) / "catalog", reference, options.scale, options.runs)


main()
