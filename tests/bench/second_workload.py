"""TPC-H's 22 queries, with their own literals."""

from pathlib import Path
from statistics import median

from bench.contest import DUCKDB, FEW_RUNS, by_duckdb, mean, print_row
from bench.gateway import uncached_gateway
from bench.report import verdict
from harness import tpch


def measure(home: Path, data: Path) -> None:
    ratios: dict[bool, dict[str, float]] = {True: {}, False: {}}
    with uncached_gateway(home, "engine.memory=4GB") as gateway, tpch.open_in_duckdb(data) as reference:
        tpch.create_in_cubegate(gateway, data)
        print()
        print_row("TPC-H, ms", [DUCKDB, "Cubegate"])
        for name, query in tpch.QUERIES.items():
            theirs = by_duckdb(reference)([query] * (FEW_RUNS + 1))
            *ours, routes = gateway.run(*[query] * (FEW_RUNS + 1), tpch.LAST_ROUTE)
            for answer in ours:
                tpch.require_same(name, answer.rows, theirs[0].rows)
            duckdb, cubegate = (median(answer.milliseconds for answer in it[1:]) for it in (theirs, ours))
            print_row(f"{name} {routes.rows[0][0]}", [duckdb, cubegate])
            ratios[routes.rows == [("cube",)]][name] = duckdb / cubegate
    figure = (
        f"All rows agree. {', '.join(ratios[True])} come from cubes, {mean(ratios[True]):.0f}× faster,"
        f" and the others take {1 / mean(ratios[False]):.2f}× DuckDB's time"
    )
    verdict(figure, ", ".join(tpch.FROM_CUBES), set(tpch.FROM_CUBES) <= set(ratios[True]))
