"""Each way of encoding Parquet gives the same rows, from the file and from the engine's cache of columns."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness.server import quote
from speed import mixed
from upkeep.site import Site

WRITERS = {
    "dictionaries": {},
    "second version": {"data_page_version": "2.0", "compression": "zstd", "store_decimal_as_integer": True},
    "plain": {"use_dictionary": False, "write_statistics": False},
    "dictionaries that overflow": {"dictionary_pagesize_limit": 20_000, "data_page_size": 3000},
    "deltas": {
        "use_dictionary": False,
        "column_encoding": {"n": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY"},
    },
    "odd row groups": {"row_group_size": 33_333, "use_deprecated_int96_timestamps": True},
}
CONDITIONS = [
    "few BETWEEN -3 AND 4 AND price < 20.5",
    "(few IS NULL OR word IN ('w1', 'w2')) AND n > 70000",
    "text LIKE '%77' AND month(day) <> 3 AND far > 0",
    "few <> 0 AND 100 % few = 1 AND huge > 0 AND weight >= 0",
    "many IN (SELECT many FROM others WHERE few = 2) AND n NOT BETWEEN 30000 AND 70000",
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    return folder, mixed.write(folder)


def bytes_read(site):
    (line, *_) = Path(f"/proc/{site.gateway.engine_pid()}/io").read_text().splitlines()
    return int(line.removeprefix("rchar:"))


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("is_cached", ["true", "false"])
def test_each_encoding_gives_duckdbs_rows(data, tmp_path, writer, is_cached):
    folder, reference = data
    for table in mixed.LENGTHS:
        pq.write_table(
            pq.read_table(folder / f"{table}.parquet"), tmp_path / f"{table}.parquet", **WRITERS[writer]
        )
    with Site(tmp_path / "home", f"engine.column.cache.enabled={is_cached}") as site:
        mixed.create(site, tmp_path)
        for condition in CONDITIONS:
            mixed.require_same(
                site, reference, f"SELECT COUNT(*), SUM(n), MAX(text) FROM facts WHERE {condition}"
            )
        mixed.require_same(
            site, reference, "SELECT * FROM facts WHERE n % 997 = 0 OR many IS NULL ORDER BY n"
        )


@pytest.mark.parametrize(("is_cached", "share"), [("true", (0, 0.1)), ("false", (0.8, 1.2))])
def test_a_column_is_read_once_if_it_is_cached(data, tmp_path, is_cached, share):
    with Site(tmp_path, f"engine.column.cache.enabled={is_cached}", "query.cache.enabled=false") as site:
        mixed.create(site, data[0])
        counts = [bytes_read(site)]
        for _ in range(2):
            site.run("SELECT MAX(far), MAX(text), SUM(n) FROM facts")
            counts.append(bytes_read(site))
    assert share[0] <= (counts[2] - counts[1]) / (counts[1] - counts[0]) < share[1]


def test_a_rewritten_file_is_read_anew(data, tmp_path):
    file, reference = tmp_path / "t.parquet", data[1]
    with Site(tmp_path / "home", "query.cache.enabled=false") as site:
        for version in range(20):
            # Each version has the same size, and takes the place of the last.
            rows = reference.sql(f"SELECT {version} AS n").to_arrow_table()
            pq.write_table(rows, file, compression="none")
            site.run(f"CREATE EXTERNAL TABLE IF NOT EXISTS t STORED AS PARQUET LOCATION {quote(file)}")
            assert site.column("SELECT n FROM t") == site.column("SELECT n FROM t") == [version]
