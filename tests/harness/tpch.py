"""TPC-H's data, from the tpchgen crate's command, and its queries, in Cubegate and in DuckDB."""

import math
import re
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import duckdb

from harness.server import Gateway, Rows, quote

_SQL = Path(__file__).with_name("tpch")
TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
QUERIES: dict[str, str] = dict(re.findall(r"-- (Q\d+)\n([^;]+);", (_SQL / "queries.sql").read_text()))
FROM_CUBES = ["Q1", "Q5", "Q6", "Q12", "Q14"]
LAST_ROUTE = "SELECT route FROM system.queries ORDER BY started DESC LIMIT 1"


def generate(folder: Path, scale: float) -> Path:
    data = folder / f"tpch-{scale:g}"
    if not data.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "data")
            subprocess.run(["tpchgen-cli", "parquet", "--quiet", "-s", str(scale), "-o", draft], check=True)
            draft.rename(data)
    return data


def create_in_cubegate(gateway: Gateway, data: Path) -> None:
    """With the cubes, built."""
    tables = [
        f"CREATE EXTERNAL TABLE {it} STORED AS PARQUET LOCATION {quote(data / f'{it}.parquet')}"
        for it in TABLES
    ]
    cubes = re.findall(r"(CREATE CUBE (\w+)[^;]+);", (_SQL / "cubes.sql").read_text())
    gateway.run(*tables, *(it for sql, name in cubes for it in (sql, f"BUILD CUBE {name}")))


def open_in_duckdb(data: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table in TABLES:
        connection.read_parquet(str(data / f"{table}.parquet")).create_view(table)
    return connection


def _is_same(ours: object, duckdbs: object) -> bool:
    """DuckDB's quotients are floats, and ours are decimals with six places or more."""
    if isinstance(duckdbs, float | Decimal) and ours is not None:
        allowed = 1e-6 if isinstance(duckdbs, float) else 0
        return math.isclose(float(str(ours)), duckdbs, rel_tol=allowed / 1e6, abs_tol=allowed)
    return str(ours) == str(duckdbs)


def require_same(name: str, ours: Rows, duckdbs: Rows) -> None:
    for row, expected in zip(ours, duckdbs, strict=True):
        if not all(_is_same(*pair) for pair in zip(row, expected, strict=True)):
            raise AssertionError(f"{name} differs.\nCubegate: {row}\nDuckDB: {expected}")
