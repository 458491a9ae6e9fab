"""Writes that wait for COMMIT, as two sessions on two engines see them."""

import os
import signal

import pymysql
import pytest
import sqlalchemy

from routing.session import Session
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, wait_until

CONFLICT = 1213
ADD_16 = "INSERT INTO sales VALUES (1, 'cem', 16, '2024-04-01')"


@pytest.fixture
def other(shop):
    with Session(shop.gateway, "auto", user="other") as session:
        yield session


def drafts(site):
    return set((site.warehouse / "tables").iterdir())


def commits(site):
    return len(list((site.warehouse / "catalog").glob("*.json")))


@pytest.mark.parametrize("begin", ["BEGIN", "START TRANSACTION", "SET autocommit = 0"])
def test_only_its_own_session_sees_a_write_until_one_commit_publishes_all(shop, other, begin):
    shop.run("SET sql.dialect = mysql", "SET query.cache.enabled = true")
    assert shop.run(BY_CITY) == shop.run(BY_CITY) == CITIES
    before, changed = commits(shop), [("Bern", 8, 1), ("Oslo", 21, 3)]
    shop.run(
        begin,
        ADD_16,
        "INSERT INTO sales VALUES (1, 'dan', 32, '2024-04-01')",
        "DELETE FROM sales WHERE q IN (2, 32)",
        "INSERT OVERWRITE stores VALUES (1, 'Oslo'), (2, 'Bern')",
    )
    assert shop.run(BY_CITY) == changed
    assert shop.routed(TOTAL) == ("hybrid", [(29,)])
    with Session(shop.gateway, "auto") as in_same_engine:
        in_same_engine.run("SET query.cache.enabled = true")
        assert other.run(BY_CITY) == in_same_engine.run(BY_CITY) == CITIES
    assert commits(shop) == before
    shop.run("COMMIT")
    assert other.run(BY_CITY) == shop.run(BY_CITY) == changed
    assert commits(shop) == before + 1


@pytest.mark.parametrize(
    "write",
    [
        ADD_16,
        "DELETE FROM sales WHERE q = 1",
        "DELETE FROM sales",
        "TRUNCATE TABLE sales",
        "INSERT OVERWRITE sales PARTITION (day) VALUES (1, 'cem', 16, '2024-01-01')",
    ],
)
def test_a_rollback_leaves_nothing(shop, write):
    before = drafts(shop)
    assert shop.run("BEGIN", write, TOTAL) != [(15,)]
    shop.run("ROLLBACK")
    assert shop.routed(TOTAL) == ("cube", [(15,)])
    assert drafts(shop) == before


def test_drivers_with_their_defaults_roll_back_commit_and_hang_up(shop):
    login, before = {"host": shop.gateway.host, "port": shop.gateway.mysql_port, "user": "ann"}, drafts(shop)
    with pymysql.connect(**login) as connection, connection.cursor() as cursor:
        assert cursor.execute("DELETE FROM sales") == 4
        connection.rollback()
        assert cursor.execute("DELETE FROM sales WHERE q = 1") == 1
    wait_until(lambda: drafts(shop) == before)
    engine = sqlalchemy.create_engine("mysql+pymysql://{user}@{host}:{port}/default".format(**login))
    with pytest.raises(ZeroDivisionError), engine.begin() as connection:
        connection.execute(sqlalchemy.text("DELETE FROM sales"))
        raise ZeroDivisionError
    assert shop.value(TOTAL) == 15
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text(ADD_16))
    engine.dispose()
    assert shop.value(TOTAL) == 31


def test_a_crash_leaves_no_rows(shop, other):
    other.run("BEGIN", ADD_16, "DELETE FROM sales WHERE q = 1")
    os.kill(other.run("SELECT pid FROM system.engine")[0][0], signal.SIGKILL)
    assert other.attempt("COMMIT").error_number
    assert shop.value(TOTAL) == 15


@pytest.mark.parametrize(
    ("own", "rival", "seen", "left"),
    [
        ("DELETE FROM sales WHERE q = 1", "DELETE FROM sales WHERE q = 2", 14, 13),
        ("TRUNCATE TABLE sales", ADD_16, None, 31),
        ("INSERT OVERWRITE sales PARTITION (day) VALUES (1, 'dan', 32, '2024-04-01')", ADD_16, 47, 31),
    ],
)
def test_of_two_writers_of_the_same_rows_the_later_fails_whole(shop, other, own, rival, seen, left):
    shop.run("BEGIN", "INSERT INTO stores VALUES (3, 'Bern')", own)
    other.run(rival)
    assert shop.value(TOTAL) == seen
    assert shop.session.attempt("COMMIT").error_number == CONFLICT
    assert (shop.value(TOTAL), shop.value("SELECT COUNT(*) FROM stores")) == (left, 2)
    shop.run("BEGIN", own, "COMMIT")
    assert other.run(TOTAL) != [(left,)]


def test_a_conflict_takes_back_nothing_that_the_session_has_seen(shop, other):
    shop.run("CREATE TABLE f (id INT) PARTITIONED BY (p INT)", "INSERT INTO f VALUES (1, 1), (2, 2)")
    shop.run("BEGIN", "TRUNCATE TABLE f PARTITION (p = 1)")
    for rival in ("(3, 2)", "(4, 1)"):
        other.run(f"INSERT INTO f VALUES {rival}")
        assert shop.run("SELECT id FROM f ORDER BY id") == [(2,), (3,)]
    assert shop.session.attempt("COMMIT").error_number == CONFLICT


def test_writers_of_other_rows_both_commit_and_a_dropped_table_is_a_conflict(shop, other):
    shop.run("BEGIN", "DELETE FROM sales WHERE q = 1")
    other.run(ADD_16, "DELETE FROM sales WHERE q = 8")
    assert shop.run(TOTAL) == shop.run("COMMIT", TOTAL) == other.run(TOTAL) == [(22,)]

    shop.run("CREATE TABLE t (n INT)", "BEGIN", "INSERT INTO t VALUES (1)")
    other.run("DROP TABLE t", "CREATE TABLE t (n INT)")
    assert shop.session.attempt("COMMIT").error_number == CONFLICT
    assert shop.run("SELECT * FROM t") == []


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE t AS SELECT * FROM sales",
        "ALTER TABLE sales DROP IF EXISTS PARTITION (day = '2020-01-01')",
        "BUILD CUBE c",
        "BEGIN",
    ],
)
def test_other_changes_commit_first(shop, other, statement):
    shop.run("BEGIN", ADD_16, statement, "ROLLBACK")
    assert other.run(TOTAL) == [(31,)]


@pytest.mark.parametrize("dialect", ["hive", "mysql"])
def test_turning_autocommit_on_commits_and_a_failed_statement_undoes_only_itself(shop, other, dialect):
    shop.run(f"SET sql.dialect = {dialect}", "SET autocommit = 0", ADD_16)
    assert "division by zero" in shop.error("DELETE FROM sales WHERE 8 / (q - 8) < 0")
    assert other.run(TOTAL) == [(15,)]
    shop.run("SET autocommit = 1")
    assert other.run(TOTAL) == [(31,)]


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE u (a INT) STORED AS CSV",
        "CREATE EXTERNAL TABLE IF NOT EXISTS sales STORED AS nonsense LOCATION '/nowhere'",
        "CREATE CONNECTION c TYPE nonsense OPTIONS (host = '127.0.0.1')",
    ],
)
def test_a_misspelled_statement_commits_nothing(shop, statement):
    shop.run("BEGIN", ADD_16)
    assert shop.error(statement)
    assert shop.run("ROLLBACK", BY_CITY) == CITIES


def test_the_clean_up_spares_an_open_transaction(start):
    site = start("cleanup.grace=PT2S", "job.engine.enabled=false")
    site.run(*SALES, "CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")
    doomed = max(drafts(site), key=lambda it: int(it.name.split("-")[0]))
    site.run("DROP TABLE t", "BEGIN", ADD_16)
    with Session(site.gateway, "auto", user="other") as other:
        other.run("INSERT INTO stores VALUES (3, 'Bern')")
        wait_until(lambda: other.run("VACUUM") and not doomed.exists())
        site.run("COMMIT")
        assert other.run(TOTAL) == [(31,)]
