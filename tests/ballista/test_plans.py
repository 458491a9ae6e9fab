"""What runs on the cluster gives what the engine gives, and what stays says why."""

from contextlib import ExitStack

import pytest

from ballista.cluster import IN_ENGINE, ON_CLUSTER, Cluster, last_job, logged, ran_on_cluster
from ballista.measures import GROUPINGS, TABLES
from harness import ssb
from rights.tenants import SHOP, Tenants
from routing.difference import difference
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, Site


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_executor()
        started.add_executor()
        yield started


@pytest.fixture
def start(cluster, tmp_path):
    with ExitStack() as sites:
        yield lambda *settings: sites.enter_context(Site(tmp_path / "home", *cluster.settings, *settings))


@pytest.fixture
def site(start):
    return start()


def both_ways(site, query):
    outcomes = []
    for compute in ("cluster", "local"):
        site.run(f"SET compute = {compute}")
        outcomes.append(site.session.attempt(query))
    return outcomes


def reason_to_stay(site, query, rows):
    answer, log = logged(site.gateway, query)
    assert answer == rows and ON_CLUSTER not in log and IN_ENGINE in log, log
    return log.partition(IN_ENGINE)[2].splitlines()[0]


def test_the_star_schema_benchmark_gives_duckdbs_rows(site, tmp_path):
    data = ssb.generate(tmp_path / "data", 0.01)
    site.run(*ssb.create_tables(data))
    with ssb.open_in_duckdb(data) as duckdb:
        expected = {name: duckdb.execute(query).fetchall() for name, query in ssb.QUERIES.items()}
    assert sum(map(bool, expected.values())) > 8
    for name, query in ssb.QUERIES.items():
        rows, log = logged(site.gateway, query)
        assert rows == expected[name] and ran_on_cluster(log), (name, log)


def test_each_aggregate_gives_the_engines_value(site):
    site.run(*TABLES)
    for query in GROUPINGS[1::2]:
        ours, local = both_ways(site, query)
        assert ours.rows and not difference(query, ours, local), query
        assert ran_on_cluster(log := logged(site.gateway, query)[1]), log


# Ballista gives other rows for each of these, or never ends it.
BEYOND_BALLISTA = [
    "SELECT b.k, a.id FROM b FULL JOIN a ON a.k > b.k",
    "SELECT k FROM b WHERE EXISTS (SELECT 1 FROM a WHERE a.k > b.k)",
    "SELECT k FROM b WHERE k > ALL (SELECT n FROM a WHERE n < 5)",
    "SELECT id, (SELECT k FROM b) FROM a WHERE id < 3",
    "SELECT k, (SELECT id FROM a WHERE id > 1000) FROM b",
    "SELECT id, SUM(n) FILTER (WHERE k > 2) OVER (ORDER BY id) FROM a",
    "SELECT id, LAG(n) IGNORE NULLS OVER (ORDER BY id) FROM a",
    "SELECT id, LAG(n) OVER (ORDER BY id), ROW_NUMBER() OVER (ORDER BY id DESC) FROM a",
    "SELECT COUNT(*) FROM a WHERE id IN (SELECT id FROM a WHERE k < 6 LIMIT 3)",
    "SELECT k FROM b UNION ALL SELECT 55",
    "SELECT k FROM b UNION ALL SELECT COUNT(*) FROM a",
]
WITHIN_BALLISTA = [
    "SELECT b.k, a.id FROM b LEFT JOIN a ON a.k = b.k",
    "SELECT b.k, a.id FROM a FULL JOIN b ON a.k = b.k AND a.id > 9",
    "SELECT k FROM b WHERE k = 9 OR EXISTS (SELECT 1 FROM a WHERE a.k = b.k)",
    "SELECT id FROM a ORDER BY id DESC LIMIT 3 OFFSET 2",
    "SELECT SUM(one) FROM (SELECT id - id + 1 AS one FROM a WHERE k > 1 LIMIT 13) x",
    "SELECT k FROM b UNION ALL SELECT MAX(k + 1) FROM a",
    "SELECT id, RANK() OVER (PARTITION BY k ORDER BY id DESC) FROM a",
    "SELECT k, n, COUNT(*) FROM a GROUP BY ROLLUP (k, n)",
    "SELECT concat(ln(k), '|', round(id / 8, 2)), length(md5(string(n))), lpad(k, n, 0) FROM a",
    "SELECT array_join(array_sort(reverse(array(n, k))), '+'), arrays_zip(array(k))[0]['0'] FROM a",
]


def test_each_shape_of_plan_gives_the_engines_rows(site):
    site.run("CREATE TABLE a (id INT, k INT, n INT)", "CREATE TABLE b (k INT)")
    site.run(
        "SET query.cache.enabled = false", "INSERT INTO b VALUES (4), (5), (6)", "INSERT INTO b VALUES (9)"
    )
    for first in range(0, 40, 10):
        rows = (f"({it}, {it % 7}, {it % 9 if it % 5 else 'NULL'})" for it in range(first, first + 10))
        site.run(f"INSERT INTO a VALUES {', '.join(rows)}")
    for query in BEYOND_BALLISTA + WITHIN_BALLISTA:
        assert not difference(query, *both_ways(site, query)), query
    for query in WITHIN_BALLISTA:
        assert ran_on_cluster(log := logged(site.gateway, query)[1]), (query, log)


def test_errors_are_the_engines(site):
    site.run("CREATE TABLE t (n BIGINT, word STRING)", f"INSERT INTO t VALUES ({2**63 - 1}, 'x'), (1, '1')")
    for expression in ("SUM(n)", "MAX(n + 1)", "MAX(CAST(word AS INT))", "MAX(n % (n - 1))"):
        query = f"SELECT {expression} FROM t"
        ours, local = both_ways(site, query)
        assert local.error_number and ours == local
        assert ON_CLUSTER in str(site.run("SET compute = cluster", f"EXPLAIN {query}"))
    site.run("CREATE CUBE c FROM t DIMENSIONS (CAST(word AS INT) AS number)")
    ours, local = both_ways(site, "BUILD CUBE c")
    assert local.error_number and ours.error_number == local.error_number


def test_a_cubes_option_goes_before_the_setting(site):
    site.run(*SALES)
    for option, setting, is_on_cluster in [
        ("", "local", False),
        ("", "cluster", True),
        ("cluster", "local", True),
        ("local", "cluster", False),
    ]:
        site.run(f"ALTER CUBE c SET OPTIONS (compute = '{option}')", f"SET compute = {setting}")
        site.run("REFRESH CUBE c")
        log = last_job(site)["log"]
        assert ran_on_cluster(log) if is_on_cluster else ON_CLUSTER not in log, log
        assert site.routed(BY_CITY) == ("cube", CITIES)
    assert "elsewhere" in site.error("ALTER CUBE c SET OPTIONS (compute = 'elsewhere')")


def test_a_plan_stays_for_what_it_reads(site, tmp_path):
    (tmp_path / "places.csv").write_text("id,city\n1,Oslo\n2,Rome\n")
    site.run(*SALES[2:4], f"CREATE EXTERNAL TABLE stores STORED AS CSV LOCATION '{tmp_path}/places.csv'")
    assert reason_to_stay(site, BY_CITY, CITIES)
    assert IN_ENGINE in str(site.run("SET compute = cluster", f"EXPLAIN {BY_CITY}"))

    # A build's lookups can be of any kind.
    site.run(SALES[4], "BUILD CUBE c")
    assert ON_CLUSTER in last_job(site)["log"]
    assert "cube" in reason_to_stay(site, BY_CITY, CITIES)
    site.run("INSERT INTO sales VALUES (1, 'ann', 16, '2024-01-01')")
    assert "cube" in reason_to_stay(site, TOTAL, [(31,)])

    # The unbuilt rows are then part of a file.
    site.run("OPTIMIZE TABLE sales", "BUILD CUBE c")
    assert IN_ENGINE in last_job(site)["log"]
    assert site.routed(TOTAL) == ("cube", [(31,)])


def test_a_small_plan_stays(start):
    site = start("cluster.minimum.size=1MB")
    site.run(*SALES)
    assert "cluster.minimum.size" in reason_to_stay(site, TOTAL, [(15,)])


def test_a_plan_with_a_row_filter_stays(cluster, tmp_path):
    with Tenants(tmp_path / "home", *cluster.settings) as site:
        site.ann.run(
            *SHOP[:-2],
            "GRANT SELECT ON TABLE sales TO USER bob",
            "CREATE ROW FILTER own ON sales TO USER bob USING (area = 'west')",
        )
        query = "SELECT SUM(q) FROM shop.sales"
        for user, total, place in (("ann", 780, ON_CLUSTER), ("bob", 3, f"{IN_ENGINE} a row filter")):
            rows, log = logged(site.gateway, query, user)
            assert rows == [(total,)] and place in log, log


def test_without_a_scheduler_in_the_settings_that_is_the_error(start):
    site = start("cluster.scheduler=")
    site.run(*SALES, "SET compute = cluster")
    assert "cluster.scheduler" in site.error(TOTAL)
