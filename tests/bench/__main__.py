"""Measures Cubegate and its rivals on SSB, TPC-H, TPC-DS and web logs. Rows that differ are an error."""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from random import Random

import duckdb

from bench import (
    build,
    catalog,
    chart,
    distinct,
    export,
    grants,
    kafka,
    many_files,
    overhead,
    queries,
    s3,
    second_workload,
    segments,
    source,
    streaming,
    tenancy,
    unprepared,
    workloads,
)
from bench.contest import DUCKDB, FEW_RUNS, Times, by_duckdb, contest
from bench.gateway import uncached_gateway
from bench.literals import Literals
from bench.report import verdict
from bench.rivals import Spark
from harness import ssb, tpch
from harness.server import Gateway


class Run:
    def __init__(self, options: argparse.Namespace, folder: Path, gateway: Gateway) -> None:
        self.options, self.folder, self.gateway = options, folder, gateway
        self.runs: int = options.runs
        self.data = ssb.generate(options.data, options.scale)
        self.reference = ssb.open_in_duckdb(self.data)
        self.literals, self.random = Literals(self.reference, options.seed), Random(options.seed)
        self.times: dict[str, Times] = {}
        ssb.create_in_cubegate(gateway, self.data)

    @cached_property
    def build_seconds(self) -> float:
        if "build" in self.options.only:
            return build.measure(self.gateway, self.reference)
        return build.seconds_to_build(self.gateway)

    @property
    def built(self) -> Gateway:
        """The gateway, once its cube is built."""
        _ = self.build_seconds
        return self.gateway

    def growth(self) -> None:
        with uncached_gateway(self.folder / "tenth", "engine.memory=4GB") as small:
            ssb.create_in_cubegate(small, ssb.generate(self.options.data, self.options.scale / 10))
            ratio = self.build_seconds / build.seconds_to_build(small)
            verdict(f"\nWith ten times the data, the build takes {ratio:.1f}×", "at most 12×", ratio <= 12)
            queries.measure_growth(small, self.built, self.literals, self.runs)

    def decision_support(self, scale: float) -> list[workloads.Workload]:
        """TPC-H, and TPC-DS if its queries are given."""
        data, query_file = self.options.data, self.options.tpcds
        if not query_file:
            print("TPC-DS is not run, since --tpcds names no file.")
        return [
            workloads.tpch_at(data, scale),
            *([workloads.tpcds_at(data, scale, query_file)] if query_file else []),
        ]

    def source(self) -> None:
        scale = self.options.scale
        chosen = [*self.decision_support(scale / 10), *self.decision_support(scale)]
        chosen += [
            workloads.ssb_at(self.data, scale, self.literals),
            workloads.web_logs_at(self.options.data, scale / 2),
        ]
        for workload in chosen:
            source.measure(self.folder / workload.name, workload, min(self.runs, FEW_RUNS))

    def source_in_little_memory(self) -> None:
        for workload in self.decision_support(self.options.scale):
            source.measure_in_little_memory(self.folder / f"little {workload.name}", workload)

    def spark(self) -> None:
        with Spark(self.folder / "spark", self.data) as spark:
            ways = {DUCKDB: by_duckdb(self.reference), "Spark Thrift Server": spark.run}
            self.times = contest(ways, self.literals, 1) | self.times


PARTS: dict[str, Callable[[Run], object]] = {
    "build": lambda it: it.build_seconds,
    "queries": lambda it: it.times.update(queries.measure(it.built, it.data, it.literals, it.runs)),
    "growth": Run.growth,
    "throughput": lambda it: queries.measure_throughput(it.built, it.reference, it.literals),
    "little-memory": lambda it: build.measure_in_little_memory(it.folder / "little", it.data, it.built),
    "spark": Run.spark,
    "source": Run.source,
    "source-in-little-memory": Run.source_in_little_memory,
    "many-files": lambda it: many_files.measure(it.folder / "files"),
    "base": lambda it: unprepared.measure_base(it.folder / "base", it.data, it.literals, it.random),
    "table-index": lambda it: unprepared.measure_table_index(
        it.folder / "index", it.data, it.random, it.runs
    ),
    "recommended": lambda it: unprepared.measure_recommended(it.folder / "recommended", it.data, it.literals),
    "tpch": lambda it: second_workload.measure(
        it.folder / "tpch", tpch.generate(it.options.data, it.options.scale / 10)
    ),
    "overhead": lambda it: overhead.measure(it.built, it.reference, it.runs),
    "grants": lambda it: grants.measure(it.folder / "grants", it.built, it.reference, it.runs),
    "first-answer": lambda it: queries.measure_first_answers(it.built),
    "streaming": lambda it: streaming.measure(it.gateway),
    "export": lambda it: export.measure(it.folder / "export", it.reference),
    "sessions": lambda it: tenancy.measure_sessions(it.built.home, it.reference),
    "idle-engines": lambda it: tenancy.measure_idle_engines(it.built, it.reference),
    "distinct": lambda it: distinct.measure(it.gateway, it.reference, it.runs),
    "segments": lambda it: segments.measure(it.folder / "segments", it.data, it.runs),
    "catalog": lambda it: catalog.measure(it.folder / "catalog", it.reference, it.options.scale, it.runs),
    "kafka": lambda it: kafka.measure(it.folder / "kafka"),
    "s3": lambda it: s3.measure(it.folder / "s3", it.data, it.built, it.reference, it.runs),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/benchmark", description=__doc__)
    parser.add_argument("--scale", type=float, default=10, help="1 is 6 million facts (default: 10)")
    parser.add_argument("--runs", type=int, default=7, help="timed runs of each query (default: 7)")
    parser.add_argument("--seed", type=int, default=1, help="for the queries' literals (default: 1)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="run just these parts")
    parser.add_argument("--chart", type=Path, help="an SVG file for the times of the parts queries and spark")
    parser.add_argument(
        "--tpcds", type=Path, help="TPC-DS's queries: on each line a JSON object with id and sql"
    )
    parser.add_argument("--data", type=Path, required=True, help="where generated files are kept")
    options = parser.parse_args()

    print(f"Scale {options.scale:g}, {os.cpu_count()} cores, DuckDB {duckdb.__version__}")
    options.data.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=options.data) as folder,
        uncached_gateway(Path(folder), "engine.memory=4GB") as gateway,
    ):
        run = Run(options, Path(folder), gateway)
        for name, part in PARTS.items():
            if name in options.only:
                part(run)
        if options.chart:
            chart.draw(options.chart, run.times)


main()
