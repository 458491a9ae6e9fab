"""The one call that takes SQL."""

import csv
import io
import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow
import pytest

from clients.conftest import EVERY_TYPE_AND_NULLS
from rest.api import assert_has
from upkeep.site import BY_CITY, ENDLESS

TEXTS = [
    *("true", "-128", "-32768", "7", "9223372036854775807", "0.1", "1e-300", "-0.0500000000", "it's 倉庫"),
    *("00ff", "2024-02-29", "2024-02-29 01:02:03.500", "[1,null]", '{"k":1}', '{"x":"y"}', None),
    "0 01:30:00.000000000",
]
NAMES = list("abcdefghijklmnopq")


def download(api, sql, **options):
    return list(csv.reader(io.StringIO(api.sql(sql, format="csv", **options), newline="")))


def table(api, sql, **options):
    response = api.send("POST", "sql", {"sql": sql, "format": "arrow", **options})
    assert response.headers["Content-Type"] == "application/vnd.apache.arrow.stream", response.text
    return pyarrow.ipc.open_stream(response.content).read_all()


def test_json_has_every_type(ann):
    result = json.loads(ann.send("POST", "sql", {"sql": EVERY_TYPE_AND_NULLS}).text, parse_float=Decimal)
    assert [it["name"] for it in result["columns"]] == NAMES
    assert [it["type"] for it in result["columns"][:12]] == [
        *("boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal(38,10)"),
        *("string", "binary", "date", "timestamp"),
    ]
    numbers = [True, -128, -32768, 7, 2**63 - 1, *map(Decimal, TEXTS[5:8])]
    nested = [[1, None], {"k": 1}, {"x": "y"}]
    assert result["rows"] == [[*numbers, *TEXTS[8:12], *nested, *TEXTS[15:]], [None] * 17]


def test_json_gives_values_as_text_if_asked(ann):
    assert ann.run(EVERY_TYPE_AND_NULLS, valuesAsText=True) == [TEXTS, [None] * 17]


def test_csv_has_every_type(ann):
    assert download(ann, EVERY_TYPE_AND_NULLS) == [NAMES, [it or "" for it in TEXTS], [""] * 17]


def test_arrow_has_every_type(ann):
    full, empty = (list(row.values()) for row in table(ann, EVERY_TYPE_AND_NULLS).to_pylist())
    assert full == [
        *(True, -128, -32768, 7, 2**63 - 1, pytest.approx(0.1), 1e-300, Decimal("-0.05"), "it's 倉庫"),
        *(b"\0\xff", date(2024, 2, 29), datetime(2024, 2, 29, 1, 2, 3, 500000)),
        *([1, None], [("k", 1)], {"x": "y"}, None, timedelta(minutes=90)),
    ]
    assert empty == [None] * 17


def test_formulas_stay_text_in_a_spreadsheet(ann):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", '=HYPERLINK("x","y")', "-inf", "+NaN"]
    harmless = ["-1.5", "a=b", 'comma, "quote"\nand line']
    texts = formulas + harmless
    query = f"SELECT -3 AS `=head`, {', '.join(f'? AS c{it}' for it in range(len(texts)))}"
    header, row = download(ann, query, parameters=texts)
    assert header[0] == "'=head"
    assert row == ["-3", *(f"'{it}" for it in formulas), *harmless]
    header, row = download(ann, query, parameters=texts, raw=True)
    assert (header[0], row) == ("=head", ["-3", *texts])


def test_a_formula_from_a_cube_or_a_dictionary_stays_text_too(ann, shop):
    shop.run("INSERT OVERWRITE stores VALUES (1, '=A1'), (2, '=A1')")
    shop.build()
    options = {"database": shop.name, "settings": {"cube.routing": "require"}}
    assert download(ann, BY_CITY, **options)[1][0] == "'=A1"
    assert download(ann, "SELECT arrow_cast('=A1', 'Dictionary(Int32, Utf8)') AS a") == [["a"], ["'=A1"]]


def test_a_result_without_rows_keeps_its_columns(ann):
    query = "SELECT 1 AS `[]` WHERE false"
    assert_has(ann.sql(query), columns=[{"name": "[]", "type": "bigint"}], rows=[], truncated=False)
    assert download(ann, query) == [["[]"]]
    assert table(ann, query).to_pydict() == {"[]": []}


def test_a_statement_without_a_result_works_in_each_format(ann, shop):
    insert = f"INSERT INTO {shop.name}.stores VALUES (3, 'Bern'), (4, 'Graz')"
    assert_has(ann.sql(insert), affectedRows=2, columns=[], rows=[])
    assert download(ann, insert) == []
    assert table(ann, insert).shape == (0, 0)
    assert shop.run("SELECT COUNT(*) FROM stores") == [[8]]


def test_parameters_are_values_and_never_sql(ann):
    given = [True, 2**63 - 1, -0.5, "'; DROP TABLE x; -- ${a} ?", None]
    assert ann.run("SELECT ?, ?, ?, ?, ?", parameters=given) == [given]
    for wrong in ([], [1, 2], [[1]]):
        ann.refused(400, "POST", "sql", {"sql": "SELECT ?", "parameters": wrong})


def test_long_integer_parameters_are_exact_or_refused(ann):
    given = [2**63 + 1, -(2**63) - 1, 2**64 + 1, 10**38 - 1]
    texts = ", ".join(["CAST(? AS STRING)"] * len(given))
    assert ann.run(f"SELECT {texts}", parameters=given) == [[str(it) for it in given]]
    assert ann.run("SELECT 9223372036854775808 = ?", parameters=[2**63 + 1]) == [[False]]
    ann.refused(400, "POST", "sql", {"sql": "SELECT ?", "parameters": [10**38]})


@pytest.mark.parametrize(("most", "truncated"), [(0, True), (9, True), (10, False), (11, False)])
def test_max_rows_cuts_each_format(ann, most, truncated):
    query, kept = "SELECT value FROM generate_series(1, 10) ORDER BY 1", list(range(1, 11))[:most]
    assert_has(ann.sql(query, maxRows=most), rows=[[it] for it in kept], truncated=truncated)
    assert download(ann, query, maxRows=most)[1:] == [[str(it)] for it in kept]
    assert table(ann, query, maxRows=most)["value"].to_pylist() == kept


def test_the_route_comes_with_the_result_and_in_the_history(ann, shop):
    missed = ann.sql(BY_CITY, database=shop.name)["route"]
    assert missed["kind"] == "source" and missed["reasons"]
    shop.build()
    request = {"sql": BY_CITY, "database": shop.name, "settings": {"query.cache.enabled": "false"}}
    response = ann.send("POST", "sql", request)
    result = response.json()
    assert result["rows"] == [["Oslo", 5, 2], ["Rome", 10, 1]]
    assert response.headers["X-Cubegate-Route"] == result["route"]["kind"] == "cube"
    assert [it["cube"] for it in result["route"]["cuboids"]] == [f"{shop.name}.{shop.name}"]
    (query,) = ann.get("queries", limit=1)
    assert_has(query, id=result["id"], statement=BY_CITY, state="finished", rows=2, route=result["route"])


def test_in_a_session_it_keeps_the_state_and_leaves_no_operation(ann, shop):
    session = ann.open()
    assert ann.sql(f"USE {shop.name}", session=session)["database"] == shop.name
    assert ann.run("SELECT SUM(q) FROM sales", session=session) == [[15]]
    assert ann.get(f"sessions/{session}/operations") == []
    ann.refused(400, "POST", "sql", {"sql": "SELECT 1", "session": session, "database": "default"})


@pytest.mark.parametrize(
    ("status", "request_body", "cause"),
    [
        (400, {"sql": "SELEC 1"}, "SELEC"),
        (400, {"sql": "SELECT CAST('x' AS INT)", "format": "csv"}, "'x'"),
        (400, {"sql": "SELECT 1", "format": "xml"}, "xml"),
        (400, {"sql": "SELECT 1", "max_rows": 1}, "max_rows"),
        (400, {}, "sql"),
        (403, {"sql": "VACUUM"}, "administrator"),
        (404, {"sql": "SELECT * FROM nothing", "format": "arrow"}, "nothing"),
        (404, {"sql": "SELECT 1", "database": "nowhere"}, "nowhere"),
        (409, {"sql": "CREATE DATABASE default"}, "default"),
        (422, {"sql": ENDLESS, "timeout": 1}, "time"),
    ],
)
def test_a_failure_has_a_fitting_status_and_its_cause(ann, status, request_body, cause):
    assert cause in ann.refused(status, "POST", "sql", request_body)
