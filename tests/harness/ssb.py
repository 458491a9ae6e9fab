"""The demo's data, cube and queries, in Cubegate and in DuckDB."""

import re
import subprocess
from pathlib import Path

import duckdb

from harness.server import PROGRAM, Gateway, quote

_DEMO = Path(__file__).parents[2] / "bin/src/demo"
TABLES = ["lineorder", "dates", "customer", "supplier", "part"]
CUBE = (_DEMO / "cube.sql").read_text().strip().rstrip(";")
QUERIES: dict[str, str] = dict(re.findall(r"-- (Q\S+)\n([^;]+);", (_DEMO / "queries.sql").read_text()))


def generate(folder: Path, scale: float) -> Path:
    command = [PROGRAM, "demo", "--data-only", "--scale", str(scale), "--home", str(folder)]
    return Path(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())


def create_tables(data: Path) -> list[str]:
    return [f"CREATE EXTERNAL TABLE {it} STORED AS PARQUET LOCATION {quote(data / it)}" for it in TABLES]


def create_in_cubegate(gateway: Gateway, data: Path) -> None:
    gateway.run(*create_tables(data), CUBE)


def open_in_duckdb(data: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table in TABLES:
        connection.read_parquet([str(file) for file in sorted((data / table).glob("*.parquet"))]).create_view(
            table
        )
    return connection
