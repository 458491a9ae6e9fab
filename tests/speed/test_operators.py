"""Joins, groupings and windows give DuckDB's rows, on several threads and when they spill."""

import re

import pytest

from speed import mixed
from upkeep.site import Site

KEYS = ["many", "rising", "far", "huge", "day", "text", "price"]
SUMMARY = "COUNT(*), SUM(a.n), SUM(b.n), SUM(a.n % 7 * b.few)"
WIDE = "(SELECT n, many, far, repeat(text, 6) AS long FROM facts)"
TO_END = "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    return folder, mixed.write(folder)


@pytest.fixture(scope="module")
def site(data):
    with Site(data[0] / "home") as started:
        mixed.create(started, data[0])
        yield started


@pytest.fixture
def check(site, data):
    return lambda query: mixed.require_same(site, data[1], query)


def plan(site, query):
    return "\n".join(site.column(f"EXPLAIN ANALYZE {query}"))


@pytest.mark.parametrize("key", KEYS)
def test_a_join_on_each_type(check, key):
    check(f"SELECT {SUMMARY} FROM facts a JOIN others b ON a.{key} = b.{key}")
    check(f"SELECT {SUMMARY} FROM facts a FULL JOIN others b ON a.{key} = b.{key} AND a.few = b.few")


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL"])
def test_each_kind_of_join_with_a_further_condition(check, kind):
    check(f"SELECT {SUMMARY} FROM facts a {kind} JOIN others b ON a.many = b.many AND a.few < b.few")
    keys = "a.few IS NOT DISTINCT FROM b.few AND a.day IS NOT DISTINCT FROM b.day"
    check(f"SELECT {SUMMARY} FROM facts a {kind} JOIN others b ON {keys}")


@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS"])
@pytest.mark.parametrize(("outer", "inner"), [("facts", "others"), ("others", "facts")])
def test_semi_and_anti_joins_hold_either_side(check, test, outer, inner):
    for condition in ("a.many = b.many", "a.text = b.text AND a.n > b.n + 9"):
        check(
            f"SELECT COUNT(*), SUM(n) FROM {outer} a WHERE {test} (SELECT * FROM {inner} b WHERE {condition})"
        )


@pytest.mark.parametrize(
    "condition",
    [
        "a.many BETWEEN b.many - 2 AND b.many + 1",
        "b.many > a.many AND b.many < a.many + 3",
        "a.n >= b.n + 9900 + b.few",
        "a.text > b.text AND a.text <= concat(b.text, '5') AND b.n % 20 = 0",
    ],
)
def test_a_join_on_a_range_compares_no_more_than_it_finds(site, check, condition):
    query = f"SELECT {SUMMARY} FROM facts a LEFT JOIN others b ON {condition}"
    assert "range=" in plan(site, query)
    check(query)


@pytest.mark.parametrize(
    "keys", [*KEYS, "few, word, weight", "far, rising, text, huge", "year(day), month(day)"]
)
def test_a_grouping_by_each_type(check, keys):
    groups = f"SELECT COUNT(*) AS c, SUM(n) AS s, MAX(text) AS m, SUM(price) AS p FROM facts GROUP BY {keys}"
    check(f"SELECT COUNT(*), SUM(c * s), COUNT(DISTINCT m), SUM(p * c) FROM ({groups}) AS g")


def test_groups_give_their_keys_back(check):
    keys = "few, far, huge, day, word, text, moment"
    check(f"SELECT {keys}, COUNT(*) FROM facts GROUP BY {keys} ORDER BY {keys} LIMIT 40")


@pytest.mark.parametrize(
    "sets", ["ROLLUP (word, day)", "CUBE (word, day)", "GROUPING SETS ((word), (day), ())"]
)
@pytest.mark.parametrize("condition", ["few < -15", "n < 0"])
def test_grouping_sets_build_on_finer_ones(check, sets, condition):
    calls = "GROUPING(word, day), COUNT(*), SUM(price), MIN(text)"
    check(f"SELECT word, day, {calls} FROM facts WHERE {condition} GROUP BY {sets} ORDER BY 3, 1, 2")


def test_distinct_aggregates_beside_others(check):
    calls = (
        "COUNT(DISTINCT text), SUM(DISTINCT many), SUM(n), MAX(far),"
        " COUNT(DISTINCT day) FILTER (WHERE n > 500)"
    )
    check(f"SELECT word, {calls} FROM facts GROUP BY word ORDER BY word")
    check(f"SELECT {calls} FROM facts WHERE n < 0")


@pytest.mark.parametrize(
    "call",
    [
        "row_number() OVER (PARTITION BY word ORDER BY text DESC, n)",
        "rank() OVER (PARTITION BY many ORDER BY few)",
        "dense_rank() OVER (ORDER BY huge DESC)",
        "SUM(price) OVER (PARTITION BY far, few)",
        "SUM(price) OVER (PARTITION BY word ORDER BY day)",
        "SUM(few) OVER (PARTITION BY day ORDER BY n ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)",
        "COUNT(few) OVER (PARTITION BY text ORDER BY n ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "MAX(few) OVER (PARTITION BY many ORDER BY n)",
        "lag(many, 2) OVER (PARTITION BY word ORDER BY n)",
        "lead(many) OVER (PARTITION BY rising ORDER BY n DESC)",
        "last_value(CASE WHEN few > 25 THEN n END IGNORE NULLS) OVER (PARTITION BY day ORDER BY n)",
        "first_value(few) OVER (ORDER BY n ROWS BETWEEN 2 FOLLOWING AND 5 FOLLOWING)",
        "ntile(3) OVER (PARTITION BY word ORDER BY n)",
    ],
)
def test_each_kernel_of_a_window(check, call):
    check(f"SELECT COUNT(v), SUM(v * (n % 101)) FROM (SELECT n, {call} AS v FROM facts) AS w")


def test_functions_of_repeated_texts_and_of_times(check):
    check(
        "SELECT upper(word) AS u, substr(text, 28, 1) AS s, COUNT(*) FROM facts GROUP BY u, s ORDER BY u, s"
    )
    for unit in ("hour", "week", "quarter"):
        start = f"CAST(date_trunc('{unit}', moment - INTERVAL 55 YEAR) AS TIMESTAMP)"
        check(f"SELECT {start} AS s, COUNT(*) FROM facts GROUP BY s ORDER BY s LIMIT 30")


def test_decimals_of_both_widths(check):
    check("SELECT SUM(price * (1 - price) + few), SUM(huge + price), SUM(far * 1.5) FROM facts")


@pytest.mark.parametrize(
    ("step", "query"),
    [
        (
            "Join",
            "SELECT COUNT(*), SUM(a.n), SUM(b.n), MAX(a.long), MAX(b.long)"
            f" FROM {WIDE} a FULL JOIN {WIDE} b ON a.n = b.n + 70",
        ),
        (
            "Aggregate",
            "SELECT COUNT(DISTINCT text || n || text || text || text || text),"
            " COUNT(DISTINCT far), SUM(n) FROM facts",
        ),
        (
            "Window",
            "SELECT SUM(s * n), MAX(long)"
            f" FROM (SELECT *, SUM(n) OVER (PARTITION BY many ORDER BY n {TO_END}) AS s"
            f" FROM {WIDE} w) AS v",
        ),
    ],
)
def test_what_does_not_fit_is_spilled(data, tmp_path, step, query):
    with Site(tmp_path, "engine.memory=32MB") as small:
        mixed.create(small, data[0])
        mixed.require_same(small, data[1], query)
        assert re.search(rf"{step}: .*spill_count=[1-9]", plan(small, query))


def test_a_partition_that_does_not_fit_is_grouped_and_joined(data, tmp_path):
    calls = "SUM(n) OVER (PARTITION BY few > 0) AS s, COUNT(many) OVER (PARTITION BY few > 0) AS c"
    query = f"SELECT SUM(s - c * n), MAX(long) FROM (SELECT n, text || text AS long, {calls} FROM facts) AS w"
    with Site(tmp_path, "engine.memory=32MB") as small:
        mixed.create(small, data[0])
        mixed.require_same(small, data[1], query)
        assert "Window" not in plan(small, query)


@pytest.mark.parametrize("kind", ["INNER", "FULL"])
@pytest.mark.parametrize("condition", ["a.key = b.key", "a.n BETWEEN b.n AND b.n + 1"])
def test_a_build_side_that_no_key_divides_is_joined_in_chunks(data, tmp_path, kind, condition):
    side = (
        "(SELECT n, CASE WHEN n % 10 = 0 THEN n ELSE {} END AS key, text || text || text AS long FROM facts)"
    )
    query = (
        "SELECT COUNT(*), SUM(a.n), SUM(b.n), MAX(a.long), MAX(b.long)"
        f" FROM {side.format(-1)} a {kind} JOIN {side.format(-2)} b ON {condition}"
    )
    with Site(tmp_path, "engine.memory=32MB") as small:
        mixed.create(small, data[0])
        mixed.require_same(small, data[1], query)
        assert re.search(r"Join: .*spill_count=[1-9]", plan(small, query))


@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS"])
@pytest.mark.parametrize("shorter", ["a", "b"])
def test_a_semi_join_on_a_common_key_stops_at_the_first_partner(site, data, test, shorter):
    """Testing all pairs would take minutes."""
    a, b = ("(SELECT * FROM facts WHERE n > 9)" if it == shorter else "facts" for it in "ab")
    partners = f"SELECT * FROM {b} b WHERE b.few % 2 = a.few % 2 AND b.n <> a.n"
    # Each row with a key has a partner.
    same = f"SELECT COUNT(*) FROM {a} a WHERE {test.removesuffix('EXISTS')} few IS NOT NULL"
    assert (
        site.run(f"SELECT COUNT(*) FROM {a} a WHERE {test} ({partners})") == data[1].execute(same).fetchall()
    )


def test_one_long_range_hides_no_others(check):
    high = "CASE WHEN b.n % 1000 = 0 THEN 999999 ELSE b.n + 1 END"
    check(f"SELECT {SUMMARY} FROM facts a JOIN others b ON a.n BETWEEN b.n AND {high}")


def test_a_joins_filter_makes_no_row_that_fails(check):
    shifted = "(SELECT n - 1 AS n FROM others) a LEFT JOIN facts b ON a.n = b.n"
    rising = "SELECT rising AS n, 100 % (COUNT(*) - 3) AS v FROM facts GROUP BY rising"
    for rows in (f"SELECT a.n, 100 % COUNT(b.n) AS v FROM {shifted} GROUP BY a.n", rising):
        check(f"SELECT COUNT(*), SUM(v) FROM others o JOIN ({rows}) q ON q.n = o.n WHERE o.n % 500 = 0")


def test_a_distinct_count_of_texts_in_a_rollup_of_no_rows(site, check):
    check("SELECT few, COUNT(DISTINCT text) FROM facts WHERE n < 0 GROUP BY ROLLUP (few)")
    assert site.run("SHOW WARNINGS") == []
