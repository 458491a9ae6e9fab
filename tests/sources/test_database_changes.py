"""How tables and cubes follow changes in MariaDB and PostgreSQL."""

import re
from decimal import Decimal

from faults.deployment import wait_until
from harness.server import Gateway, quote
from routing.session import Session
from sources.remote import (
    columns,
    error,
    options,
    routed,
    statuses,
    tables,
)
from sources.shop import (
    ATTACH,
    BY_CITY,
    CUBE,
    JOINED_CUBE,
    SALES,
    TOTAL,
    TOUCH,
    WATCHED,
    only_postgres,
)


@only_postgres
def test_refresh_finds_new_tables_and_columns(remote, attach, session):
    attach(*SALES)
    session.run(f"{CUBE} {WATCHED}", "BUILD CUBE c", "CREATE VIEW mine AS SELECT 1")
    remote.run(
        "CREATE TABLE later (a INT)",
        "ALTER TABLE sales ADD COLUMN note INT DEFAULT 5",
        "ALTER TABLE version ADD COLUMN note INT",
        "DROP TABLE stores",
    )
    assert tables(session) == ["mine", "sales", "stores", "version"]
    assert session.run("SELECT * FROM sales WHERE q = 4") == [(2, 4)]
    assert "stores" in error(session, "SELECT * FROM stores")

    assert session.run("REFRESH TABLE sales", "SELECT * FROM sales WHERE q = 4") == [(2, 4, 5)]
    assert list(columns(session, "version")) == ["n"]
    session.run("REFRESH DATABASE shop")
    assert tables(session) == ["later", "mine", "sales", "version"]
    assert list(columns(session, "version")) == ["n", "note"]
    assert routed(session, TOTAL) == ("cube", [(7,)])


def test_a_changed_column_purges_the_cubes(remote, attach, session):
    attach(*SALES)
    session.run(f"{CUBE} {WATCHED}", "BUILD CUBE c")
    change = {"pg": "ALTER q TYPE", "my": "MODIFY q"}[remote.name]
    remote.run(f"ALTER TABLE sales {change} DECIMAL(6, 2)", "UPDATE sales SET q = q + 0.25")
    # Until the refresh the column is an INT, which must not round.
    early = session.attempt("SELECT q FROM sales ORDER BY q")
    assert not early.is_breakdown and (early.error or early.rows[0] == (Decimal("1.25"),))
    session.run("REFRESH DATABASE shop")
    assert statuses(session, "SHOW SEGMENTS FROM c") == []
    assert routed(session, TOTAL) == ("source", [(Decimal("7.75"),)])
    session.run("BUILD CUBE c")
    assert routed(session, TOTAL) == ("cube", [(Decimal("7.75"),)])

    remote.run("ALTER TABLE sales DROP COLUMN q")
    assert "q" in error(session, "SELECT q FROM sales")
    assert session.run("REFRESH TABLE sales", "SELECT * FROM sales ORDER BY 1") == [(1,), (1,), (2,)]
    assert session.run("SELECT COUNT(*) FROM sales") == [(3,)]
    assert "q" in error(session, "BUILD CUBE c")
    assert len(statuses(session, "SHOW CUBES")) == 1


@only_postgres
def test_a_table_that_has_gone_stays_while_it_has_a_cube(remote, attach, session):
    attach(*SALES)
    session.run(f"{CUBE} {WATCHED}", "BUILD CUBE c")
    remote.run("ALTER TABLE sales RENAME TO away", TOUCH)
    session.run("REFRESH DATABASE shop")
    assert "sales" in tables(session) and "sales" in error(session, TOTAL)
    remote.run("ALTER TABLE away RENAME TO sales")
    assert session.run(TOTAL) == [(7,)]
    remote.run("DROP TABLE sales")
    session.run("DROP CUBE c", "REFRESH DATABASE shop")
    assert tables(session) == ["stores", "version"]


@only_postgres
def test_the_job_engine_refreshes_by_itself(remote, tmp_path):
    with Gateway(tmp_path, "source.refresh.interval=1s") as gateway, Session(gateway, "auto") as session:
        session.run(remote.connection("pg"), ATTACH.format("pg"), "USE shop")
        remote.run("CREATE TABLE later (a INT)")
        assert wait_until(lambda: tables(session), 0.1) == ["later"]


@only_postgres
def test_a_table_behind_a_view_is_watched_too(remote, attach, session):
    attach(*SALES)
    session.run(
        "CREATE TABLE own.facts AS SELECT * FROM sales", "CREATE VIEW own.stores AS SELECT * FROM stores"
    )
    session.run(JOINED_CUBE.format("own.facts").replace("stores", "own.stores"), "BUILD CUBE c")
    query = BY_CITY.format("own.facts").replace("stores", "own.stores")
    assert routed(session, query) == ("cube", [("Bonn", 3), ("Graz", 4)])
    remote.run("UPDATE stores SET city = 'Ulm' WHERE id = 1")
    assert routed(session, query) == ("source", [("Graz", 4), ("Ulm", 3)])


def test_the_change_query_decides_whether_facts_are_stale(remote, attach, session):
    attach(*SALES)
    session.run(f"{CUBE} {options(change_query='SELECT count(*), max(q) FROM shop.sales')}", "BUILD CUBE c")
    session.run("SET query.cache.enabled = true")
    before = len(remote.log())
    assert routed(session, TOTAL) == ("cube", [(7,)])
    assert session.run("BUILD CUBE c", TOTAL) == [(7,)]
    assert "store" not in remote.log()[before:]

    for change, total in (("INSERT INTO sales VALUES (2, 8)", 15), ("DELETE FROM sales WHERE q = 1", 14)):
        remote.run(change)
        assert routed(session, TOTAL) == ("source", [(total,)])
        assert statuses(session, "SHOW SEGMENTS FROM c") == ["stale"]
        assert "has changed" in error(session, "SET cube.routing = require", TOTAL)
        session.run("SET cube.routing = auto", "BUILD CUBE c")
        assert routed(session, TOTAL) == ("cube", [(total,)])
        assert statuses(session, "SHOW CUBES") == ["ready"]


@only_postgres
def test_a_partitioned_cube_is_built_again_in_part(remote, attach, session):
    attach(*SALES, "ALTER TABLE sales ADD day DATE", "UPDATE sales SET day = make_date(2024, q, 1)")
    session.run(f"{CUBE} PARTITION BY day {WATCHED}", "BUILD CUBE c")
    assert statuses(session, "SHOW SEGMENTS FROM c") == ["ready"] * 3
    remote.run("UPDATE sales SET q = 10 * q", TOUCH)
    session.run("BUILD CUBE c FROM '2024-01-01' TO '2024-02-01'")
    assert routed(session, TOTAL) == ("hybrid", [(70,)])
    session.run("BUILD CUBE c")
    assert routed(session, TOTAL) == ("cube", [(70,)])


def test_a_change_query_names_tables_as_in_their_database(remote, attach, session):
    attach(*SALES)
    session.run(f"{CUBE} {options(change_query='SELECT n FROM version')}", "BUILD CUBE c")
    assert routed(session, TOTAL) == ("cube", [(7,)])


@only_postgres
def test_a_change_query_that_fails_gives_no_old_answer(remote, attach, session):
    attach(*SALES)
    session.run(f"{CUBE} {WATCHED}", "BUILD CUBE c")
    remote.run("DROP TABLE version", "UPDATE sales SET q = 2 * q")
    assert routed(session, TOTAL) == ("source", [(14,)])
    assert "version" in error(session, "BUILD CUBE c")


def test_a_change_query_must_settle_and_be_short(remote, attach, session):
    attach(*SALES)
    restless, long = {
        "pg": ("SELECT gen_random_uuid()", "SELECT generate_series(1, 10001)"),
        "my": ("SELECT uuid()", "SELECT seq FROM shop.seq_1_to_10001"),
    }[remote.name]
    for query, pattern in ((restless, "chang"), (long, "10,?000")):
        assert re.search(pattern, error(session, f"{CUBE} {options(change_query=query)}", "BUILD CUBE c"))
        assert routed(session, TOTAL) == ("source", [(7,)])
        session.run("DROP CUBE IF EXISTS c")


def test_a_change_query_cannot_write(remote, attach, session):
    function, writes = {
        "pg": (
            "CREATE FUNCTION wipe() RETURNS INT LANGUAGE sql AS 'DELETE FROM shop.sales RETURNING 1'",
            "WITH gone AS (DELETE FROM shop.sales RETURNING 1) SELECT count(*) FROM gone",
        ),
        "my": (
            "DELIMITER //\nCREATE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM shop.sales; RETURN 1; END//\n"
            "DELIMITER ",
            "DELETE FROM shop.sales RETURNING 1",
        ),
    }[remote.name]
    attach(*SALES, function)
    for query in (
        writes,
        "SELECT shop.wipe()",
        "TRUNCATE TABLE shop.sales",
        "DROP TABLE shop.sales",
        "SELECT 1; COMMIT; START TRANSACTION READ WRITE; DELETE FROM shop.sales; COMMIT",
    ):
        error(session, f"{CUBE} {options(change_query=query)}", "BUILD CUBE c")
        assert remote.run(TOTAL) == "7\n", query
        session.run("DROP CUBE IF EXISTS c")


@only_postgres
def test_as_built_does_not_ask_the_server(remote, attach, session):
    attach(*SALES)
    query = BY_CITY.format("sales")
    session.run(f"{JOINED_CUBE.format('sales')} {options(freshness='as_built')}", "BUILD CUBE c")
    remote.run("INSERT INTO sales VALUES (2, 8)", "UPDATE stores SET city = 'Bern' WHERE id = 1")
    before = len(remote.log())
    assert routed(session, query) == ("cube", [("Bonn", 3), ("Graz", 4)])
    assert statuses(session, "SHOW CUBES") == ["stale"]
    assert "SELECT" not in remote.log()[before:].upper()
    assert routed(session, "SELECT MAX(q) FROM sales") == ("source", [(8,)])
    session.run("BUILD CUBE c")
    assert routed(session, query) == ("cube", [("Bern", 3), ("Graz", 12)])


@only_postgres
def test_lookups_under_facts_in_files_are_compared_with_their_snapshots(remote, attach, session, tmp_path):
    attach(*SALES)
    (tmp_path / "a.csv").write_text("store,q\n1,3\n2,4\n9,8\n")
    session.run(f"CREATE EXTERNAL TABLE own.facts STORED AS CSV LOCATION {quote(tmp_path)}")
    session.run(f"{JOINED_CUBE.format('own.facts')} {WATCHED}", "BUILD CUBE c")
    query, rows = BY_CITY.format("own.facts"), [("Bonn", 3), ("Graz", 4)]
    for harmless in ("SELECT 1", "UPDATE stores SET phone = '0'"):
        remote.run(harmless, TOUCH)
        assert routed(session, query) == ("cube", rows)

    (tmp_path / "b.csv").write_text("store,q\n2,16\n")
    assert routed(session, query) == ("hybrid", [("Bonn", 3), ("Graz", 20)])
    for change, rows in (
        ("INSERT INTO stores VALUES (9, 'Linz', '9')", [("Bonn", 3), ("Graz", 20), ("Linz", 8)]),
        ("UPDATE stores SET city = 'Graz' WHERE id = 1", [("Graz", 23), ("Linz", 8)]),
        ("DELETE FROM stores WHERE id = 2", [("Graz", 3), ("Linz", 8)]),
    ):
        remote.run(change, TOUCH)
        assert routed(session, query) == ("source", rows)
        session.run("BUILD CUBE c")
        assert routed(session, query) == ("cube", rows)


@only_postgres
def test_a_cube_on_two_servers_has_a_change_query_for_each(remotes, attach, session):
    attach(*SALES)
    remotes["my"].run(*SALES)
    session.run("CREATE EXTERNAL TABLE own.sales FROM CONNECTION my OPTIONS (database = 'shop')")
    cube, query = JOINED_CUBE.format("own.sales"), BY_CITY.format("own.sales")
    pg, my = (f"'change_query.{name}' = 'SELECT n FROM shop.version'" for name in ("pg", "my"))
    assert "several connections" in error(session, f"{cube} {WATCHED}")
    session.run(f"{cube} OPTIONS ({pg}, {my})", "BUILD CUBE c")
    for name, change, rows in (
        ("my", "DELETE FROM sales WHERE q = 1", [("Bonn", 2), ("Graz", 4)]),
        ("pg", "UPDATE stores SET city = 'Bonn'", [("Bonn", 6)]),
    ):
        remotes[name].run(change, TOUCH)
        assert routed(session, query) == ("source", rows)
        session.run("BUILD CUBE c")
        assert routed(session, query) == ("cube", rows)


@only_postgres
def test_a_connection_that_is_pointed_elsewhere_makes_its_cubes_stale(remote, attach, session):
    attach(*SALES)
    session.run(f"{CUBE} {WATCHED}", "BUILD CUBE c")
    remote.run("CREATE DATABASE other")
    twin = ["CREATE SCHEMA shop", "SET search_path = shop", *SALES, "UPDATE sales SET q = 2 * q"]
    remote.server.run(*twin, database="other")
    try:
        assert session.run(remote.connection("pg", database="other"), TOTAL) == [(14,)]
    finally:
        session.run(remote.connection("pg"))
