"""A statement gets all of a database's rows, as of one moment, and leaves its sessions as they were."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.pgbouncer import PgBouncer
from sources.remote import PASSWORD, routed
from sources.shop import BY_CITY, CUBE, JOINED_CUBE, SALES, TOTAL, WATCHED, only_mysql, only_postgres


@only_mysql
def test_long_values_neither_end_a_scan_nor_become_null(remote, attach, session):
    remote.run("SET GLOBAL max_allowed_packet = 33554432")
    attach(
        "CREATE TABLE files (body LONGBLOB, words LONGTEXT)",
        "INSERT INTO files VALUES ('a', 'a'), (REPEAT('b', 17000000), REPEAT('b', 17000000)), ('c', 'c')",
    )
    for column in ("body", "words"):
        assert session.run(f"SELECT SUM(length({column})) FROM files") == [(17000002,)]


@only_postgres
def test_an_address_has_a_mask_only_if_it_was_given_one(attach, session):
    attach("CREATE TABLE hosts (v INET)", "INSERT INTO hosts VALUES ('1.2.3.4'), ('10.0.0.0/8'), (NULL)")
    assert session.run("SELECT v FROM hosts WHERE v = '1.2.3.4'") == [("1.2.3.4",)]
    assert session.run("SELECT v FROM hosts ORDER BY v") == [(None,), ("1.2.3.4",), ("10.0.0.0/8",)]


def test_two_tables_are_read_at_one_moment(remote, attach, session):
    attach(*(f"CREATE TABLE {it} AS SELECT 0 AS n" for it in ("debit", "credit")))
    enough = threading.Event()

    def book():
        while not enough.is_set():
            both = "BEGIN; UPDATE debit SET n = n + 1; UPDATE credit SET n = n + 1; COMMIT"
            remote.run("; ".join([both] * 1000))

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(book)
        try:
            seen = set()
            while len(seen) < 25 and not writer.done():
                seen.update(session.run("SELECT (SELECT n FROM debit), (SELECT n FROM credit)"))
        finally:
            enough.set()
        writer.result()
    assert all(debit == credit for debit, credit in seen)


def test_a_scan_that_pauses_or_ends_early_holds_up_no_other(attach, session):
    digits = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))
    number = "a.n + 10 * b.n + 100 * c.n + 1000 * d.n + 10000 * e.n"
    attach(
        f"CREATE TABLE digits AS {digits}",
        f"CREATE TABLE many AS SELECT {number} AS n FROM digits a, digits b, digits c, digits d, digits e",
    )
    some = "(SELECT n FROM many WHERE n % 2 = 0 LIMIT 3)"
    assert session.run(f"SELECT (SELECT COUNT(*) FROM {some} t), (SELECT COUNT(*) FROM many)") == [
        (3, 100000)
    ]
    both = "(SELECT n FROM many UNION ALL SELECT n + 1 FROM many)"
    assert session.run(f"SELECT COUNT(*) FROM {both} a JOIN {both} b USING (n)") == [(399998,)]


@only_postgres
def test_a_pooler_s_next_client_can_write(remote, attach, session):
    attach(*SALES)
    with PgBouncer(remote.server.port, "app", PASSWORD) as pooler:
        session.run(remote.connection("pg", port=pooler.port))
        try:
            session.run(f"{CUBE} {WATCHED}", "BUILD CUBE c")
            assert routed(session, TOTAL) == ("cube", [(7,)])
            assert session.run("SET cube.routing = off", BY_CITY.format("sales")) == [
                ("Bonn", 3),
                ("Graz", 4),
            ]
            address = f"postgresql://app:{PASSWORD}@127.0.0.1:{pooler.port}/postgres"
            statements = "INSERT INTO shop.sales VALUES (1, 8); SHOW search_path"
            shown = subprocess.check_output([remote.server.psql, "-qAtXc", statements, address], text=True)
            assert "shop" not in shown and session.run(TOTAL) == [(15,)]
        finally:
            session.run(remote.connection("pg"))


def test_without_a_change_query_no_change_is_missed(remote, attach, session):
    attach(*SALES)
    session.run(JOINED_CUBE.format("sales"), "BUILD CUBE c")
    query = BY_CITY.format("sales")
    assert routed(session, query) == ("cube", [("Bonn", 3), ("Graz", 4)])
    for change, expected in [
        ("UPDATE sales SET store = 3 - store", [("Bonn", 4), ("Graz", 3)]),
        ("UPDATE stores SET city = 'BONN' WHERE id = 1", [("BONN", 4), ("Graz", 3)]),
        ("UPDATE sales SET q = NULL WHERE q = 1", [("BONN", 4), ("Graz", 2)]),
    ]:
        remote.run(change)
        assert routed(session, query) == ("source", expected)
        session.run("BUILD CUBE c")
        assert routed(session, query) == ("cube", expected)
