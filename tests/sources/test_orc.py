"""ORC files from the reference writer, which pyarrow wraps."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import orc


def packed(columns, **options):
    sink = io.BytesIO()
    orc.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


@pytest.mark.parametrize("codec", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_each_codec_is_read_across_stripes(lake, codec):
    numbers = range(20_000)
    columns = {"n": numbers, "word": [f"w{n % 7}" if n % 5 else None for n in numbers]}
    file = lake.write("000000_0", packed(columns, compression=codec, stripe_size=1024, batch_size=5000))
    assert codec != "uncompressed" or orc.ORCFile(file).nstripes > 1
    lake.create("ORC")
    assert lake.run("SELECT SUM(n), COUNT(word), COUNT(DISTINCT word) FROM t") == [(sum(numbers), 16_000, 7)]
    assert lake.run("SELECT COUNT(*) FROM t") == [(20_000,)]
    assert lake.run("SELECT word FROM t WHERE n = 19998") == [("w6",)]


TYPES = [
    ("boolean", pa.bool_(), [True, False]),
    ("tinyint", pa.int8(), [-128, 127]),
    ("smallint", pa.int16(), [-32768, 32767]),
    ("int", pa.int32(), [-(2**31), 2**31 - 1]),
    ("bigint", pa.int64(), [-(2**63), 2**63 - 1]),
    ("float", pa.float32(), [1.5, -0.25]),
    ("double", pa.float64(), [0.1, -1e300]),
    ("decimal(10,2)", pa.decimal128(10, 2), [Decimal("-12345678.90"), Decimal("0.01")]),
    ("decimal(38,6)", pa.decimal128(38, 6), [Decimal("9" * 32 + ".999999"), Decimal("-1.5")]),
    ("string", pa.string(), ["Köln 🏰", ""]),
    ("binary", pa.binary(), [b"\0\xff", b""]),
    ("date", pa.date32(), [date(1900, 1, 1), date(9999, 12, 31)]),
    ("timestamp", pa.timestamp("us"), [datetime(1960, 1, 2), datetime(9999, 12, 31, 3, 4, 5, 678901)]),
]


@pytest.mark.parametrize("options", [{"file_version": "0.11"}, {"dictionary_key_size_threshold": 1.0}])
def test_a_file_brings_its_types(lake, options):
    columns = {f"c{n}": pa.array([*values, None], kind) for n, (_, kind, values) in enumerate(TYPES)}
    lake.write("a.orc", packed({"n": [1, 2, 3], **columns}, **options))
    assert lake.read("ORC") == list(zip([1, 2, 3], *(it.to_pylist() for it in columns.values()), strict=True))
    assert lake.columns() == "n bigint, " + ", ".join(f"c{n} {it[0]}" for n, it in enumerate(TYPES))
    lake.recreate()


def test_nested_types(lake):
    item = pa.struct([("sku", pa.string()), ("sizes", pa.list_(pa.int32()))])
    items = [[{"sku": "a", "sizes": [1, None]}, None], [], None]
    counts = [{"a": 1, "b": None}, {}, None]
    who = [{"name": "ann"}, {"name": None}, None]
    columns = {
        "n": [1, 2, 3],
        "items": pa.array(items, pa.list_(item)),
        "counts": pa.array(counts, pa.map_(pa.string(), pa.int32())),
        "who": who,
    }
    lake.write("a.orc", packed(columns))
    rows = [tuple(it and json.loads(it) for it in row[1:]) for row in lake.read("ORC")]
    assert rows == list(zip(items, counts, who, strict=True))
    assert lake.run("SELECT items[0]['sku'], counts['a'], who.name FROM t WHERE n = 1") == [("a", 1, "ann")]
    lake.recreate()


def test_nanoseconds_need_to_be_declared(lake):
    lake.write("a.orc", packed({"at": pa.array([1706792645_123456789], pa.timestamp("ns"))}))
    assert "TIMESTAMP(9)" in lake.refusal("ORC")
    lake.create("ORC", "(at TIMESTAMP(9))")
    assert lake.run("SELECT CAST(at AS STRING) FROM t") == [("2024-02-01 13:04:05.123456789",)]


def test_fractions_of_a_second_before_1970_are_an_error(lake):
    lake.write("a.orc", packed({"at": [datetime(1960, 1, 2, 3, 4, 5, 678901)]}))
    assert "before 1970" in lake.refusal("ORC")


def test_nanoseconds_before_1970_are_not_read_as_another_time(lake):
    lake.write("a.orc", packed({"at": pa.array([-315521754_123456789, 4 * 10**18], pa.timestamp("ns"))}))
    assert "before 1970" in lake.refusal("ORC", "(at TIMESTAMP(9))")


def test_an_instant_is_shown_on_the_clock_of_the_session(lake):
    lake.write("a.orc", packed({"at": [datetime(2024, 2, 1, 12, tzinfo=UTC)]}))
    lake.create("ORC")
    try:
        assert lake.run("SET TIME ZONE 'Europe/Berlin'", "SELECT * FROM t") == [(datetime(2024, 2, 1, 13),)]
    finally:
        lake.run("SET TIME ZONE 'UTC'")


def test_columns_are_matched_by_name_and_may_come_later(lake):
    lake.write("1.orc", packed({"ID": pa.array([1], pa.int32())}))
    lake.create("ORC", "(id BIGINT)")
    lake.write("2.orc", packed({" City ": ["Oslo"], "id": [2**40]}))
    lake.write("3.orc", packed({"id": pa.array([], pa.int64())}))
    lake.run("ALTER TABLE t ADD COLUMNS (city STRING)")
    grown = [(1, None), (2**40, "Oslo")]
    assert lake.rows() == grown
    assert lake.run("SELECT COUNT(*) FROM t WHERE city IS NULL") == [(1,)]
    assert lake.read("ORC") == grown
    assert lake.columns() == "id bigint, city string"
    assert "'id'" in lake.refusal("ORC", "(id DATE)")
    assert "'town'" in lake.refusal("ORC", "(id BIGINT, town STRING)")


def test_columns_that_hive_numbered_go_by_position(lake):
    lake.write("day=2024-01-01/000000_0", packed({"_col0": [1], "_col1": ["Oslo"]}))
    lake.write("day=2024-01-01/000001_0", packed({"_col0": [2]}))
    lake.write("day=2024-01-01/000002_0", packed({"city": ["Rome"], "id": [3]}))
    # An empty bucket.
    lake.write("day=2024-01-01/000003_0", "")
    lake.create("ORC", "(id BIGINT, city STRING) PARTITIONED BY (day DATE)")
    day = date(2024, 1, 1)
    assert lake.rows() == [(1, "Oslo", day), (2, None, day), (3, "Rome", day)]
    assert lake.run("SELECT city FROM t ORDER BY city") == [(None,), ("Oslo",), ("Rome",)]


def test_a_damaged_file_is_named(lake):
    good = packed({"n": [n * n for n in range(5000)]}, compression="zlib")
    lake.write("a.orc", good)
    lake.create("ORC")
    for damaged in (
        b"n\n1\n2\n",
        b"ORC\xff",
        good[:-40],
        good[-200:],
        good[:3] + b"\xff" * 400 + good[403:],
        good[:-60] + b"\xff" * 30 + good[-30:],
    ):
        file = lake.write("b.orc", damaged)
        assert str(file) in lake.error("SELECT SUM(n) FROM t")
    file.unlink()
    assert lake.run("SELECT COUNT(n) FROM t") == [(5000,)]


def test_options_for_text_are_refused(lake):
    lake.write("a.orc", packed({"n": [1]}))
    assert "delimiter" in lake.error(lake.creation("ORC", delimiter=","))


def test_a_cube_follows_the_files(lake):
    lake.write("day=2024-01-01/a.orc", packed({"q": [1]}))
    lake.write("day=2024-02-01/a.orc", packed({"q": [2]}))
    lake.write("day=2024-02-01_$folder$", "")
    lake.create("ORC")
    lake.build()
    assert lake.standing() == ("cube", 3, [])
    lake.write("day=2024-03-01/a.orc", packed({"q": [4]}))
    assert lake.standing() == ("hybrid", 7, [])
    lake.write("day=2024-02-01/a.orc", packed({"q": [8]}))
    assert lake.standing() == ("hybrid", 13, [2])
    lake.run("BUILD CUBE c")
    assert lake.standing() == ("cube", 13, [])


def test_the_tail_as_hive_0_11_wrote_it(lake):
    prices = [Decimal("12.50"), None, Decimal("-0.01")]
    content = packed({"price": pa.array(prices, pa.decimal128(9, 2))}, compression="uncompressed")
    body, postscript = content[: -1 - content[-1]], content[-1 - content[-1] :]
    # In Protocol Buffers 0x28 and 0x30 open the fields 5 and 6, and 0x78 one that ORC does not have.
    assert body.count(b"\x28\x09\x30\x02") == postscript.count(b"\x28") == 1
    without_precision = body.replace(b"\x28\x09\x30\x02", b"\x78\x09\x78\x02")
    lake.write("a.orc", without_precision + postscript.replace(b"\x28", b"\x78"))
    assert set(lake.read("ORC")) == {(it,) for it in prices}
