"""Queries that no cube answers, against DuckDB on the same files."""

import math
import re
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from statistics import median

from duckdb import DuckDBPyConnection

from bench.contest import DUCKDB, Times, Way, by_duckdb, by_our_client, mean, print_row
from bench.gateway import uncached_gateway
from bench.report import verdict
from bench.workloads import Workload
from harness.server import Gateway, Rows, peak_megabytes, quote

WARM, UNCACHED, IN_MEMORY = "Cubegate", "without its cache", "DuckDB in memory"
_LIMIT = re.compile(r"(?i)\s+LIMIT \d+\s*$")


def start(home: Path, workload: Workload, *settings: str) -> Gateway:
    gateway = uncached_gateway(home, "cube.routing=off", *settings)
    tables = workload.tables.items()
    gateway.run(
        *(f"CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {quote(it)}" for name, it in tables)
    )
    return gateway


def _is_same(ours: object, duckdbs: object) -> bool:
    """DuckDB's quotients are floats. Ours are decimals, rounded at each step to six places or more."""
    if isinstance(duckdbs, float | Decimal | int) and not isinstance(duckdbs, bool) and ours is not None:
        own = Decimal(str(ours))
        place = 10.0 ** min(int(own.as_tuple().exponent), -2) if isinstance(duckdbs, float) else 0
        # JSON numbers are read as floats, which hold fewer digits than a long decimal has.
        is_equal = ours == float(duckdbs) if isinstance(ours, float) else own == duckdbs
        return is_equal or place > 0 and math.isclose(own, duckdbs, rel_tol=1e-7, abs_tol=place * 1.001)
    return str(ours) == str(duckdbs)


def _are_same(ours: Rows, duckdbs: Rows) -> bool:
    return len(ours) == len(duckdbs) and all(
        _is_same(*pair) for rows in zip(ours, duckdbs, strict=True) for pair in zip(*rows, strict=True)
    )


def _require_same(
    name: str, query: str, ours: Rows, duckdbs: Rows, way: Way, reference: DuckDBPyConnection
) -> None:
    """Rows that tie may come in any order, and a LIMIT may keep any of them. Then all rows are compared."""
    if _are_same(ours, duckdbs):
        return
    order = ", ".join(str(place + 1) for place in range(len((ours or duckdbs)[0])))
    columns = ", ".join(f"c{place}" for place in order.split(", "))
    whole = f"SELECT * FROM ({_LIMIT.sub('', query)}) AS whole ({columns}) ORDER BY {order}"
    if len(ours) != len(duckdbs) or not _are_same(way([whole])[0].rows, reference.execute(whole).fetchall()):
        raise SystemExit(f"{name} differs.\n{query}\nCubegate: {ours[:5]}\nDuckDB: {duckdbs[:5]}")


def race(
    workload: Workload, ways: dict[str, Way], reference: DuckDBPyConnection, runs: int
) -> dict[str, Times]:
    """Each way runs each query once to warm up, and then `runs` times with other literals."""
    times: dict[str, Times] = {name: {} for name in ways}
    print()
    print_row(workload.name, list(ways))
    for name, query in workload.queries.items():
        texts = [query(run) for run in range(runs + 1)]
        answers = {way: ways[way](texts) for way in ways}
        for way in ways.keys() - {DUCKDB, IN_MEMORY}:
            for text, ours, theirs in zip(texts, answers[way], answers[DUCKDB], strict=True):
                _require_same(name, text, ours.rows, theirs.rows, ways[way], reference)
        for way, own in answers.items():
            times[way][name] = median(it.milliseconds for it in own[1:])
        print_row(name, [it[name] for it in times.values()])
    print_row("geometric mean", [mean(it) for it in times.values()])
    return times


def _report(workload: Workload, times: dict[str, Times], way: str, least: float) -> None:
    ratios = {name: times[DUCKDB][name] / own for name, own in times[way].items()}
    worst = min(ratios, key=lambda name: ratios[name])
    figure = f"{workload.name}, {way}: {mean(ratios):.2f}× DuckDB's speed"
    figure += f", at worst {ratios[worst]:.2f}× in {worst}"
    if way == WARM:
        verdict(figure, f"{least:g}×, and none under 0.5×", mean(ratios) >= least and ratios[worst] >= 0.5)
    else:
        verdict(figure, f"{least:g}×", mean(ratios) >= least)


def measure(home: Path, workload: Workload, runs: int) -> None:
    with ExitStack() as stack:
        reference = stack.enter_context(workload.open_in_duckdb())
        warm = stack.enter_context(start(home / "warm", workload))
        uncached = stack.enter_context(
            start(home / "uncached", workload, "engine.column.cache.enabled=false")
        )
        ways = {
            DUCKDB: by_duckdb(reference),
            WARM: by_our_client(warm),
            UNCACHED: by_our_client(uncached),
            IN_MEMORY: by_duckdb(stack.enter_context(workload.open_in_duckdb(in_memory=True))),
        }
        times = race(workload, ways, reference, runs)
    _report(workload, times, WARM, 2)
    _report(workload, times, UNCACHED, 1)
    ratio = mean(times[DUCKDB]) / mean(times[IN_MEMORY])
    print(f"{workload.name}, {IN_MEMORY}: {ratio:.2f}× its speed on Parquet")


def measure_in_little_memory(home: Path, workload: Workload) -> None:
    """Every query must end, with DuckDB's rows."""
    with workload.open_in_duckdb() as reference, start(home, workload, "engine.memory=1GB") as gateway:
        times = race(workload, {DUCKDB: by_duckdb(reference), WARM: by_our_client(gateway)}, reference, 1)
        peak = peak_megabytes(gateway.engine_pid())
    ratio = mean(times[DUCKDB]) / mean(times[WARM])
    print(
        f"{workload.name} with 1GB: all end, at {ratio:.2f}× DuckDB's speed and with a peak of {peak:.0f} MB"
    )
