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
