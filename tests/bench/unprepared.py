"""The queries without cuboids that were made for them by hand."""

import re
from pathlib import Path
from random import Random

from duckdb import DuckDBPyConnection

from bench.contest import DUCKDB, FEW_RUNS, by_duckdb, by_our_client, contest, mean, print_row, race
from bench.gateway import REQUIRE, uncached_gateway
from bench.literals import Literals
from bench.report import verdict
from bench.segments import link_lookups, monthly_files
from harness import ssb
from harness.server import Gateway

_OURS = "Cubegate"
_LOOKUPS = {"d": "dates", "c": "customer", "s": "supplier", "p": "part", "lo": "lineorder"}
_DETAILS = "lo_orderkey, lo_linenumber, lo_orderdate, lo_revenue, c_name"
_JOINED = "lineorder JOIN customer ON lo_custkey = c_custkey"


def _build(gateway: Gateway, *statements: str) -> float:
    """Gives the cubes' bytes."""
    *done, sizes = gateway.run(*statements, "SELECT SUM(bytes) FROM system.cubes")
    size, seconds = float(str(sizes.rows[0][0])), sum(it.milliseconds for it in done) / 1000
    print(f"\nBuilt in {seconds:.0f} s, {size / 1e6:.0f} MB", flush=True)
    return size


def _speedup(gateway: Gateway, reference: DuckDBPyConnection, literals: Literals, setup: str) -> float:
    times = contest({DUCKDB: by_duckdb(reference), _OURS: by_our_client(gateway, setup)}, literals, FEW_RUNS)
    return mean(times[DUCKDB]) / mean(times[_OURS])


def measure_base(home: Path, data: Path, literals: Literals, random: Random) -> None:
    with uncached_gateway(home, "engine.memory=4GB") as gateway, ssb.open_in_duckdb(data) as reference:
        _build(
            gateway,
            *ssb.create_tables(data),
            ssb.CUBE.split("CUBOIDS")[0] + "CUBOIDS (BASE)",
            "BUILD CUBE sales",
        )
        ratio = _speedup(gateway, reference, literals, REQUIRE)
        verdict(f"The base cuboid alone is {ratio:.1f}× faster than DuckDB", "at least 3×", ratio >= 3)

        ways, ratios = {DUCKDB: by_duckdb(reference), _OURS: by_our_client(gateway, REQUIRE)}, {}
        print_row("one value of", list(ways))
        for column in re.findall(r"\w+", str(gateway.run("SELECT cuboid FROM system.cuboids")[0].rows[0][0])):
            table = _LOOKUPS[column.split("_")[0]]
            values = reference.execute(f"SELECT DISTINCT {column} FROM {table} ORDER BY 1").fetchall()
            star = " ".join(["lineorder", *re.findall(f"JOIN {table} .*", ssb.CUBE)])
            drawn = random.sample(values, FEW_RUNS + 1)
            times = race(
                ways, [f"SELECT SUM(lo_revenue) FROM {star} WHERE {column} = {it!r}" for (it,) in drawn]
            )
            print_row(column, list(times.values()))
            ratios[column] = times[DUCKDB] / times[_OURS]
    worst = min(ratios, key=ratios.__getitem__)
    figure = f"One dimension's filter is {mean(ratios):.1f}× faster, at worst {worst} {ratios[worst]:.2f}×"
    verdict(figure, "at least 1× for each", ratios[worst] >= 1)


def measure_table_index(folder: Path, data: Path, random: Random, runs: int) -> None:
    """The facts are in monthly files."""
    facts = link_lookups(data, folder / "tables")
    for file in monthly_files(data):
        (facts / file.name).hardlink_to(file)
    with (
        uncached_gateway(folder / "home", "engine.memory=4GB") as gateway,
        ssb.open_in_duckdb(facts.parent) as reference,
    ):
        cube = f"CREATE CUBE details FROM {_JOINED} DIMENSIONS () TABLE INDEX ({_DETAILS})"
        _build(gateway, *ssb.create_tables(facts.parent), cube, "BUILD CUBE details")
        keys = reference.execute(
            "SELECT lo_orderkey FROM lineorder USING SAMPLE 1000 (reservoir, 1)"
        ).fetchall()
        lookup = f"SELECT {_DETAILS} FROM {_JOINED} WHERE lo_orderkey = %d ORDER BY lo_linenumber"
        ways = {DUCKDB: by_duckdb(reference), _OURS: by_our_client(gateway, REQUIRE)}
        theirs, ours = race(ways, [lookup % key for key in random.sample(keys, runs + 1)]).values()
    figure = (
        f"One order from a table index: DuckDB {theirs:.0f} ms, Cubegate {ours:.2f} ms, {theirs / ours:.0f}×"
    )
    verdict(figure, "at least 10×", theirs >= 10 * ours)


def measure_recommended(home: Path, data: Path, literals: Literals) -> None:
    with uncached_gateway(home, "engine.memory=4GB") as gateway, ssb.open_in_duckdb(data) as reference:
        advice = gateway.run(*ssb.create_tables(data), *ssb.QUERIES.values(), "RECOMMEND CUBES")[-1]
        print(f"\nRECOMMEND CUBES takes {advice.milliseconds / 1000:.1f} s:", *advice.rows, sep="\n")
        size = _build(
            gateway, *(it for name, *_, sql in advice.rows for it in (str(sql), f"BUILD CUBE {name}"))
        )
        ratio = _speedup(gateway, reference, literals, "SET cube.routing = auto")
    share = size / sum(file.stat().st_size for table in ssb.TABLES for file in (data / table).iterdir())
    figure = (
        f"The recommended cubes are {ratio:.0f}× faster than DuckDB, in {share:.0%} of the source's space"
    )
    verdict(figure, "at least 50×, in less than 100%", ratio >= 50 and share < 1)
