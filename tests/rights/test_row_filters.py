"""No way of asking gives, or tells of, a row that a filter hides."""

from rights.tenants import FORBIDDEN

JOINED = "sales JOIN stores ON store = id"
FROM_THE_CUBE = [
    "SELECT COUNT(*), SUM(q), COUNT(DISTINCT code) FROM sales",
    "SELECT DISTINCT code FROM sales ORDER BY 1",
    f"SELECT city, SUM(q) FROM {JOINED} GROUP BY city HAVING SUM(q) / COUNT(*) > 0 ORDER BY 1",
    "SELECT month(day), SUM(q) FROM sales WHERE year(day) = 2024 AND code LIKE '%' GROUP BY 1 ORDER BY 1",
    "SELECT date_format(day, 'yyyy'), SUM(q) FROM sales WHERE day < current_date() GROUP BY 1 ORDER BY 1",
    "SELECT SUM(q) FROM sales WHERE area = 'east' OR q IN (1, 777) OR day >= '2024-02-01'",
    "SELECT MAX(CAST(code AS INT)), MIN(10 DIV (q - 777)) FROM sales",
    "SELECT CAST(code AS INT), SUM(q) FROM sales GROUP BY 1 ORDER BY 1 DESC LIMIT 1",
]
# Each fails if it is tried on the hidden row.
PROBES = [
    "SELECT q FROM sales WHERE CAST(code AS INT) > 0 ORDER BY 1",
    "SELECT SUM(q) FROM sales WHERE CAST(code AS INT) > 0",
    "SELECT SUM(q) FROM sales WHERE 1 DIV (q - 777) <= 0",
    "SELECT SUM(q) FROM sales WHERE code > 0",
    "SELECT SUM(q) FROM sales WHERE CASE WHEN q = 777 THEN 1 DIV 0 ELSE 1 END = 1",
    "SELECT SUM(q) FROM sales WHERE q * 9000000000000000 * 100 > 0",
    "SELECT SUM(q) FROM (SELECT q, CAST(code AS INT) AS n FROM sales) WHERE n > 0",
    "SELECT CAST(code AS INT) AS n, SUM(q) FROM sales GROUP BY 1 HAVING n > 0 ORDER BY 1",
    "SELECT code, SUM(q) FROM sales GROUP BY 1 HAVING CAST(code AS INT) > 0 ORDER BY 1",
    "SELECT COUNT(*) FROM sales JOIN stores ON CAST(code AS INT) = id",
    "SELECT COUNT(*) FROM stores LEFT JOIN sales ON store = id AND CAST(code AS INT) > 0",
    "SELECT COUNT(*) FROM stores WHERE id IN (SELECT CAST(code AS INT) FROM sales)",
    "SELECT id FROM stores WHERE EXISTS (SELECT 1 FROM sales WHERE store = id AND code > 1)",
    "SELECT q FROM sales ORDER BY CAST(code AS INT) LIMIT 1",
    "SELECT MAX(n) FROM (SELECT CAST(code AS INT) AS n FROM sales UNION ALL SELECT 0) WHERE n > 0",
    "WITH RECURSIVE r (n) AS (SELECT 0 UNION ALL SELECT q FROM r JOIN sales ON CAST(code AS INT) = n + 1)"
    " SELECT n FROM r ORDER BY 1",
]


def with_only_the_west(shop):
    """eve gets tables of her own that hold just what bob may see."""
    shop.root.run(
        "CREATE DATABASE copy",
        "CREATE TABLE copy.sales AS SELECT store, code, q, day, area FROM shop.sales WHERE area = 'west'",
        "CREATE TABLE copy.stores AS SELECT * FROM shop.stores",
        "GRANT SELECT ON DATABASE copy TO USER eve",
    )
    shop.eve.run("USE copy")


def test_answers_are_those_of_a_table_without_the_hidden_rows(filtered):
    bob, eve = filtered.bob, filtered.eve
    with_only_the_west(filtered)
    for query in FROM_THE_CUBE:
        assert (query, *bob.routed(query)) == (query, "cube", eve.run(query))
    for routing in ("auto", "off"):
        bob.run(f"SET cube.routing = {routing}")
        for query in FROM_THE_CUBE + PROBES:
            assert (query, bob.run(query)) == (query, eve.run(query))
    for query in PROBES:
        filtered.ann.refused(query)

    filtered.ann.run("INSERT INTO sales VALUES (3, 'secret too', 777, 777, '2024-03-01', 'east')")
    bob.run("SET cube.routing = auto")
    for query in FROM_THE_CUBE:
        assert (query, *bob.routed(query)) == (query, "hybrid", eve.run(query))


def test_nothing_about_a_query_tells_of_them(filtered):
    bob = filtered.bob
    filtered.ann.run("GRANT SELECT, BUILD ON DATABASE shop TO USER bob", "SELECT 'secret' FROM sales")
    for query in ("SELECT SUM(q) FROM sales", "SELECT * FROM sales WHERE q = 777"):
        for explain in ("EXPLAIN", "EXPLAIN ANALYZE"):
            lines = repr(bob.run(f"{explain} {query}"))
            assert "route: " in lines and not any(
                word in lines for word in ("totals", "rows=", "3 rows", "Exec")
            )
    bob.run("SELECT SUM(q) FROM sales")
    assert "secret" not in repr(bob.run("SELECT * FROM system.queries"))
    assert bob.run("SELECT DISTINCT cube_name, cuboid FROM system.queries") == [(None, None)]
    for table in ("cubes", "cuboids", "segments", "jobs"):
        assert bob.run(f"SELECT * FROM system.{table}") == []
    assert bob.column("SELECT table_rows FROM information_schema.tables WHERE table_name = 'sales'") == [0]
    bob.refused("SHOW PARTITIONS sales", number=FORBIDDEN)
    filtered.ann.run("GRANT INSERT ON sales TO USER bob")
    for statement in ("DELETE FROM sales WHERE q = 777", "TRUNCATE TABLE sales"):
        bob.refused(statement, "all rows and columns", FORBIDDEN)


def test_filters_add_up_and_whoever_has_none_gets_no_rows(filtered):
    ann, total = filtered.ann, "SELECT SUM(q) FROM shop.sales"
    ann.run(
        "GRANT SELECT ON sales TO USER eve", "CREATE ROW FILTER big ON sales TO GROUP east USING (margin = q)"
    )
    users = (ann, filtered.bob, filtered.cat, filtered.eve, filtered.root)
    assert [user.column(total) for user in users] == [[780], [3], [780], [None], [780]]
    ann.refused("CREATE ROW FILTER big ON sales TO PUBLIC USING (true)", "already has")
    ann.refused(
        "CREATE ROW FILTER f ON sales TO PUBLIC USING (nope = 1)", "row filter f: column 'nope' not found"
    )
    ann.refused("CREATE ROW FILTER f ON sales TO PUBLIC USING (SUM(q) > 1)")
    ann.refused("ALTER TABLE sales RENAME COLUMN margin TO gain", "row filter big names 'margin'")
    ann.run("DROP ROW FILTER big ON sales", "DROP ROW FILTER own ON sales")
    assert filtered.eve.column(total) == [780]


def test_a_filter_can_look_the_user_up(filtered):
    filtered.ann.run(
        "CREATE TABLE staff AS SELECT 'bob' AS name, 1 AS works_at UNION ALL SELECT 'cat', 3",
        "CREATE OR REPLACE ROW FILTER own ON sales TO PUBLIC"
        " USING (store IN (SELECT works_at FROM staff WHERE name = current_user()))",
    )
    for _ in range(2):
        assert filtered.bob.routed("SELECT SUM(q) FROM sales")[1] == [(1,)]
        assert filtered.cat.routed("SELECT SUM(q) FROM sales")[1] == [(777,)]
    assert filtered.bob.run(PROBES[0]) == [(1,)]
    filtered.bob.refused("SELECT * FROM staff", "not found")


def test_nobody_else_can_stand_in_for_a_filters_lookup(filtered):
    ann, bob, total = filtered.ann, filtered.bob, "SELECT SUM(q) FROM sales"
    staff = "CREATE TABLE default.staff AS SELECT {} AS works_at"
    ann.run(staff.format(1), "CREATE VIEW places AS SELECT * FROM default.staff")
    ann.run("CREATE OR REPLACE ROW FILTER own ON sales TO bob USING (store IN (SELECT * FROM places))")
    ann.run("DROP TABLE default.staff")
    bob.run(staff.format(3), "GRANT SELECT ON default.staff TO PUBLIC")
    bob.refused(total, "^a row filter of shop.sales no longer works; its owner must replace it$")
    bob.run("DROP TABLE default.staff")
    ann.run(staff.format(2))
    assert bob.column(total) == [2]


def test_the_current_user_of_a_filter_is_whom_it_filters(shop):
    shop.ann.run(
        "CREATE TABLE mail AS SELECT 'bob' AS name UNION ALL SELECT 'eve'",
        "SET sql.dialect = mysql",
        "GRANT SELECT ON shop.* TO 'bob'@'%'",
        "CREATE ROW FILTER own ON mail TO PUBLIC USING (name = CURRENT_USER)",
    )
    shop.bob.run("CREATE VIEW his AS SELECT * FROM shop.mail", "GRANT SELECT ON his TO eve")
    assert [user.column("SELECT * FROM his") for user in (shop.bob, shop.eve)] == [["bob"], []]


def test_a_build_does_not_quote_hidden_rows(filtered):
    ann, bob = filtered.ann, filtered.bob
    ann.run(
        "CREATE VIEW codes AS SELECT store, code FROM sales",
        "CREATE CUBE c FROM stores JOIN codes ON id = store DIMENSIONS (CAST(code AS INT) AS n)",
        "GRANT SELECT, BUILD ON DATABASE shop TO bob",
    )
    ann.refused("BUILD CUBE c", "secret")
    bob.refused("BUILD CUBE c", "not found")
    ann.run("GRANT BUILD ON CUBE c TO bob")
    bob.refused("BUILD CUBE c", "^the job failed; the cube's owner can see why$")
    jobs = bob.run("SELECT * FROM system.jobs")
    assert len(jobs) == 2 and "secret" not in repr(jobs)


def test_a_filter_holds_behind_views_and_on_lookups(filtered):
    ann, bob = filtered.ann, filtered.bob
    ann.run(
        "CREATE ROW FILTER near ON stores TO USER bob USING (city = '10')",
        "CREATE VIEW towns AS SELECT id, city FROM stores",
        "CREATE VIEW everything AS SELECT * FROM sales",
        "CREATE CUBE by_town FROM sales JOIN towns ON store = id DIMENSIONS (city, area) MEASURES (SUM(q))",
        "BUILD CUBE by_town",
        "GRANT SELECT ON towns TO USER bob",
        "GRANT SELECT ON everything TO USER bob",
    )
    bob.run(
        "CREATE VIEW default.mine AS SELECT * FROM sales", "CREATE TABLE default.kept AS SELECT * FROM sales"
    )
    for table in ("everything", "default.mine", "default.kept"):
        assert bob.run(f"SELECT SUM(q) FROM {table} WHERE CAST(code AS INT) > 0") == [(3,)]
        assert bob.run(f"SELECT SUM(q) FROM {table}") == [(3,)]
    assert filtered.root.run("SELECT SUM(q) FROM default.mine") == [(3,)]
    for lookup in ("stores", "towns"):
        query = f"SELECT city, SUM(q) FROM sales JOIN {lookup} ON store = id GROUP BY 1 ORDER BY 1"
        assert len(ann.run(query)) == 3
        assert bob.run(query) == [("10", 1)]
        assert bob.run(query.replace("JOIN", "LEFT JOIN")) == [(None, 2), ("10", 1)]
        assert bob.run(query.replace("city,", "CAST(city AS INT),")) == [(10, 1)]
        assert bob.run(f"SELECT SUM(q) FROM sales JOIN {lookup} ON store = id") == [(1,)]


def test_a_cube_that_serves_as_built_does_not_bring_back_a_row(filtered):
    filtered.ann.run(
        "ALTER CUBE totals SET OPTIONS (freshness = 'as_built')", "DELETE FROM sales WHERE q = 2"
    )
    total = "SELECT SUM(q) FROM sales"
    assert (filtered.ann.column(total), filtered.bob.column(total)) == ([780], [1])


def test_a_faulty_file_is_not_quoted(shop, tmp_path):
    file = tmp_path / "pay.csv"
    file.write_text("name,pay\nbob,1\n")
    shop.root.run(
        f"CREATE EXTERNAL TABLE pay STORED AS CSV LOCATION '{file}'",
        "GRANT SELECT ON pay TO USER bob",
        "CREATE ROW FILTER own ON pay TO PUBLIC USING (name = current_user())",
    )
    file.write_text("name,pay\nbob,1\nann,secret\n")
    shop.root.refused("SELECT * FROM pay", "secret")
    shop.bob.refused("SELECT * FROM pay", "^a table's files cannot be read; its owner can see why$")
    assert "secret" not in repr(shop.bob.run("SELECT * FROM system.queries"))
