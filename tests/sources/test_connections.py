"""Who may define and use a connection, where its password goes, and servers that do not answer."""

import socket
import time

import pytest

from faults.deployment import wait_until
from rights.tenants import FORBIDDEN, Tenants
from sources.remote import PASSWORD, RemotePostgres, connection, options

SALES = ["CREATE TABLE sales (store INT, q INT)", "INSERT INTO sales VALUES (1, 3), (2, 4)"]
ATTACH = "CREATE DATABASE shop FROM CONNECTION pg"
TABLE = "CREATE EXTERNAL TABLE own.sales FROM CONNECTION pg OPTIONS (database = 'shop')"
LISTING = "SHOW DATABASES FROM CONNECTION pg"
TOTAL = "SELECT SUM(q) FROM shop.sales"
CUBE = "CREATE CUBE {} FROM shop.sales DIMENSIONS (store) MEASURES (SUM(q)) {}"
WATCHED = options(change_query="SELECT count(*) FROM shop.sales")
GRANT, REVOKE = "GRANT USAGE ON CONNECTION pg TO USER ann", "REVOKE USAGE ON CONNECTION pg FROM USER ann"
# What a user has no privilege on is "not found".
DENIED = "connection '?pg'? not found|USAGE"


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with RemotePostgres(tmp_path_factory.mktemp("pg")) as started:
        yield started


@pytest.fixture(scope="module")
def tenants(tmp_path_factory):
    with Tenants(tmp_path_factory.mktemp("home"), "log.level=debug") as started:
        yield started


@pytest.fixture
def site(tenants, remote):
    """With the connection `pg`, and no grants."""
    remote.run(*SALES)
    tenants.root.run(remote.connection("pg"))
    yield tenants
    tenants.root.run("DROP DATABASE IF EXISTS own CASCADE", "DROP DATABASE IF EXISTS shop CASCADE")
    for name in tenants.root.column("SHOW CONNECTIONS"):
        tenants.root.run(f"DROP CONNECTION {name}")
    remote.clear()


def test_only_administrators_define_connections(site, remote):
    site.root.run(GRANT)
    for statement in (
        remote.connection("mine"),
        remote.connection("pg"),
        "DROP CONNECTION pg",
        "GRANT USAGE ON CONNECTION pg TO USER eve",
        REVOKE,
    ):
        site.ann.refused(statement, number=FORBIDDEN)
    assert site.root.column("SHOW CONNECTIONS") == ["pg"]


def test_creating_replacing_and_dropping(site, remote):
    root, broken = site.root, remote.connection("PG", user="nobody")
    root.refused(broken.replace("OR REPLACE ", ""), "exists")
    root.run(broken.replace("OR REPLACE CONNECTION", "CONNECTION IF NOT EXISTS"), GRANT)
    assert site.ann.run(ATTACH, "CREATE DATABASE own", TABLE, TOTAL) == [(7,)]
    root.run(broken)
    site.ann.refused(TOTAL, "nobody")
    root.run(remote.connection("pg"))
    assert site.ann.run(TOTAL) == [(7,)]
    root.refused(connection("pg", "HIVE", remote.server.port), "(?i)type|use")

    for user, drop in (("shop", "DROP DATABASE shop CASCADE"), ("sales", "DROP TABLE own.sales")):
        root.refused("DROP CONNECTION pg", f"{user}|own.sales")
        root.run(drop)
    root.run("DROP CONNECTION pg", "DROP CONNECTION IF EXISTS pg")
    for statement in ("DROP CONNECTION pg", LISTING, ATTACH, GRANT):
        root.refused(statement, "not found")
    # Grants end with the connection.
    root.run(remote.connection("pg"))
    site.ann.refused(LISTING, DENIED)


def test_wrong_options_are_refused(site, remote):
    for changes, pattern in (
        ({"hots": "x"}, "hots"),
        ({"port": "65536"}, "port"),
        ({"tls": "maybe"}, "tls"),
        ({"timeout": "soon"}, "timeout"),
        ({"password_file": site.home / "password"}, "password_file"),
        ({"user": None}, "user"),
    ):
        assert PASSWORD not in site.root.refused(remote.connection("bad", **changes), pattern)
    site.root.refused("CREATE CONNECTION bad TYPE MYSQL OPTIONS (user = 'app')", "host")
    site.root.refused(connection("bad", "ORACLE", remote.server.port), "(?i)oracle")
    site.root.refused(connection("bad", "HIVE", remote.server.port, tls="required"), "tls")
    site.root.refused(f"{ATTACH} OPTIONS (schema = 'shop')", "schema")
    assert site.root.column("SHOW CONNECTIONS") == ["pg"]


def test_usage_is_granted_to_users_and_groups(site, remote):
    site.bob.run("CREATE DATABASE own")
    for statement in (LISTING, ATTACH, TABLE):
        site.bob.refused(statement, DENIED)
    assert site.bob.run("SHOW CONNECTIONS") == []

    site.root.run("GRANT USAGE ON CONNECTION pg TO GROUP west")
    assert "shop" in site.bob.column(LISTING)
    assert site.bob.run(TABLE, "SELECT SUM(q) FROM own.sales") == [(7,)]
    site.eve.refused(LISTING, DENIED)
    assert "GRANT USAGE ON CONNECTION" in str(site.bob.run("SHOW GRANTS"))

    assert site.bob.column("SHOW CONNECTIONS") == ["pg"]
    for detail in ("127.0.0.1", str(remote.server.port), "app"):
        assert detail in str(site.root.run("SHOW CONNECTIONS"))
        assert detail not in str(site.bob.run("SHOW CONNECTIONS"))
    site.root.run("REVOKE USAGE ON CONNECTION pg FROM GROUP west")
    site.bob.refused(LISTING, DENIED)


@pytest.mark.parametrize("freshness", [WATCHED, options(freshness="as_built")], ids=["watched", "as_built"])
def test_a_table_is_read_with_its_owners_usage(site, freshness):
    site.root.run(GRANT)
    site.ann.run(ATTACH, CUBE.format("shop.c", freshness), "BUILD CUBE shop.c")
    site.eve.refused(TOTAL, "not found")
    site.ann.run("GRANT SELECT ON TABLE shop.sales TO USER eve")
    assert site.eve.routed(TOTAL) == ("cube", [(7,)])
    assert site.eve.routed("SELECT MAX(q) FROM shop.sales") == ("source", [(4,)])
    site.eve.refused(LISTING, DENIED)
    for statement in ("REFRESH TABLE shop.sales", "REFRESH DATABASE shop"):
        site.eve.refused(statement, number=FORBIDDEN)

    site.root.run(REVOKE)
    for user in (site.ann, site.eve):
        for query in (TOTAL, "SELECT * FROM shop.sales"):
            user.refused(query, DENIED)
    for statement in ("REFRESH DATABASE shop", "REFRESH CUBE shop.c"):
        site.ann.refused(statement, DENIED)
    site.root.run(GRANT)
    assert site.eve.routed(TOTAL) == ("cube", [(7,)])


def test_column_grants_and_row_filters_hold_and_keep_a_table_that_has_gone(site, remote):
    site.root.run(
        ATTACH,
        "GRANT SELECT (q) ON TABLE shop.sales TO USER eve",
        "CREATE ROW FILTER own ON shop.sales TO USER eve USING (store = 2)",
    )
    everything = "SELECT * FROM shop.sales"
    assert site.eve.run(everything) == site.eve.run(f"{everything} LIMIT 1") == [(4,)]
    assert "store" not in str(site.eve.run(f"EXPLAIN {everything}"))
    remote.run("DROP TABLE sales")
    site.root.run("REFRESH DATABASE shop")
    site.root.refused(everything, "sales")
    remote.run(*SALES)
    site.root.run("REFRESH DATABASE shop")
    assert site.eve.run(everything) == [(4,)]


def test_a_cubes_freshness_is_for_the_owner_of_the_facts(site):
    site.root.run(ATTACH, "GRANT SELECT ON DATABASE shop TO USER ann")
    site.ann.run("CREATE DATABASE own", "CREATE TABLE own.facts (shop INT, n INT)")
    # A change query could read whatever the connection's account can.
    on_own_facts = "CREATE CUBE own.c FROM own.facts JOIN shop.sales ON shop = store DIMENSIONS (q)"
    site.ann.refused(f"{on_own_facts} {WATCHED}", DENIED)
    site.ann.run(f"{on_own_facts} {options(freshness='as_built')}")
    site.ann.refused(f"ALTER CUBE own.c SET {WATCHED}", DENIED)

    site.root.run(GRANT)
    site.ann.run(f"ALTER CUBE own.c SET {WATCHED}")
    for freshness in (WATCHED, options(freshness="as_built")):
        site.ann.refused(CUBE.format("own.d", freshness), "own", FORBIDDEN)


def test_nothing_shows_a_password(site, remote):
    root, creation = site.root, remote.connection("pg")
    seen = [root.run(ATTACH, CUBE.format("shop.c", WATCHED), "BUILD CUBE shop.c")]
    seen += [root.run(creation.replace("password", spelling)) for spelling in ("PASSWORD", "'password'")]
    seen.append(root.run(creation.replace("password =", "password")))
    seen.append(root.run(f"/* it's a comment */ {creation.lower()}"))
    for broken in (
        f"{creation} nonsense",
        creation.replace("password =", "password = ="),
        creation.replace("password", "pasword"),
        creation.replace(f"'{PASSWORD}'", f"'{PASSWORD}"),
        creation.replace(f"'{PASSWORD}'", f"'x' '{PASSWORD}'"),
        creation.replace("OR REPLACE ", ""),
        creation.replace("CONNECTION", "CONECTION"),
        f"EXPLAIN {creation}",
    ):
        seen.append(root.refused(broken))
    seen.append(site.eve.refused(creation))
    for query in (
        "SHOW CONNECTIONS",
        "SHOW CREATE TABLE shop.sales",
        "DESCRIBE EXTENDED shop.sales",
        "SHOW TABLE EXTENDED IN shop",
        "SHOW CREATE CUBE shop.c",
        "EXPLAIN ANALYZE SELECT * FROM shop.sales",
    ):
        seen.append(root.run(query))
    root.run(remote.connection("pg", user="nobody"))
    seen += [root.refused(it) for it in (LISTING, TOTAL, "REFRESH CUBE shop.c")]
    seen += [root.run(f"SELECT * FROM system.{it}") for it in ("queries", "jobs", "cubes", "workload")]
    assert [it for it in seen if "xyzzy" in str(it)] == []

    def logs():
        files = [site.home / "gateway.log", *(site.home / "logs").rglob("*")]
        return {it.name: it.read_text() for it in files if it.is_file()}

    # A client can have its answer before the line is written.
    root.run("SELECT 'the last statement'")
    wait_until(lambda: any("audit" in name and "the last statement" in text for name, text in logs().items()))
    assert any("audit" in name and "CONNECTION pg TYPE" in text for name, text in logs().items())
    lines = [(name, line) for name, text in logs().items() for line in text.splitlines()]
    assert [it for it in lines if "xyzzy" in it[1]] == []


def test_a_password_file_stays_out_of_the_home_folder(site, remote, tmp_path):
    secret = "kept-in-a-file"
    (tmp_path / "password").write_text(secret)
    remote.run(f"CREATE USER filed PASSWORD '{secret}' IN ROLE app")
    creation = remote.connection("pg", user="filed", password=None, password_file=tmp_path / "password")
    assert site.root.run(creation, ATTACH, TOTAL) == [(7,)]
    assert [it for it in site.home.rglob("*") if it.is_file() and secret.encode() in it.read_bytes()] == []


@pytest.mark.parametrize("kind", ["POSTGRESQL", "MYSQL", "HIVE"])
@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_a_server_that_does_not_answer_gives_a_prompt_error(site, kind, listens):
    login = {} if kind == "HIVE" else {"user": "app", "password": PASSWORD}
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listens:
            held.listen()
        site.root.run(connection("faraway", kind, held.getsockname()[1], timeout="300ms", **login))
        for statement in ("SHOW DATABASES", "CREATE DATABASE shop"):
            began = time.monotonic()
            assert PASSWORD not in site.root.refused(f"{statement} FROM CONNECTION faraway", "faraway")
            assert time.monotonic() - began < 5
    assert "shop" not in site.root.column("SHOW DATABASES")


def test_an_outage_fails_only_what_needs_the_server(site, remote):
    root = site.root
    root.run(ATTACH, CUBE.format("shop.c", WATCHED), "BUILD CUBE shop.c")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        root.run(remote.connection("pg", port=silent.getsockname()[1], timeout="300ms"))
        began = time.monotonic()
        for statement in (TOTAL, "REFRESH DATABASE shop", "BUILD CUBE shop.c"):
            root.refused(statement, r"\bpg\b")
        assert root.column("SHOW TABLES FROM shop") == ["sales"]
        assert root.column("DESCRIBE shop.sales") == ["store", "q"]
        assert len(root.run("SHOW CUBES FROM shop")) == 1
        assert time.monotonic() - began < 10
    root.run(remote.connection("pg"))
    assert root.routed(TOTAL) == ("cube", [(7,)])


def test_owning_a_cubes_database_gives_no_use_of_its_connection(site):
    site.ann.run("CREATE DATABASE own")
    site.root.run(TABLE, CUBE.format("own.c", WATCHED).replace("FROM shop.sales", "FROM own.sales", 1))
    change = f"ALTER CUBE own.c SET {options(change_query='SELECT 1')}"
    site.ann.refused(change, DENIED)
    site.root.run(GRANT)
    site.ann.run(change)


def test_a_refresh_never_brings_a_table_back_without_its_row_filter(site):
    site.root.run(ATTACH, "CREATE ROW FILTER one ON shop.sales TO PUBLIC USING (store = 1)")
    site.root.refused("ALTER TABLE shop.sales RENAME TO shop.orders", "view")
    site.root.refused("DROP TABLE shop.sales", "row filters")
