"""The demo's cube over monthly files: with a month unbuilt, building that month, and merged into years."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import duckdb
from duckdb import DuckDBPyConnection

from bench.gateway import REQUIRE, uncached_gateway
from bench.report import require_equal, verdict
from bench.rounds import in_duckdb, medians_in_turns
from harness import ssb
from harness.server import Gateway, Rows, quote

ROUNDS = 4
# DuckDB's queries are long and steady, and more of them would be most of this part's time.
MOST_DUCKDB_RUNS = 3
_PARTITION = "PARTITION BY lo_orderdate FORMAT 'yyyyMMdd' EVERY MONTH"
# The other queries ask only for years before the last.
_READ_LAST_YEAR = ("Q2.", "Q4.")


def monthly_files(data: Path) -> list[Path]:
    """They are named yyyyMM, and sorted by day and customer. Their folder appears only when it is whole."""
    folder = data / "lineorder_by_month"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=data) as scratch, duckdb.connect() as writer:
            pieces, whole = Path(scratch, "pieces"), Path(scratch, "whole")
            whole.mkdir()
            writer.execute(f"SET temp_directory = {quote(Path(scratch, 'spill'))}")
            facts = writer.read_parquet(str(data / "lineorder/*.parquet"))
            facts.project("*, lo_orderdate // 100 AS month").write_parquet(
                str(pieces), partition_by=["month"]
            )
            # One scan splits the rows, but may leave a month in several files and in any order.
            for month in pieces.iterdir():
                rows = writer.read_parquet(str(month / "*.parquet"), hive_partitioning=False)
                file = whole / f"{month.name.removeprefix('month=')}.parquet"
                rows.project(", ".join(facts.columns)).order("lo_orderdate, lo_custkey").write_parquet(
                    str(file)
                )
            whole.rename(folder)
    return sorted(folder.iterdir())


def link_lookups(data: Path, tables: Path) -> Path:
    """Gives the empty folder for the facts."""
    facts = tables / "lineorder"
    facts.mkdir(parents=True)
    for lookup in set(ssb.TABLES) - {facts.name}:
        (tables / lookup).symlink_to((data / lookup).resolve())
    return facts


def _create(gateway: Gateway, database: str, tables: Path, cube: str) -> None:
    """Each cube has a database of its own, so that a query has no choice between them."""
    gateway.run(f"CREATE DATABASE {database}", f"USE {database}", *ssb.create_tables(tables), cube)


def _seconds(gateway: Gateway, database: str, *statements: str) -> float:
    return sum(it.milliseconds for it in gateway.run(f"USE {database}", *statements)[1:]) / 1000


def _require_segments(gateway: Gateway, count: int) -> None:
    statuses = "SELECT status, COUNT(*) FROM system.segments WHERE database_name = 'monthly' GROUP BY 1"
    if (found := gateway.run(statuses)[0].rows) != [("ready", count)]:
        raise SystemExit(f"Expected {count} ready segments, but there are {found}.")


def _measure_hybrid(gateway: Gateway, reference: DuckDBPyConnection, runs: int) -> dict[str, Rows]:
    """Each time is a median, after one run that warms the caches. Gives DuckDB's rows."""
    print(f"query {'route':>8} {'DuckDB ms':>10} {'Cubegate ms':>12} {'ratio':>7}")
    expected, ratios, of_hybrids = {}, {}, []
    for name, query in ssb.QUERIES.items():
        tagged = f"SELECT /* {name} */"
        routes = f"SELECT DISTINCT route FROM system.queries WHERE statement LIKE '{tagged}%'"
        _, *ours, routed = gateway.run(
            "USE monthly", *[query.replace("SELECT", tagged, 1)] * (runs + 1), routes
        )
        theirs = [in_duckdb(reference, query) for _ in range(min(runs, MOST_DUCKDB_RUNS) + 1)]
        expected[name] = theirs[0].rows
        for answer in ours:
            require_equal(name, answer.rows, expected[name])
        route = ", ".join(str(it) for (it,) in routed.rows)
        if name.startswith(_READ_LAST_YEAR) and route != "hybrid":
            raise SystemExit(f"{name} needs the unbuilt month, but its route is '{route}'.")
        rival, cubegate = (median(answer.milliseconds for answer in it[1:]) for it in (theirs, ours))
        ratios[name] = rival / cubegate
        if route == "hybrid":
            of_hybrids.append(ratios[name])
        print(f"{name:5} {route:>8} {rival:10.1f} {cubegate:12.2f} {ratios[name]:6.1f}×", flush=True)
    mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    figure = (
        f"With a month unbuilt, queries are {mean:.1f}× faster than DuckDB, the {len(of_hybrids)} hybrid ones"
        f" {geometric_mean(of_hybrids):.1f}×, and at worst {worst} {ratios[worst]:.1f}×"
    )
    verdict(figure, "at least 5× on the mean of all", mean >= 5)
    return expected


def _measure_merged(gateway: Gateway, expected: dict[str, Rows], runs: int) -> None:
    """In each round, each cube has a session with one warming run and `runs` timed ones."""

    def times_of(name: str, database: str) -> list[float]:
        answers = gateway.run(f"USE {database}", REQUIRE, *[ssb.QUERIES[name]] * (runs + 1))[2:]
        for answer in answers:
            require_equal(name, answer.rows, expected[name])
        return [it.milliseconds for it in answers[1:]]

    print(f"query {'unpartitioned ms':>17} {'years ms':>9} {'ratio':>7}")
    ratios = {}
    for name in ssb.QUERIES:
        whole, years = medians_in_turns(["whole", "monthly"], ROUNDS, partial(times_of, name))
        ratios[name] = years / whole
        print(f"{name:5} {whole:17.2f} {years:9.2f} {ratios[name]:6.2f}×", flush=True)
    mean, worst = geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
    figure = f"Merged into years, queries take {mean:.2f}× the unpartitioned cube's time"
    verdict(f"{figure}, at worst {worst} {ratios[worst]:.2f}×", "at most 2× on the mean", mean <= 2)


def measure(folder: Path, data: Path, runs: int) -> None:
    files, tables = monthly_files(data), folder / "tables"
    facts = link_lookups(data, tables)
    # The data ends early in its last month.
    late = files[-2]
    for file in files:
        # All builds then find their files in the page cache.
        file.read_bytes()
        if file != late:
            (facts / file.name).hardlink_to(file)

    with uncached_gateway(folder / "home", "engine.memory=4GB") as gateway:
        _create(gateway, "monthly", tables, ssb.CUBE.replace("CUBOIDS", f"{_PARTITION} CUBOIDS"))
        full = _seconds(gateway, "monthly", "BUILD CUBE sales")
        _require_segments(gateway, len(files) - 1)
        print(f"\n{len(files) - 1} months build in {full:.1f} s. Then {late.name} is added.", flush=True)

        (facts / late.name).hardlink_to(late)
        with ssb.open_in_duckdb(tables) as reference:
            expected = _measure_hybrid(gateway, reference, runs)
        month = _seconds(gateway, "monthly", "BUILD CUBE sales")
        _require_segments(gateway, len(files))
        figure = f"That month builds in {month:.2f} s, {month / full:.1%} of the full build's time"
        verdict(figure, "at most 5%", month <= 0.05 * full)

        years = sorted({int(it.stem) // 100 for it in files})
        merges = (f"MERGE CUBE sales FROM '{it}-01-01' TO '{it + 1}-01-01'" for it in years)
        merged = _seconds(gateway, "monthly", *merges)
        _require_segments(gateway, len(years))
        _create(gateway, "whole", tables, ssb.CUBE)
        whole = _seconds(gateway, "whole", "BUILD CUBE sales")
        print(
            f"\n{len(years)} years merge in {merged:.1f} s. The unpartitioned cube builds in {whole:.1f} s."
        )
        _measure_merged(gateway, expected, runs)
