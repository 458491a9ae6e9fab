"""The Star Schema Benchmark's queries against DuckDB's rows."""

import re

import pytest
from mysql_drivers import connector, py_mysql, rows

from harness import ssb
from harness.server import Gateway

CONSTANT = r"'([^']*)'|\b(\d+)\b"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    # Large enough for every query to find rows.
    return ssb.generate(tmp_path_factory.mktemp("data"), 0.2)


@pytest.fixture(scope="module")
def expected(data):
    duckdb = ssb.open_in_duckdb(data)
    found = [duckdb.execute(query).fetchall() for query in ssb.QUERIES.values()]
    assert len(found) == 13 and all(it and None not in it[0] for it in found)
    return found


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, data):
    with Gateway(tmp_path_factory.mktemp("home")) as started:
        ssb.create_in_cubegate(started, data)
        started.run("BUILD CUBE sales")
        yield started


def test_the_data_has_the_benchmarks_sizes(data):
    counts = """
        SELECT (SELECT COUNT(*) FROM customer), (SELECT COUNT(*) FROM supplier), (SELECT COUNT(*) FROM part),
            (SELECT COUNT(*) FROM dates), (SELECT COUNT(DISTINCT c_city) FROM customer),
            (SELECT COUNT(DISTINCT p_brand1) FROM part), (SELECT round(COUNT(*), -4) FROM lineorder)
    """
    assert ssb.open_in_duckdb(data).execute(counts).fetchall() == [
        (6000, 400, 40000, 2556, 250, 1000, 1200000)
    ]


@pytest.mark.parametrize("routing", ["require", "off"])
def test_cube_and_source_give_duckdbs_rows(gateway, expected, routing):
    _, *answers = gateway.run(f"SET cube.routing = {routing}", *ssb.QUERIES.values())
    assert [answer.rows for answer in answers] == expected


def test_the_cube_answers_over_mysql(gateway, expected):
    with py_mysql(gateway, database="default") as connection:
        rows(connection, "SET cube.routing = require")
        assert [rows(connection, query) for query in ssb.QUERIES.values()] == expected


def test_the_cube_answers_prepared_statements(gateway, expected):
    with connector(gateway, database="default") as connection:
        rows(connection, "SET cube.routing = require")
        for (name, query), wanted in zip(ssb.QUERIES.items(), expected, strict=True):
            parameters = [text or int(number) for text, number in re.findall(CONSTANT, query)]
            assert rows(connection, re.sub(CONSTANT, "?", query), *parameters, prepared=True) == wanted, name
