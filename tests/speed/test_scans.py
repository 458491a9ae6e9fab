"""Indexes skip blocks, and never a row."""

import re
from collections import Counter
from random import Random

import pytest

from speed.facts import STAR, TABLES
from upkeep.site import Site

COLUMNS = "kind, city, brand, day, size, weight, code"
VALUES = {
    "kind": ["0", "2", "9", "NULL"],
    "city": ["'city 0'", "'city 6'", "'c'"],
    "brand": ["'brand 1'", "'brand 55'", "'brand 99'", "''"],
    "day": ["DATE '2024-01-01'", "'2024-02-28'", "TIMESTAMP '2024-01-20 12:00:00'"],
    "size": ["0", "12.0", "3.55"],
    "weight": ["0", "-2.5", "1e0"],
    "code": ["0", "7919", "50000", "100002", "-1", "3000000000"],
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("scans")) as site:
        site.run(
            *TABLES,
            f"CREATE CUBE c FROM {STAR} DIMENSIONS ({COLUMNS}) MEASURES (SUM(amount))"
            f" CUBOIDS (({COLUMNS})) TABLE INDEX (serial, code, city, amount)",
            "BUILD CUBE c",
        )
        yield site


def condition(random, depth=0):
    if depth < 2 and random.random() < 0.4:
        one, other = condition(random, depth + 1), condition(random, depth + 1)
        return random.choice([f"({one} AND {other})", f"({one} OR {other})", f"NOT ({one} AND {other})"])
    column = random.choice(list(VALUES))
    one, other = random.sample(VALUES[column], 2)
    tests = [f"{operator} {one}" for operator in ("=", "=", "<>", "<", ">=")]
    # It could tell 0 from -0, and so would not be routed.
    tests += [f"<=> {one}"] * (column != "weight")
    tests += [f"IN ({one}, {other})", f"NOT IN ({one}, {other})", f"BETWEEN {one} AND {other}", "IS NULL"]
    return f"({column} {random.choice(tests)})"


def blocks(site, query):
    """Those that are read, and all."""
    plan = "\n".join(site.column(f"EXPLAIN {query}"))
    return tuple(map(int, re.search(r"CuboidScan: (\d+) of (\d+) blocks", plan).groups()))


def test_any_filter_gives_the_sources_rows(built):
    random = Random(8)
    filters = [condition(random) for _ in range(60)]
    filters += ["brand LIKE '%5'", "year(day) = 2024 AND month(day) = 2", "kind <> 0 AND 10 DIV kind = 5"]
    queries = [f"SELECT kind, COUNT(*), SUM(amount) FROM {STAR} WHERE {it} GROUP BY 1" for it in filters]
    expected = [Counter(built.run("SET cube.routing = off", query)) for query in queries]
    assert sum(map(bool, expected)) > 30
    for query, rows in zip(queries, expected, strict=True):
        assert Counter(built.run("SET cube.routing = require", query)) == rows, query


@pytest.mark.parametrize(
    ("where", "most"),
    [("kind = 1", 12), ("kind = 1 AND city = 'city 3'", 3), ("brand = 'brand 5'", 24), ("code = -1", 0)],
)
def test_a_filter_skips_blocks_wherever_its_dimension_stands(built, where, most):
    read, every = blocks(built, f"SELECT SUM(amount) FROM {STAR} WHERE {where}")
    assert read <= most < every == 30


def test_a_table_index_reads_one_block_for_a_key(built):
    query = f"SELECT code, city, amount FROM {STAR} WHERE serial = 70001"
    assert blocks(built, query) == (1, 30)
    assert built.routed(query) == ("cube", [(70001 * 7919 % 100003, "city 1", 1)])


def test_a_bloom_filter_rules_out_a_value_between_the_bounds(large):
    large.run(
        "CREATE TABLE even AS SELECT serial, 2 * code AS twice FROM facts",
        "CREATE CUBE c FROM even DIMENSIONS () TABLE INDEX (serial, twice)",
        "BUILD CUBE c",
    )
    assert blocks(large, "SELECT serial FROM even WHERE twice = 100001") == (0, 30)
    assert large.routed("SELECT serial FROM even WHERE twice = 15838 ORDER BY 1") == (
        "cube",
        [(1,), (100004,)],
    )


def test_a_damaged_index_changes_no_answer(large):
    query = "SELECT SUM(amount) FROM facts WHERE brand = 'brand 7'"
    expected = large.run(
        query, "CREATE CUBE c FROM facts DIMENSIONS (brand, code) MEASURES (SUM(amount))", query
    )
    large.run("BUILD CUBE c")
    indexes = list(large.warehouse.glob("cubes/*/*.index"))
    assert indexes
    for index in indexes:
        index.write_bytes(b"x" * index.stat().st_size)
    assert large.routed(query) == ("cube", expected)


@pytest.mark.parametrize(("routing", "route"), [("off", "source"), ("require", "cube")])
def test_a_cast_that_keeps_no_order_skips_nothing(site, routing, route):
    site.run(
        "CREATE TABLE t AS SELECT CAST(1704067200 + value * 60 AS TIMESTAMP) AS moment, value - 5000 AS n"
        " FROM range(24000)",
        "CREATE CUBE c FROM t DIMENSIONS (moment, n)",
        "BUILD CUBE c",
        f"SET cube.routing = {routing}",
    )
    counts = {
        "CAST(moment AS TIME) = TIME '23:59:00'": 16,
        "CAST(moment AS TIME) < TIME '00:10:00'": 170,
        "CAST(n AS BOOLEAN) <=> false": 1,
    }
    for where, count in counts.items():
        assert site.routed(f"SELECT COUNT(*) FROM t WHERE {where}") == (route, [(count,)])


def test_limits_to_no_rows_and_distinct_aggregates(built):
    built.run("SET cube.routing = require")
    kinds = f"SELECT kind, COUNT(*) FROM {STAR} GROUP BY kind ORDER BY kind"
    assert built.run(f"{kinds} LIMIT 0") == []
    assert built.run(f"SELECT * FROM ({kinds} LIMIT 1) AS one LIMIT 5 OFFSET 2") == []
    assert built.value(f"SELECT STDDEV_SAMP(DISTINCT serial) FROM {STAR} WHERE serial BETWEEN 1 AND 3") == 1


def test_a_sources_scan_tests_its_conditions_and_skips_files(site):
    site.run(
        "CREATE TABLE t (a INT, b INT)",
        "INSERT INTO t VALUES (1, 1), (2, NULL), (2, 5), (NULL, 5), (3, 9)",
        "INSERT INTO t VALUES (1, 1)",
    )
    query = "SELECT a, b FROM t WHERE a >= 2 AND b < 9"
    assert site.run(query) == [(2, 5)]
    plan = "\n".join(site.column(f"EXPLAIN {query}"))
    assert "1 of 2 blocks in 2 files of table default.t, filter=a@0 >= 2, filter=b@0 < 9" in plan
