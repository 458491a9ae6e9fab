"""A long result to the `mariadb` client, from Cubegate and from a MariaDB server that holds it in memory."""

import math
import subprocess
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from duckdb import DuckDBPyConnection

from bench.gateway import uncached_gateway
from bench.report import verdict
from harness import mariadb
from harness.server import peak_megabytes, quote

ROWS = 10_000_000
ROUNDS = 5
QUERY = "SELECT * FROM facts"
COLUMNS = "orderkey BIGINT, custkey INT, orderdate DATE, revenue DECIMAL(12,2), shipmode VARCHAR(10)"


def _write_rows(reference: DuckDBPyConnection, parquet: Path, text: Path) -> None:
    ((facts,),) = reference.execute("SELECT COUNT(*) FROM lineorder").fetchall()
    query = f"""
        SELECT lo_orderkey AS orderkey, lo_custkey AS custkey,
            CAST(strptime(CAST(lo_orderdate AS TEXT), '%Y%m%d') AS DATE) AS orderdate,
            CAST(lo_revenue * 0.01 AS DECIMAL(12,2)) AS revenue, lo_shipmode AS shipmode
        FROM lineorder, range({math.ceil(ROWS / facts)}) LIMIT {ROWS}
    """
    reference.sql(query).write_parquet(str(parquet))
    reference.read_parquet(str(parquet)).write_csv(str(text), sep="\t", header=False)


def _client(port: int, user: str) -> list[str]:
    options = ["--quick", "--batch", "--skip-column-names", "--database=export", f"--execute={QUERY}"]
    return mariadb.client(port, user, *options)


def _checksum(lines: Iterable[bytes]) -> int:
    """It is the same in any order."""
    return sum(map(zlib.crc32, lines))


def _require_rows(name: str, command: list[str], text: Path) -> None:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client, text.open("rb") as expected:
        assert client.stdout
        is_equal = _checksum(client.stdout) == _checksum(expected)
    if client.returncode or not is_equal:
        raise SystemExit(f"{name} did not give the {ROWS:,} rows that were loaded.")


def _median_seconds(clients: dict[str, list[str]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in clients}
    for number in range(ROUNDS):
        # They take turns at going first, so that a drift in the machine's speed favours neither.
        for name in sorted(clients, reverse=number % 2 == 1):
            started = time.perf_counter()
            subprocess.run(clients[name], stdout=subprocess.DEVNULL, check=True)
            times[name].append(time.perf_counter() - started)
    for name, seconds in times.items():
        print(f"{name:9} {median(seconds):5.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}")
    return {name: median(seconds) for name, seconds in times.items()}


def measure(folder: Path, reference: DuckDBPyConnection) -> None:
    """The run that checks the rows also warms the caches. A new gateway has no other part's peak."""
    folder.mkdir()
    parquet, text = folder / "facts.parquet", folder / "facts.tsv"
    _write_rows(reference, parquet, text)
    database = ["CREATE DATABASE export", "USE export"]
    with (
        uncached_gateway(folder / "home") as gateway,
        mariadb.MariaDb(folder, "--innodb-buffer-pool-size=2G") as rival,
    ):
        gateway.run(*database, f"CREATE EXTERNAL TABLE facts STORED AS PARQUET LOCATION {quote(parquet)}")
        rival.run(
            *database, f"CREATE TABLE facts ({COLUMNS})", f"LOAD DATA INFILE {quote(text)} INTO TABLE facts"
        )
        # Otherwise it would still be writing the loaded pages while it is timed.
        rival.run("FLUSH TABLES export.facts FOR EXPORT")
        clients = {"Cubegate": _client(gateway.mysql_port, "tester"), "MariaDB": _client(rival.port, "root")}
        for name, command in clients.items():
            _require_rows(name, command, text)
        print(f"\n{ROWS:,} rows, {text.stat().st_size / 1e6:.0f} MB as text, reach the mariadb client from")
        seconds = _median_seconds(clients)
        front, engine = peak_megabytes(gateway.process.pid), peak_megabytes(gateway.engine_pid())
    ratio = seconds["Cubegate"] / seconds["MariaDB"]
    verdict(f"The result takes {ratio:.2f}× MariaDB's time", "at most 1×", ratio <= 1)
    figure = f"The gateway peaks at {front:.0f} MB and the engine at {engine:.0f} MB"
    verdict(figure, "each under 200 MB", max(front, engine) < 200)
