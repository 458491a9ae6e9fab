"""Files with a JSON object on each line."""

import gzip
import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from sources.conftest import COMPRESSORS

OBJECTS = [{"id": 1, "city": "Köln 🏰", "amount": 1.5}, {"id": 2, "city": 'a "b"\nc', "amount": None}]
ROWS = [tuple(it.values()) for it in OBJECTS]


def lines(*objects, ensure_ascii=False):
    return "".join(json.dumps(it, ensure_ascii=ensure_ascii) + "\n" for it in objects)


CLEAN = lines(*OBJECTS)
SAME = {
    "clean.json": CLEAN,
    "unended.json": CLEAN.rstrip(),
    "escaped.json": lines(*OBJECTS, ensure_ascii=True),
    "marked.json": "\ufeff" + CLEAN,
    "utf-16.json": CLEAN.encode("utf-16"),
    "crlf.json": CLEAN.replace("\n", "\r\n"),
    "blank.json": "\n" + CLEAN.replace("\n", " \n\n \t\n"),
    "cased.json": CLEAN.replace('"city"', '" CITY "', 1),
    "array.json": json.dumps(OBJECTS),
    "indented.json": json.dumps(OBJECTS, indent=2).replace("\n", "\r\n"),
    "reordered.json": lines(OBJECTS[0], {"city": OBJECTS[1]["city"], "id": 2}),
    **{f"packed.json{ending}": CLEAN for ending in COMPRESSORS},
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_reads_the_same_however_it_was_saved(lake, name):
    lake.write(name, SAME[name])
    assert lake.read("JSON") == ROWS
    assert lake.columns() == "id bigint, city string, amount double"


def test_options_say_how_a_file_was_saved(lake):
    lake.write("a.json", '{"city": "Köln", "day": "01.02.2024", "at": 1706792645250}'.encode("cp1252"))
    options = {"encoding": "windows-1252", "date_format": "dd.MM.yyyy", "timestamp_format": "epoch_millis"}
    assert lake.read("JSON", "(city STRING, day DATE, at TIMESTAMP)", **options) == [
        ("Köln", date(2024, 2, 1), datetime(2024, 2, 1, 13, 4, 5, 250000))
    ]
    lake.recreate()
    for option, value in [("delimiter", ","), ("header", "true"), ("decimal_comma", "true")]:
        assert option in lake.refusal("JSON", "(city STRING)", **{option: value})


def test_missing_keys_are_null_and_others_are_ignored(lake):
    lake.write("a.json", lines({"n": 1, "s": "", "more": {"n": [9]}}, {"n": 2, "s": None}, {"n": 3}, {}))
    assert lake.read("JSON", "(n INT, s STRING)") == [(None, None), (1, ""), (2, None), (3, None)]
    assert lake.run("SELECT COUNT(*) FROM t") == [(4,)]


@pytest.mark.parametrize("quote", ["", '"'])
def test_numbers_are_exact_in_quotes_or_not(lake, quote):
    numbers = {"big": "9007199254740993", "price": "12345678901234567890.125", "ratio": "-2.5e-1"}
    lake.write("a.json", "{" + ", ".join(f'"{key}": {quote}{it}{quote}' for key, it in numbers.items()) + "}")
    assert lake.read("JSON", "(big BIGINT, price DECIMAL(38, 2), ratio DOUBLE)") == [
        (2**53 + 1, Decimal("12345678901234567890.13"), -0.25)
    ]


def test_dates_times_and_bytes_are_in_quotes(lake):
    values = {
        "ok": True,
        "day": "2024-02-29",
        "at": "2024-02-29T01:02:03.5",
        "clock": "01:02:03",
        "b": "AP8=",
    }
    lake.write("a.json", lines(values))
    assert lake.read("JSON", "(ok BOOLEAN, day DATE, at TIMESTAMP, clock TIME, b BINARY)") == [
        (True, date(2024, 2, 29), datetime(2024, 2, 29, 1, 2, 3, 500000), timedelta(seconds=3723), b"\0\xff")
    ]


def test_arrays_and_objects_fill_nested_columns(lake):
    items = [{"sku": "a", "sizes": [1, None]}, None, {"SKU": "b", "other": 0}]
    lake.write(
        "a.json",
        lines(
            {"n": 1, "items": items, "counts": {"Key": 1, "key": None}, "raw": {"a": [1, "ö"]}},
            {"n": 2, "items": [], "counts": {}, "raw": [True]},
            {"n": 3, "items": None},
        ),
    )
    columns = "(n INT, items ARRAY<STRUCT<sku:STRING, sizes:ARRAY<INT>>>, counts MAP<STRING,INT>, raw STRING)"
    rows = [[it and json.loads(it) for it in row[1:]] for row in lake.read("JSON", columns)]
    filled = [{"sku": "a", "sizes": [1, None]}, None, {"sku": "b", "sizes": None}]
    assert rows == [[filled, {"Key": 1, "key": None}, {"a": [1, "ö"]}], [[], {}, [True]], [None] * 3]
    assert lake.run("SELECT items[0]['sizes'][0], counts['Key'] FROM t WHERE n = 1") == [(1, 1)]
    lake.recreate()


def test_a_field_of_an_item_is_named_with_a_dot(lake):
    lake.write("a.json", lines({"items": [{"sku": "a", "sizes": [7]}]}))
    lake.create("JSON")
    assert lake.run("SELECT items[0].sku, t.items[0].sizes[0] FROM t") == [("a", 7)]


def test_types_are_chosen_from_all_rows_of_all_files(lake):
    first = {"n": 1, "late": 1, "mixed": 1, "ok": True, "tags": [], "who": {"name": "ann"}, "code": "007"}
    last = {"n": 2, "late": 0.5, "mixed": [1], "tags": ["a"], "who": {"age": 7}, "never": None}
    lake.write("a.json", lines(first))
    lake.write("b.json", lines(*[{"n": 0}] * 3000, last))
    lake.create("JSON")
    assert lake.columns() == (
        "n bigint, late double, mixed string, ok boolean, tags array<string>,"
        " who struct<name:string,age:bigint>, code string, never string"
    )
    assert lake.run("SELECT late, mixed, who.name, who.age, code FROM t WHERE n > 0 ORDER BY n") == [
        (1, "1", "ann", None, "007"),
        (0.5, "[1]", None, 7, None),
    ]
    lake.recreate()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("INT", "1.5"),
        ("INT", "2147483648"),
        ("INT", '"many"'),
        ("INT", "[1]"),
        ("DATE", '"01/02/2024"'),
        ("BINARY", '"no Base64!"'),
        ("ARRAY<INT>", "1"),
        ("ARRAY<INT>", '[1, "x"]'),
        ("MAP<INT,INT>", '{"x": 1}'),
        ("STRUCT<a:INT>", "[1]"),
    ],
)
def test_a_bad_value_is_named_with_its_file_line_and_column(lake, kind, value):
    file = lake.write("a.json", f'{{"v": null}}\r\n\r\n{{"v": {value}}}\r\n')
    assert f"{file}, line 3: column 'v" in lake.refusal("JSON", f"(v {kind})")


@pytest.mark.parametrize(
    "line",
    [
        b'{"n": 1',
        b'{"n": 1,}',
        b'{"n": 1} {"n": 2}',
        b'[{"n": 1}]',
        b"null",
        b'{"n": 1, "n": 2}',
        b'{"n": 1, "N": 2}',
        b'{"n": null, "n": 2}',
        b'{"s": "K\xf6ln"}',
        b'{\n"n": 1\n}',
    ],
)
def test_a_line_that_is_not_one_object_is_named(lake, line):
    file = lake.write("a.json", b'{"n": 0}\n' + line + b'\n{"n": 3}\n')
    for columns in ("", "(n INT, s STRING)"):
        assert f"{file}, line 2" in lake.refusal("JSON", columns)


def test_a_line_has_at_most_64_megabytes(lake):
    file = lake.write("a.json.gz", '{"note": "')
    file.write_bytes(file.read_bytes() + gzip.compress(b"x" * 2**20) * 65)
    error = lake.refusal("JSON", "(note STRING)")
    assert str(file) in error and "64 MB" in error


def test_endless_nesting_is_an_error(lake):
    file = lake.write("a.json", '{"v": ' + "[" * 100_000 + "}\n")
    for columns in ("", "(v STRING)"):
        assert f"{file}, line 1" in lake.refusal("JSON", columns)


def test_a_cube_follows_the_files(lake):
    lake.write("day=2024-01-01/a.json", lines({"q": 1}))
    lake.write("day=2024-02-01/a.json.zst", lines({"q": 2}, {}))
    lake.write("_SUCCESS", "done")
    lake.create("JSON")
    lake.build()
    assert lake.standing() == ("cube", 3, [])
    lake.write("day=2024-01-01/b.json", lines({"q": 4, "note": "new"}))
    lake.run("ALTER TABLE t ADD COLUMNS (note STRING)")
    assert lake.run("SELECT q, note FROM t WHERE q IN (1, 4) ORDER BY q") == [(1, None), (4, "new")]
    assert lake.standing() == ("hybrid", 7, [])
    lake.write("day=2024-02-01/a.json.zst", lines({"q": 8}))
    assert lake.standing() == ("hybrid", 13, [2])
    lake.run("BUILD CUBE c")
    assert lake.standing() == ("cube", 13, [])


def test_a_decimal_may_have_an_exponent(lake):
    lake.write("a.json", "".join(f'{{"d": {it}}}\n' for it in ("1e2", "-1.5E-1", "1e-05", "1.0E7")))
    expected = ["-0.15", "0.00001", "100", "10000000"]
    assert lake.read("JSON", "(d DECIMAL(20, 6))") == [(Decimal(it),) for it in expected]


def test_a_misspelled_column_is_refused_and_one_to_come_is_not(lake):
    lake.write("a.json", '{"id": 1, "amount": 2}\n')
    assert "did you mean 'amount'" in lake.refusal("JSON", "(id INT, amuont INT)")
    assert lake.read("JSON", "(id INT, remark STRING)") == [(1, None)]


def test_floats_that_json_lacks_are_read_as_python_writes_them(lake):
    objects = [{"n": n, "v": float(it), "s": 'NaN "NaN'} for n, it in enumerate(["1.5", "nan", "-inf"])]
    lake.write("a.json", lines(*objects))
    lake.create("JSON")
    assert lake.columns() == "n bigint, v double, s string"
    assert lake.run("SELECT isnan(v), v < 0, s FROM t ORDER BY n") == [
        (is_nan, is_negative, 'NaN "NaN') for is_nan, is_negative in [(0, 0), (1, 0), (0, 1)]
    ]


def test_an_array_is_cut_at_its_own_commas(lake):
    rows = [(n, '],{"\\' * (n % 9)) for n in range(9000)]
    lake.write("a.json", json.dumps([{"n": n, "s": s, "more": [[], {}]} for n, s in rows]))
    lake.write("empty.json", " [ ]\n")
    assert lake.read("JSON", "(n INT, s STRING)") == rows


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('[{"n": 1},\n{"n": 2}', "line 2: the array is not closed"),
        ('[{"n": 1}]\n[{"n": 2}]', "line 2: text follows the array"),
        ('[{"n": 1},\n\n{\n"n": "x"}]', "line 3: column 'n'"),
        ('[{"n": 1},\n2]', "line 2: it is not one JSON object"),
    ],
)
def test_a_bad_array_is_named(lake, content, problem):
    file = lake.write("a.json", content)
    assert f"{file}, {problem}" in lake.refusal("JSON", "(n INT)")
