"""Statistics and folders as other writers leave them."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def written(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def edited(content, old, new):
    """With other bytes in its footer."""
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8]
    assert footer.count(old) == 1
    footer = footer.replace(old, new)
    return content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def test_a_constant_is_not_cut_to_the_files_unit(lake):
    lake.write(
        "a.parquet", written({"t": pa.array([datetime(2024, 1, 31, 23, 59, 59, 999000)], pa.timestamp("ms"))})
    )
    lake.create("PARQUET")
    assert lake.run("SELECT COUNT(*) FROM t WHERE t < '2024-01-31 23:59:59.999999'") == [(1,)]
    assert lake.run("SELECT COUNT(*) FROM t WHERE t >= '2024-01-31 23:59:59.999001'") == [(0,)]


def test_a_missing_count_of_nulls_is_not_zero(lake):
    # In Thrift's compact form: field 3 with the value 1, and then field 5.
    content = edited(written({"k": pa.array([7, None], pa.int32())}), b"\x16\x02\x28\x04", b"\x38\x04")
    lake.write("a.parquet", content)
    assert not pq.read_metadata(lake.root / "a.parquet").row_group(0).column(0).statistics.has_null_count
    lake.create("PARQUET")
    assert lake.run("SELECT COUNT(*) FROM t WHERE k IS NULL") == [(1,)]


def test_bounds_that_were_compared_as_signed_bytes_are_not_used(lake):
    content = written({"v": pa.array([Decimal("1.00"), Decimal("2.00")], pa.decimal128(4, 2))})
    one, two = b"\x02\x00\x64", b"\x02\x00\xc8"
    both = b"\x18" + two + b"\x18" + one + b"\x16\x00\x28" + two + b"\x18" + one + b"\x11\x11"
    lake.write("a.parquet", edited(content, both, b"\x18" + one + b"\x18" + two + b"\x16\x00"))
    lake.create("PARQUET")
    assert lake.run("SELECT v FROM t WHERE v < 2") == [(Decimal("1.00"),)]


def test_a_partition_may_begin_with_an_underscore_and_a_copy_under_way_is_left_out(lake):
    for name in ("_day=1/a.parquet", "_day=2/a.parquet._COPYING_", "_temporary/_day=3/a.parquet"):
        lake.write(name, written({"n": [5]}))
    assert lake.read("PARQUET") == [(5, 1)]


@pytest.mark.parametrize(("log", "advice"), [("_delta_log", "STORED AS DELTA"), (".hoodie", "Hudi")])
def test_a_folder_whose_log_says_which_rows_count_is_refused(lake, log, advice):
    lake.write("a.parquet", written({"n": [5]}))
    assert lake.read("PARQUET") == [(5,)]
    lake.write(f"{log}/0.json", "{}")
    assert advice in lake.error("SELECT * FROM t")
    assert advice in lake.refusal("PARQUET")


def test_a_footer_that_counts_no_rows_yields_to_its_row_groups(lake):
    # Field 3 of the footer, before the list of one row group.
    lake.write("a.parquet", edited(written({"n": [1, 2, 4]}), b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c"))
    lake.write("b.parquet", written({"n": [8]}))
    lake.create("PARQUET")
    assert lake.run("SELECT COUNT(*) FROM t") == [(4,)]
    assert lake.run("SELECT SUM(n) FROM t WHERE n > 1") == [(14,)]


@pytest.mark.parametrize("columns", ["", "(s STRUCT<userid:BIGINT, TAGS:ARRAY<STRUCT<a:INT, b:STRING>>>)"])
def test_fields_are_found_in_any_letter_case_and_later_ones_are_null_in_older_files(lake, columns):
    lake.write("a.parquet", written({"s": [{"userId": 1, "tags": [{"A": 1}]}]}))
    lake.write("b.parquet", written({"s": [{"tags": [{"b": "x", "a": 2}], "USERID": 2}, None]}))
    lake.create("PARQUET", columns)
    assert lake.run("SELECT s.userId, s.tags[0].a, s.tags[0].b FROM t ORDER BY 1") == [
        (None, None, None),
        (1, 1, None),
        (2, 2, "x"),
    ]
    assert "usrid" in lake.refusal("PARQUET", "(s STRUCT<usrid:BIGINT>)")


def test_what_pandas_writes(lake):
    times = pa.array([datetime(2024, 1, 1)], pa.timestamp("ns"))
    lake.write("a.parquet", written({"t": times, "d": pa.array([3600], pa.duration("s")), "state ": ["x"]}))
    lake.create("PARQUET")
    assert lake.run("""SELECT d, "state ", state FROM t WHERE t < DATE '9999-12-31'""") == [(3600, "x", "x")]


def test_the_finest_unit_of_a_folder_is_kept(lake):
    for name, unit in (("a", "us"), ("b", "ns")):
        lake.write(f"{name}.parquet", written({"t": pa.array([1, 2], pa.timestamp(unit))}))
    lake.create("PARQUET")
    assert lake.run("SELECT COUNT(DISTINCT t) FROM t") == [(4,)]
