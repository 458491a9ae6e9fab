"""A kept result or plan never gives other rows than a fresh one would."""

import pytest

from harness.server import private_megabytes, quote
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, wait_until


@pytest.fixture
def shop(site):
    site.run(*SALES, "BUILD CUBE c", "SET query.cache.enabled = true")
    return site


def test_a_result_is_kept_until_a_table_changes(shop):
    assert [shop.routed(BY_CITY) for _ in range(2)] == [("cube", CITIES), ("cache", CITIES)]
    shop.gateway.run("INSERT INTO sales VALUES (1, 'cat', 16, '2024-04-01')", user="another")
    assert shop.routed(BY_CITY) == ("hybrid", [("Oslo", 21, 3), ("Rome", 10, 1)])
    shop.run("INSERT OVERWRITE stores VALUES (1, 'Bern')")
    assert shop.run(BY_CITY) == [("Bern", 21, 3)]


def test_a_rewritten_file_and_a_replaced_view_are_read_again(shop, tmp_path):
    file = tmp_path / "t.csv"
    file.write_text("a\n1\n")
    shop.run(
        f"CREATE EXTERNAL TABLE t STORED AS CSV LOCATION {quote(file)}", "CREATE VIEW v AS SELECT a FROM t"
    )
    wait_until(lambda: shop.routed("SELECT a FROM v") == ("cache", [(1,)]))
    file.write_text("a\n2\n")
    assert shop.run("SELECT a FROM v") == [(2,)]
    assert shop.run("CREATE OR REPLACE VIEW v AS SELECT -a AS a FROM t", "SELECT a FROM v") == [(-2,)]


@pytest.mark.parametrize(
    "query", ["SELECT rand() FROM sales", "SELECT now() FROM sales", "SELECT * FROM system.cubes"]
)
def test_what_can_change_by_itself_is_not_kept(shop, query):
    assert [shop.routed(query)[0] for _ in range(2)] == ["source", "source"]


def test_settings_are_part_of_the_key(shop):
    query = "SELECT MIN(unix_timestamp(CAST(day AS TIMESTAMP))) FROM sales"
    in_utc = shop.value(query)
    shop.run("SET sql.time.zone = +02:00")
    assert shop.value(query) == in_utc - 7200
    shop.run(TOTAL, "SET cube.routing = off")
    assert shop.routed(TOTAL) == ("source", [(15,)])
    shop.run("SET query.cache.enabled = false")
    assert shop.routed(TOTAL) == ("source", [(15,)])


def test_a_reused_plan_takes_each_querys_own_literals(site):
    site.run(*SALES, "BUILD CUBE c")
    cases = [
        (1, "2024-01-01", 5),
        (2, "2024-01-01", 10),
        (1, "2024-02-01", 4),
        (2, "2024-03-01", 8),
        (7, "2024-01-01", None),
    ]
    query = "SELECT SUM(q) FROM sales WHERE store = {} AND day >= '{}'"
    for store, day, total in cases:
        assert site.routed(query.format(store, day)) == ("cube", [(total,)])
    assert site.value(query.format(3_000_000_000, "2024-01-01")) is None
    assert "someday" in site.error(query.format(1, "someday"))
    site.run("INSERT INTO sales VALUES (7, 'cat', 16, '2024-04-01')")
    assert site.value(query.format(7, "2024-01-01")) == 16


def test_kept_results_and_plans_do_not_keep_the_lists_of_files(site, tmp_path):
    folder = tmp_path.joinpath(*["long" * 60] * 4)
    folder.mkdir(parents=True)
    for number in range(1500):
        (folder / f"{number}.csv").write_text("a\n1\n")
    site.run(
        f"CREATE EXTERNAL TABLE t (a INT) STORED AS CSV LOCATION {quote(folder)}",
        "SET query.cache.enabled = true",
    )
    query = "SELECT a AS a{} FROM t WHERE a = 1 LIMIT 0"
    wait_until(lambda: site.routed(query.format(""))[0] == "cache")
    pid = site.value("SELECT pid FROM system.engine")
    before = private_megabytes(pid)
    for number in range(150):
        # The first run leaves a result, and the second a plan.
        assert [site.routed(query.format(number))[0] for _ in range(2)] == ["source", "cache"]
    # The lists' paths alone would take 225 MB. The allocator can hold on to 60 MB that are free.
    assert private_megabytes(pid) - before < 120
