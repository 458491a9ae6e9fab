"""Owners, and grants on databases, tables, columns and cubes."""

import shutil
from pathlib import Path

from rights.tenants import FORBIDDEN, NOT_FOUND, Tenants

TOTAL = "SELECT SUM(q) FROM shop.sales"
ABOUT_SALES = [
    "SELECT * FROM {}",
    "EXPLAIN SELECT * FROM {}",
    "DESCRIBE {}",
    "SHOW CREATE TABLE {}",
    "SHOW PARTITIONS {}",
    "SHOW GRANTS ON TABLE {}",
    "INSERT INTO {} VALUES (1)",
    "DELETE FROM {}",
    "TRUNCATE TABLE {}",
    "OPTIMIZE TABLE {}",
    "ALTER TABLE {} RENAME TO mine",
    "DROP TABLE {}",
    "GRANT SELECT ON TABLE {} TO USER eve",
    "CREATE ROW FILTER f ON {} TO USER eve USING (true)",
    "CREATE VIEW v AS SELECT * FROM {}",
    "CREATE TABLE t AS SELECT * FROM {}",
    "CREATE CUBE c FROM {} DIMENSIONS (q)",
    "CREATE CUBE c FROM own DIMENSIONS ((SELECT MAX(margi) FROM {}) AS x)",
]
ABOUT_CUBE = [
    "BUILD CUBE {}",
    "PURGE CUBE {}",
    "DROP CUBE {}",
    "SHOW CREATE CUBE {}",
    "SHOW SEGMENTS FROM {}",
]


def test_what_a_user_may_not_see_is_like_what_is_not_there(shop):
    shop.eve.run("CREATE TABLE own (a INT)")
    for statements, hidden in ((ABOUT_SALES, "shop.sales"), (ABOUT_CUBE, "shop.totals")):
        missing = f"{hidden}x"
        for statement in statements:
            refusal = shop.eve.refused(statement.format(hidden), number=NOT_FOUND)
            assert refusal.replace(hidden, missing) == shop.eve.refused(statement.format(missing))
    for statement in (
        "USE shop",
        "SHOW TABLES FROM shop",
        "CREATE TABLE shop.t (a INT)",
        "DROP DATABASE shop",
    ):
        shop.eve.refused(statement, "^database 'shop' not found$")
    shop.eve.run("DROP TABLE IF EXISTS shop.sales", "DROP CUBE IF EXISTS shop.totals")
    shop.eve.run("DROP DATABASE IF EXISTS shop CASCADE")
    (job,) = shop.ann.column("SELECT id FROM system.jobs")
    shop.eve.refused(f"CANCEL JOB '{job}'", "not found")
    assert shop.ann.routed(TOTAL) == ("cube", [(780,)])


def test_no_listing_tells_of_it(shop):
    built_in = (
        "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'SYSTEM VIEW'"
    )
    tables = [f"{database}.`{name}`" for database, name in shop.eve.run(built_in)]
    listings = [
        *(f"SELECT * FROM {table}" for table in tables),
        "SHOW DATABASES",
        "SHOW JOBS",
        "SHOW GRANTS",
        "SET",
        "SELECT @@server.administrators",
    ]
    shop.ann.run(TOTAL)
    assert "shop" in repr([shop.root.run(listing) for listing in listings])
    seen = repr([shop.eve.run(listing) for listing in listings])
    assert [
        word for word in ("shop", "sales", "totals", "'ann'", "root", str(shop.home)) if word in seen
    ] == []


def test_grants_apply_at_once_to_users_groups_and_everybody(shop):
    readers = {
        "USER bob": [shop.bob],
        "GROUP west": [shop.bob, shop.cat],
        "PUBLIC": [shop.bob, shop.cat, shop.eve],
    }
    for on in ("DATABASE shop", "TABLE sales"):
        for grantee, allowed in readers.items():
            shop.ann.run(f"GRANT SELECT ON {on} TO {grantee}")
            for user in (shop.bob, shop.cat, shop.eve):
                if user in allowed:
                    assert user.routed(TOTAL) == ("cube", [(780,)])
                    user.refused("DELETE FROM shop.sales", "lacks INSERT", FORBIDDEN)
                    user.refused("DROP TABLE shop.sales", "does not own", FORBIDDEN)
                    user.refused("GRANT SELECT ON shop.sales TO USER eve", "does not own", FORBIDDEN)
                    user.refused("CREATE TABLE shop.t (a INT)", "lacks CREATE", FORBIDDEN)
                else:
                    user.refused(TOTAL, number=NOT_FOUND)
            shop.ann.run(f"REVOKE SELECT ON {on} FROM {grantee}")
            shop.bob.refused(TOTAL, number=NOT_FOUND)

    shop.ann.run("GRANT SELECT ON sales TO GROUP east, USER Bob")
    shop.bob.refused(TOTAL, number=NOT_FOUND)
    shop.manage("groups", "bob", "east")
    assert shop.bob.run(TOTAL) == [(780,)]


def test_a_column_without_a_grant_does_not_exist(shop):
    ann, bob = shop.ann, shop.bob
    ann.run("GRANT SELECT (q, code) ON sales TO USER bob")
    assert sorted(bob.run("SELECT * FROM shop.sales")) == [("1", 1), ("2", 2), ("secret code", 777)]
    assert bob.routed(TOTAL) == ("cube", [(780,)])
    for query in (
        "SUM(margin) FROM shop.sales",
        "q FROM shop.sales ORDER BY margin",
        "margi FROM shop.sales",
    ):
        bob.refused(f"SELECT {query}", r"^column 'margin?' not found \(line 1, column \d+\)$")
    about = ["DESCRIBE EXTENDED shop.sales", "SHOW CREATE TABLE shop.sales", f"EXPLAIN {TOTAL}"]
    assert "margin" not in repr([bob.run(it) for it in (*about, "SELECT * FROM information_schema.columns")])
    bob.refused("SHOW PARTITIONS shop.sales", number=FORBIDDEN)

    ann.run("DROP CUBE totals", "ALTER TABLE sales RENAME COLUMN q TO n")
    ann.run("ALTER TABLE sales RENAME COLUMN margin TO q", "ALTER TABLE sales RENAME TO orders")
    assert bob.column("SHOW COLUMNS FROM shop.orders") == ["code", "n"]
    ann.run("GRANT SELECT ON orders TO USER bob")
    ann.refused("REVOKE SELECT (q) ON orders FROM USER bob", "granted on all columns")
    ann.run("DROP TABLE orders", "CREATE TABLE orders (n INT)")
    bob.refused("SELECT * FROM shop.orders", number=NOT_FOUND)


def test_insert_adds_rows_and_tells_nothing(shop):
    shop.ann.run("GRANT INSERT ON stores TO USER bob")
    shop.bob.run("USE shop", "INSERT INTO stores VALUES (4, 'Ulm', 'south')")
    for statement in (
        "SELECT 1 FROM stores",
        "DELETE FROM stores",
        "INSERT OVERWRITE stores VALUES (1, '', '')",
    ):
        shop.bob.refused(statement, number=FORBIDDEN)
    assert shop.bob.run("SELECT table_rows FROM information_schema.tables WHERE table_schema = 'shop'") == [
        (0,)
    ]
    shop.ann.run("GRANT SELECT ON stores TO USER bob")
    assert shop.bob.run("DELETE FROM stores WHERE id < 4", "SELECT city FROM stores") == [("Ulm",)]


def test_a_view_has_its_owners_rights(shop):
    ann, bob, eve = shop.ann, shop.bob, shop.eve
    ann.run(
        "CREATE VIEW west AS SELECT code, q FROM sales WHERE margin > q", "GRANT SELECT ON west TO USER bob"
    )
    assert bob.routed("SELECT COUNT(*) FROM shop.west")[1] == [(2,)]
    assert bob.run("SELECT q FROM shop.west WHERE CAST(code AS INT) = 2") == [(2,)]
    about = ["SHOW CREATE TABLE shop.west", "EXPLAIN ANALYZE SELECT * FROM shop.west"]
    assert "margin" not in repr([bob.run(it) for it in (*about, "SELECT * FROM information_schema.views")])
    bob.refused("CREATE CUBE c FROM shop.west DIMENSIONS (q)")
    ann.run("CREATE OR REPLACE VIEW west AS SELECT q FROM sales WHERE q = 1")

    bob.run("CREATE VIEW passed_on AS SELECT * FROM shop.west", "GRANT SELECT ON passed_on TO USER eve")
    assert eve.run("SELECT * FROM passed_on") == [(1,)]
    eve.refused("CREATE OR REPLACE VIEW passed_on AS SELECT 1", "does not own")
    bob.refused("ALTER VIEW passed_on OWNER TO root", "only an administrator")
    ann.run("REVOKE ALL ON west FROM USER bob")
    eve.refused("SELECT * FROM passed_on", "^view default.passed_on no longer works; its owner can see why$")


def test_a_cube_is_built_with_its_owners_rights_at_that_time(shop):
    ann, bob, eve = shop.ann, shop.bob, shop.eve
    ann.run("DROP CUBE totals", "GRANT SELECT ON sales TO USER bob")
    create = "CREATE CUBE c FROM shop.sales DIMENSIONS (area) MEASURES (SUM(q))"
    bob.refused(f"{create} OPTIONS (freshness = 'as_built')", "only the owner of shop.sales", FORBIDDEN)
    bob.run(create, "GRANT SELECT ON CUBE c TO USER eve")
    bob.refused("ALTER CUBE c SET OPTIONS (Freshness = 'AS_BUILT')", number=FORBIDDEN)
    eve.refused("BUILD CUBE c", "lacks BUILD", FORBIDDEN)
    bob.run("GRANT BUILD ON CUBE c TO USER eve")
    eve.run("BUILD CUBE c")
    eve.refused(TOTAL, number=NOT_FOUND)
    assert (bob.routed(TOTAL)[0], ann.routed(TOTAL)[0]) == ("cube", "source")
    ann.run("GRANT BUILD ON DATABASE shop TO USER bob")
    assert ann.routed(TOTAL) == ("cube", [(780,)])
    assert "default.c" not in repr(ann.run(f"EXPLAIN {TOTAL}") + ann.run("SELECT * FROM system.queries"))

    ann.run("CREATE ROW FILTER own ON sales TO USER bob USING (area = 'west')")
    for user in (bob, eve, shop.root):
        user.refused("REFRESH CUBE c", "rights of its owner bob: this needs all rows", FORBIDDEN)
    bob.refused("ALTER CUBE c ADD DIMENSION code", number=FORBIDDEN)
    bob.refused(create.replace(" c ", " d "), number=FORBIDDEN)
    shop.root.run("ALTER CUBE c OWNER TO ann", "REFRESH CUBE c")
    assert bob.routed(TOTAL) == ("cube", [(3,)])


def test_show_grants_gives_the_statements_that_made_them(filtered):
    made = [
        "GRANT SELECT (area, code, `day`, q, store) ON TABLE shop.sales TO GROUP 'west'",
        "CREATE ROW FILTER own ON TABLE shop.sales TO GROUP 'west' USING (area = 'west')",
    ]
    owner = "ALTER TABLE shop.sales OWNER TO 'ann'"
    assert filtered.ann.column("SHOW GRANTS ON TABLE sales") == [owner, *made]
    filtered.ann.run("REVOKE ALL ON sales FROM GROUP west", "DROP ROW FILTER own ON sales")
    assert filtered.root.column("SHOW GRANTS ON shop.sales") == [owner]
    filtered.root.run(owner, *made, "GRANT INSERT ON shop.stores TO USER eve")
    assert filtered.bob.column("SHOW GRANTS") == [
        made[0],
        made[1].replace("area = 'west'", "hidden"),
        "GRANT SELECT ON TABLE shop.stores TO GROUP 'west'",
    ]
    assert filtered.bob.run("SHOW GRANTS FOR USER eve") == []


def test_a_backup_keeps_the_grants(filtered, tmp_path):
    filtered.root.run(f"BACKUP TO '{tmp_path / 'copy'}'")
    with Tenants(tmp_path / "other", f"warehouse={tmp_path / 'copy'}") as restored:
        assert restored.bob.routed(TOTAL) == ("cube", [(3,)])
        restored.eve.refused(TOTAL, number=NOT_FOUND)


def test_creating_can_be_kept_to_some(start):
    tenants = start("database.creators=@east")
    for statement in ("CREATE DATABASE d", "CREATE TABLE t (a INT)"):
        tenants.bob.refused(statement, number=FORBIDDEN)
        tenants.cat.run(statement)
    tenants.cat.run("GRANT CREATE ON DATABASE d TO USER bob")
    tenants.bob.run("CREATE TABLE d.t AS SELECT 1 AS a")
    assert tenants.cat.run("SELECT a FROM d.t") == [(1,)]
    for statement in ("VACUUM", "BACKUP TO '/tmp/x'"):
        tenants.cat.refused(statement, "only an administrator", FORBIDDEN)


def test_a_warehouse_from_before_grants_belongs_to_its_creator(start, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "old")
    tenants = start(f"warehouse={tmp_path / 'old'}")
    query = "SELECT SUM(quantity) FROM shop.sales"
    assert tenants.root.column("SELECT DISTINCT owner FROM system.cubes") == ["ann"]
    assert tenants.ann.routed(query) == tenants.root.routed(query) == ("cube", [(15,)])
    tenants.bob.refused(query, number=NOT_FOUND)
    tenants.ann.run("GRANT SELECT ON DATABASE shop TO USER bob", "BUILD CUBE shop.people")
    assert tenants.bob.run(query) == [(15,)]


def test_a_new_user_of_an_old_name_inherits_nothing(shop):
    shop.ann.run(
        "GRANT SELECT ON TABLE sales TO USER bob", "CREATE ROW FILTER few ON stores TO USER bob USING (true)"
    )
    shop.bob.run(
        "CREATE TABLE diary AS SELECT 1 AS n",
        "CREATE VIEW total AS SELECT SUM(q) AS q FROM shop.sales",
        "GRANT SELECT ON total TO USER cat",
    )
    shop.manage("remove", "bob")
    shop.manage("add", "bob", "--password-stdin")
    shop.ann.run("GRANT SELECT ON TABLE stores TO USER bob")

    shop.bob.refused("SELECT 1", "has been removed")
    newcomer = shop.connect("bob")
    for table in ("shop.sales", "diary", "total"):
        newcomer.refused(f"SELECT * FROM {table}", "not found")
    assert newcomer.run("SELECT * FROM shop.stores") == []
    assert shop.cat.run("SELECT q FROM total") == [(780,)]
    assert shop.root.run("ALTER TABLE diary OWNER TO bob") == [] and newcomer.run("SELECT n FROM diary") == [
        (1,)
    ]
