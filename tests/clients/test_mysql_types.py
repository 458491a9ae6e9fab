"""Every type gives the same values over Thrift, MySQL's text protocol and its binary one."""

import json
import struct
from contextlib import closing
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from conftest import EVERY_TYPE_AND_NULLS
from mysql_drivers import connector, py_mysql, rows
from pyhive import hive
from pymysql import FIELD_TYPE

from harness.server import Gateway, quote

# The size of a length's prefix changes at 251 and 65,536 bytes.
LENGTHS = [250, 251, 65_535, 65_536]
SCALARS = {
    "BOOLEAN": [True, False],
    "TINYINT": [-128, 0, 127],
    "SMALLINT": [-32768, 0, 32767],
    "INT": [-(2**31), 0, 2**31 - 1],
    "BIGINT": [-(2**63), 0, 2**63 - 1],
    "FLOAT": [-3.4028234e38, 0.0, 1e-45, 0.1, 16777216.0],
    "DOUBLE": [-1.7976931348623157e308, 0.0, 5e-324, 0.1, 0.30000000000000004, 1e21],
    "DECIMAL(38,0)": [Decimal("-" + "9" * 38), Decimal(0), Decimal("9" * 38)],
    "DECIMAL(38,38)": [Decimal("-0." + "9" * 38), Decimal("0E-38"), Decimal("1E-38")],
    "DECIMAL(10,2)": [Decimal("-0.05"), Decimal("0.00"), Decimal("99999999.90")],
    "STRING": ["", " ", "NULL", "it's \"\\\n\0", "Köln Привет 倉庫 مرحبا 🙂", *("x" * n for n in LENGTHS)],
    "BINARY": [b"", b"\xfb", b"\xfe", b"\xff", bytes(range(256))],
    "DATE": [date.min, date(1582, 10, 10), date(1969, 12, 31), date(2024, 2, 29), date.max],
    "TIME": [timedelta(0), timedelta(microseconds=50), timedelta(hours=13), timedelta(1, microseconds=-1)],
    "TIMESTAMP": [
        datetime.min,
        datetime(1969, 12, 31, 23, 59, 59, 5),
        datetime(2024, 2, 29, 1),
        datetime.max,
    ],
}
# These can be written only as expressions. All but the first arrive as JSON.
OTHERS = {
    "TIMESTAMP(9)": {"'2024-02-29 01:02:03.123456789'": datetime(2024, 2, 29, 1, 2, 3, 123456)},
    "ARRAY<STRING>": {"array('倉庫', NULL, '\"')": ["倉庫", None, '"'], "array()": []},
    "MAP<STRING,INT>": {"map('ключ', 1, 'b', NULL)": {"ключ": 1, "b": None}},
    "STRUCT<x:DATE,y:ARRAY<INT>>": {
        "named_struct('x', DATE '2024-02-29', 'y', array(1))": {"x": "2024-02-29", "y": [1]}
    },
}


def literal(value):
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, timedelta):
        return quote((datetime.min + value).time())
    return quote(f"{value:f}" if isinstance(value, Decimal) else value)


LITERALS = {kind: {literal(it): it for it in values} for kind, values in SCALARS.items()} | OTHERS


def comparable(kind, value):
    """Removes what differs between drivers for the same value."""
    if value is None:
        return None
    if kind == "FLOAT":
        return struct.pack("f", value)
    if kind.startswith("DECIMAL"):
        return value.as_tuple()
    if kind == "DATE":
        return str(value)
    if kind == "TIME" and isinstance(value, str):
        return datetime.fromisoformat(f"0001-01-01 {value}") - datetime.min
    return json.loads(value) if "<" in kind and isinstance(value, str) else value


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("home")) as started:
        yield started


def read_in_each_way(gateway, query):
    with (
        closing(hive.connect(gateway.host, gateway.port, username="ann")) as thrift,
        py_mysql(gateway, database="default") as first,
        connector(gateway, database="default") as second,
    ):
        cursor = thrift.cursor()
        cursor.execute(query)
        return {
            "Thrift": cursor.fetchall(),
            "PyMySQL": rows(first, query),
            "Connector": rows(second, query),
            "prepared": rows(second, query, prepared=True),
        }


def require_values(gateway, table, kind, values):
    for way, found in read_in_each_way(gateway, f"SELECT v FROM {table} ORDER BY id").items():
        assert [comparable(kind, it) for (it,) in found] == [comparable(kind, it) for it in values], way


@pytest.mark.parametrize("kind", LITERALS)
def test_reads(gateway, kind):
    table, cases = f"read_{list(LITERALS).index(kind)}", LITERALS[kind] | {"NULL": None}
    selects = " UNION ALL ".join(f"SELECT {n}, CAST({it} AS {kind})" for n, it in enumerate(cases))
    gateway.run(f"CREATE TABLE {table} (id INT, v {kind})", f"INSERT INTO {table} {selects}", user="ann")
    require_values(gateway, table, kind, cases.values())


@pytest.mark.parametrize("kind", SCALARS)
@pytest.mark.parametrize(
    ("connect", "how"), [(py_mysql, {}), (connector, {"prepared": True})], ids=["text", "binary"]
)
def test_writes_parameters(gateway, kind, connect, how):
    table, values = f"{connect.__name__}_{list(SCALARS).index(kind)}", [*SCALARS[kind], None]
    with connect(gateway, database="default", autocommit=True) as connection:
        rows(connection, f"CREATE TABLE {table} (id INT, v {kind})")
        insert = f"INSERT INTO {table} VALUES " + ", ".join(f"({n}, %s)" for n in range(len(values)))
        rows(connection, insert, *values, **how)
    require_values(gateway, table, kind, values)


def test_floats_that_are_no_numbers(gateway):
    query = "SELECT CAST('NaN' AS DOUBLE), CAST('Infinity' AS DOUBLE), CAST('-Infinity' AS FLOAT), -0e0"
    for way, found in read_in_each_way(gateway, query).items():
        assert str(found) == "[(nan, inf, -inf, -0.0)]", way


# With its prefix of four bytes, the first fills a packet exactly, so an empty one has to follow.
@pytest.mark.parametrize("length", [2**24 - 5, 2**24 + 5])
@pytest.mark.parametrize("connect", [py_mysql, connector])
def test_a_value_as_long_as_a_packet(gateway, connect, length):
    with connect(gateway) as connection:
        ((value,),) = rows(connection, f"SELECT repeat('x', {length})")
    assert (len(value), set(value)) == (length, {"x"})


def test_a_wide_row_and_its_nulls(gateway):
    found = read_in_each_way(gateway, EVERY_TYPE_AND_NULLS)
    kinds = {5: "FLOAT", 10: "DATE"}
    values = {
        way: [[comparable(kinds.get(n, ""), it) for n, it in enumerate(row)] for row in both]
        for way, both in found.items()
    }
    assert values["Thrift"][1] == [None] * 17
    assert values == dict.fromkeys(found, values["Thrift"])


def test_columns_have_their_types_lengths_and_decimals(gateway):
    with py_mysql(gateway) as connection, connection.cursor() as cursor:
        cursor.execute(EVERY_TYPE_AND_NULLS)
        columns = {name: (code, length, scale) for name, code, _, length, _, scale, _ in cursor.description}
    assert [columns[it][0] for it in "bcdefgk"] == [
        getattr(FIELD_TYPE, it) for it in ["TINY", "SHORT", "LONG", "LONGLONG", "FLOAT", "DOUBLE", "DATE"]
    ]
    # Drivers take a TINYINT for a boolean by its length, and a decimal's length counts its sign and point.
    assert columns["a"] == (FIELD_TYPE.TINY, 1, 0) and columns["b"][1] == 4
    assert columns["h"] == (FIELD_TYPE.NEWDECIMAL, 40, 10)
    assert columns["l"] == (FIELD_TYPE.DATETIME, 26, 6)
