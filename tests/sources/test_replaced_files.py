"""A file that is replaced while it is read gives all old rows, all new ones, or an error."""

import os

import duckdb
import pymysql
import pytest

from harness.server import Gateway

ROWS = 3_000_000


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_scan_does_not_mix_two_versions(tmp_path, kind, in_place):
    old, new = (tmp_path / f"{name}.{kind}" for name in ("old", "new"))
    for version, file in enumerate((old, new)):
        options = "(COMPRESSION uncompressed, ROW_GROUP_SIZE 50000)" if kind == "parquet" else ""
        duckdb.sql(f"COPY (SELECT range AS n, {version} AS version FROM range({ROWS})) TO '{file}' {options}")
    with (
        Gateway(tmp_path / "home", "engine.threads=1") as gateway,
        pymysql.connect(host=gateway.host, port=gateway.mysql_port, user="ann") as connection,
        connection.cursor(pymysql.cursors.SSCursor) as cursor,
    ):
        cursor.execute(
            f"CREATE EXTERNAL TABLE t (n BIGINT, version INT) STORED AS {kind} LOCATION '{old}'"
            + " OPTIONS (header = 'true')" * (kind == "csv")
        )
        cursor.execute("SELECT version, repeat('x', 100 + n % 2) FROM t")
        versions = {cursor.fetchone()[0]}
        if in_place:
            with old.open("r+b") as file:
                file.write(new.read_bytes())
        else:
            os.replace(new, old)
        with pytest.raises(pymysql.MySQLError, match="changed while it was being read"):
            versions.update(version for version, _ in cursor)
        assert versions == {0}
        cursor.execute("SELECT MIN(version) FROM t")
        assert cursor.fetchall() == [(1,)]
