"""One day out of a table of 50,000 files in 1,000 partitions."""

import re
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import duckdb

from bench.gateway import uncached_gateway
from bench.report import require_equal, verdict
from bench.rounds import in_duckdb
from harness.server import quote

_DAYS, _FILES_PER_DAY = 1000, 50


def measure(home: Path) -> None:
    data, days = home / "events", [date(2024, 1, 1) + timedelta(it) for it in range(_DAYS)]
    data.mkdir(parents=True)
    duckdb.execute(
        "COPY (SELECT range AS n FROM range(100)) TO ? (FORMAT parquet)", [str(home / "one.parquet")]
    )
    content = (home / "one.parquet").read_bytes()
    for day in days:
        (data / f"day={day}").mkdir()
        for number in range(_FILES_PER_DAY):
            (data / f"day={day}/{number}.parquet").write_bytes(content)
    queries = [f"SELECT SUM(n) FROM events WHERE day = DATE '{day}'" for day in days[100:600:100]]
    with uncached_gateway(home / "home") as gateway, duckdb.connect() as reference:
        reference.read_parquet(str(data / "*/*.parquet"), hive_partitioning=True).create_view("events")
        theirs = [in_duckdb(reference, query) for query in queries]
        gateway.run(f"CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION {quote(data)}")
        # A query that opened any file of the first day would fail.
        for file in (data / f"day={days[0]}").iterdir():
            file.write_text("not Parquet")
        *ours, plan = gateway.run(*queries, f"EXPLAIN {queries[0]}")
    require_equal("one day", [it.rows for it in ours], [it.rows for it in theirs])
    (opened,) = map(int, re.findall(r"in (\d+) files", str(plan.rows)))
    times = [median(it.milliseconds for it in answers) for answers in (ours, theirs)]
    figure = f"\nOne day of {_DAYS * _FILES_PER_DAY} files opens {opened}"
    figure += f" in {times[0]:.0f} ms; DuckDB takes {times[1]:.0f}"
    verdict(figure, f"{_FILES_PER_DAY} files", opened == _FILES_PER_DAY)
