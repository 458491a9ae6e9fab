"""Two tables of many types, long enough for several threads and blocks, in Cubegate and in DuckDB."""

from decimal import Decimal
from pathlib import Path

import duckdb

from harness.server import quote
from upkeep.site import Site

# Each column has NULLs and repeats. `far` spans all of BIGINT, and `huge` needs more than 64 bits.
ROWS = """
SELECT range AS n,
       CAST(nullif(hash(n) % 50, 7) AS INT) - 20 AS few,
       CAST(nullif(hash(n + 1) % 30000, 11) AS INT) AS many,
       CAST(n // 5 AS BIGINT) * 1000 AS rising,
       CAST(CAST(hash(many) AS HUGEINT) - 9223372036854775808 + 0 * many AS BIGINT) AS far,
       CAST(many / 100 AS DECIMAL(9, 2)) AS price,
       CAST(CAST(many AS DECIMAL(30, 0)) * 100000000000000000000 AS DECIMAL(30, 0)) AS huge,
       DATE '1969-06-01' + many // 30 AS day,
       TIMESTAMP '2024-01-01' + to_seconds(n * 97) AS moment,
       'w' || few AS word,
       'a text too long for a view ' || many AS text,
       CAST(few AS DOUBLE) / 4 AS weight
FROM range({}, {})
"""
LENGTHS = {"facts": (0, 100_000), "others": (90_000, 93_000)}


def write(folder: Path) -> duckdb.DuckDBPyConnection:
    reference = duckdb.connect()
    reference.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
    for table, bounds in LENGTHS.items():
        reference.execute(f"CREATE TABLE {table} AS {ROWS.format(*bounds)}")
        reference.table(table).write_parquet(str(folder / f"{table}.parquet"), row_group_size=40_000)
    return reference


def create(site: Site, folder: Path) -> None:
    for table in LENGTHS:
        site.run(
            f"CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION {quote(folder / f'{table}.parquet')}"
        )


def require_same(site: Site, reference: duckdb.DuckDBPyConnection, query: str) -> None:
    def plain(rows: list[tuple[object, ...]]) -> list[list[object]]:
        return [
            [float(it) if isinstance(it, Decimal) and it != int(it) else it for it in row] for row in rows
        ]

    expected = reference.execute(query).fetchall()
    assert expected, query
    assert plain(site.run(query)) == plain(expected), query
