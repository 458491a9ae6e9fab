"""Cuboids that are chosen, OPTIMIZE CUBE and RECOMMEND CUBES."""

from speed.facts import ROWS, STAR, TABLES
from upkeep.site import Site, wait_until

CUBE = f"CREATE CUBE c FROM {STAR} DIMENSIONS (code, brand, day, city, kind) MEASURES (SUM(amount))"
BY_BRAND = "SELECT brand, SUM(amount) FROM facts WHERE day = '2024-01-05' GROUP BY brand ORDER BY brand"


def cuboids(site):
    return {
        name: (rows, size)
        for name, rows, size in site.run("SELECT cuboid, row_count, bytes FROM system.cuboids")
    }


def test_without_a_clause_small_cuboids_join_the_base(large):
    expected = large.run(CUBE, BY_BRAND)
    large.run("BUILD CUBE c")
    assert cuboids(large)["(kind, city, day, brand, code)"][0] == ROWS
    assert large.routed(BY_BRAND) == ("cube", expected)
    read = large.value("SELECT cuboid FROM system.queries WHERE route = 'cube'")
    assert cuboids(large)[read][0] <= ROWS / 2
    assert f"{read} from the source" in large.value("SELECT log FROM system.jobs")
    assert "CUBOIDS" not in large.value("SHOW CREATE CUBE c")

    large.run("ALTER CUBE c DROP DIMENSION day", "ALTER CUBE c ADD DIMENSION size", "BUILD CUBE c")
    assert large.routed("SELECT size, SUM(amount) FROM facts GROUP BY size")[0] == "cube"
    assert "(kind, city, size, brand, code)" in cuboids(large)


def test_the_budget_holds(large):
    large.run(f"{CUBE} OPTIONS (budget = '300KB')", "BUILD CUBE c")
    assert sum(size for _, size in cuboids(large).values()) <= 300_000
    assert large.routed("SELECT city, SUM(amount) FROM facts JOIN shops ON shop = id GROUP BY 1")[0] == "cube"
    assert large.routed("SELECT code, SUM(amount) FROM facts GROUP BY 1 LIMIT 1")[0] == "source"
    assert "such as '20GB'" in large.error("ALTER CUBE c SET OPTIONS (budget = 'much')")
    large.run("DROP CUBE c", f"{CUBE} OPTIONS (budget = '1')")
    assert "no cuboid fits its budget" in large.error("BUILD CUBE c")


def test_base_gets_an_order_and_a_list_keeps_its_own(large):
    large.run(f"{CUBE} CUBOIDS (BASE, (brand, kind))", "BUILD CUBE c")
    assert list(cuboids(large)) == ["(kind, city, day, brand, code)", "(brand, kind)"]


def test_optimize_follows_the_history_of_earlier_engines(tmp_path):
    with Site(tmp_path) as site:
        site.run(*TABLES, f"{CUBE} CUBOIDS ((code), (city, kind))", "BUILD CUBE c")
        assert "nothing to go by" in site.error("OPTIMIZE CUBE c")
        route, expected = site.routed(BY_BRAND)
        assert route == "source"
        site.gateway.run(f"SELECT city, kind, SUM(amount) FROM {STAR} GROUP BY 1, 2", user="another")
        wait_until(
            lambda: site.value("SELECT COUNT(*) FROM system.workload WHERE cube_name IS NOT NULL") == 2
        )
    (tmp_path / "warehouse/history/torn.json").write_text("{")
    with Site(tmp_path) as site:
        changes = {cuboid: action for action, cuboid, _ in site.run("OPTIMIZE CUBE c")}
        assert changes == {"(city, kind)": "keep", "(day, brand)": "add", "(code)": "drop"}
        assert site.routed(BY_BRAND) == ("cube", expected)
        assert site.statuses() == ["ready"]
        assert {action for action, *_ in site.run("OPTIMIZE CUBE c")} == {"keep"}


def test_recommended_cubes_answer_what_went_to_the_source(large):
    queries = [
        BY_BRAND,
        f"SELECT city, SUM(amount) FROM {STAR} WHERE kind = 1 GROUP BY 1 ORDER BY 1",
        "SELECT COUNT(DISTINCT brand) FROM shops, facts WHERE id = shop AND city = 'city 2'",
    ]
    assert large.run("RECOMMEND CUBES") == []
    expected = [large.run(query) for query in queries]
    advice = large.run("RECOMMEND CUBES")
    assert [(name, count) for name, count, *_ in advice] == [
        ("`default`.facts_cube_1", 2),
        ("`default`.facts_cube_2", 1),
    ]
    for name, *_, statement in advice:
        large.run(statement, f"BUILD CUBE {name}")
    assert [large.routed(query) for query in queries] == [("cube", rows) for rows in expected]
    assert large.run("RECOMMEND CUBES") == []


def test_a_recommendation_runs_whatever_its_measures_and_names(site):
    site.run(
        "CREATE TABLE t AS SELECT 1 AS k, 'b' AS word, true AS flag, 2 AS t1_k FROM range(1000)",
        "CREATE TABLE u AS SELECT 1 AS k",
    )
    measures = ["COUNT(*) FILTER (WHERE flag IS TRUE)", *(f"SUM(IF(word = '{it}', 1, 0))" for it in "bB")]
    queries = [f"SELECT u.k, t1_k, {it} FROM t JOIN u ON t.k = u.k GROUP BY 1, 2" for it in measures]
    expected = [site.run(query) for query in queries]
    ((name, count, _, statement),) = site.run("RECOMMEND CUBES")
    site.run(statement, f"BUILD CUBE {name}")
    assert count == 3
    assert [site.routed(query) for query in queries] == [("cube", rows) for rows in expected]


def test_needs_of_dropped_tables_are_passed_over(site):
    site.run("CREATE TABLE t AS SELECT 1 AS a", "SELECT a, COUNT(*) FROM t GROUP BY a")
    assert len(site.run("RECOMMEND CUBES")) == 1
    assert site.run("DROP TABLE t", "RECOMMEND CUBES") == []
