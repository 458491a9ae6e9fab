"""Listing and ending MySQL connections and their queries."""

import socket

import pymysql
import pytest
from conftest import ENDLESS, wait_until, was_canceled
from mysql_drivers import INTERRUPTED, endless_query, failure, py_mysql, records, rows
from pymysql.constants import COMMAND

ENDLESS_ROWS = "SELECT value FROM generate_series(1, 9000000000000000000)"


def processes(connection):
    return {it["Id"]: it for it in records(connection, "SHOW FULL PROCESSLIST")}


def drop(connection):
    """As when its process dies: the server gets no COM_QUIT."""
    connection._sock.shutdown(socket.SHUT_RDWR)


def test_the_list_shows_what_runs(gateway):
    with py_mysql(gateway, database="default") as busy, py_mysql(gateway) as other:
        with endless_query(gateway, busy) as outcome:
            listed = processes(other)[busy.thread_id()]
            rows(other, f"KILL QUERY {busy.thread_id()}")
            assert outcome.result() == INTERRUPTED
        assert list(listed) == ["Id", "User", "Host", "db", "Command", "Time", "State", "Info"]
        assert [listed[it] for it in ["User", "db", "Command", "Info"]] == [
            "ann",
            "default",
            "Query",
            ENDLESS,
        ]
        wait_until(lambda: processes(other)[busy.thread_id()]["Command"] == "Sleep")


def test_another_user_neither_sees_nor_kills_a_connection(shop):
    with py_mysql(shop) as ann, py_mysql(shop, "bob") as bob:
        assert ann.thread_id() not in processes(bob)
        for kill in ["KILL QUERY", "KILL"]:
            assert failure(rows, bob, f"{kill} {ann.thread_id()}") == (1095, "HY000")
        assert rows(ann, "SELECT 1") == [(1,)]


def test_killing_no_query_spares_the_next(shop):
    with py_mysql(shop) as idle, py_mysql(shop) as other:
        rows(other, f"KILL QUERY {idle.thread_id()}")
        assert rows(idle, "SELECT COUNT(*) FROM shop.sales") == [(3,)]


def test_kill_query_ends_a_result_that_is_being_sent(shop):
    with py_mysql(shop) as reader, py_mysql(shop) as other:
        cursor = reader.cursor(pymysql.cursors.SSCursor)
        cursor.execute(ENDLESS_ROWS)
        assert cursor.fetchone()
        rows(other, f"KILL QUERY {reader.thread_id()}")
        # Far more rows than the buffers on their way can hold.
        assert failure(cursor.scroll, 20_000_000) == INTERRUPTED
        assert rows(reader, "SELECT 1") == [(1,)]


@pytest.mark.parametrize("kill", ["KILL", "KILL CONNECTION"])
def test_killing_a_connection_cancels_its_query(gateway, kill):
    with py_mysql(gateway) as busy, py_mysql(gateway) as other:
        with endless_query(gateway, busy):
            rows(other, f"{kill} {busy.thread_id()}")
        wait_until(lambda: was_canceled(gateway, "ann"))
        wait_until(lambda: busy.thread_id() not in processes(other))
        assert failure(rows, busy, "SELECT 1")


def test_a_dropped_connection_cancels_its_query_and_ends_its_session(gateway):
    with py_mysql(gateway) as busy, endless_query(gateway, busy):
        drop(busy)
    wait_until(lambda: was_canceled(gateway, "ann"))
    wait_until(lambda: not gateway.listed("session"))


def test_a_connection_that_drops_in_a_result_ends_its_session(gateway):
    reader = py_mysql(gateway)
    # A cursor would read the rest of the result before it lets go.
    reader._execute_command(COMMAND.COM_QUERY, ENDLESS_ROWS)
    for _ in range(1000):
        reader._read_packet()
    reader._force_close()
    wait_until(lambda: not gateway.listed("session"))
