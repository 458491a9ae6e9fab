"""Statements that the server prepares, through Connector/Python."""

import io
from datetime import date
from decimal import Decimal

from conftest import STAR, TOTALS
from mysql_drivers import connector, failure, rows

OF_CITY = "SELECT city, SUM(price) AS total FROM sales JOIN stores ON store = id WHERE city = ? GROUP BY city"


def executions(connection, sql, *parameter_lists):
    """The cursor prepares once, since it gets the same string each time."""
    with connection.cursor(prepared=True) as cursor:
        return [cursor.execute(sql, it) or cursor.fetchall() for it in parameter_lists]


def test_each_execution_asks_the_cube_for_its_own_values(shop):
    with connector(shop, database="shop") as connection:
        rows(connection, "SET cube.routing = require")
        found = executions(connection, OF_CITY, ["Köln"], ["東京"], ["köln"], [None], ["Köln"])
    assert found == [TOTALS[:1], TOTALS[1:], [], [], TOTALS[:1]]


def test_a_parameter_may_change_its_type(shop):
    values = [7, -7, 2**63 - 1, -(2**63), "seven", None, 0.1, Decimal("-7.50"), date(2024, 2, 29), 7]
    with connector(shop) as connection:
        assert executions(connection, "SELECT ?", *([it] for it in values)) == [[(it,)] for it in values]


def test_parameters_may_stand_in_any_clause(shop):
    query = """
        SELECT '?' AS `?`, store -? /* ? */ FROM sales WHERE price BETWEEN ? AND ? AND store IN (?, ?) -- ?
        GROUP BY store HAVING COUNT(*) >= ? ORDER BY store LIMIT ?, ?
    """
    with connector(shop, database="shop") as connection:
        found = executions(connection, query, [-1, 0, 99, 1, 2, 1, 0, 9], [1, 2.0, 10, 2, 1, 1, 1, 1])
    assert found == [[("?", 2), ("?", 3)], [("?", 1)]]


def test_preparing_describes_the_result_and_runs_nothing(gateway):
    gateway.run(*STAR)
    with connector(gateway, database="shop") as connection:
        query = connection.cmd_stmt_prepare(OF_CITY.encode())
        assert (query["num_params"], [it[0] for it in query["columns"]]) == (1, ["city", "total"])
        connection.cmd_stmt_prepare(b"INSERT INTO sales VALUES (3, 3)")
        connection.cmd_stmt_prepare(b"DROP TABLE sales CASCADE")
        assert rows(connection, "SELECT COUNT(*) FROM sales") == [(3,)]
        assert failure(connection.cmd_stmt_prepare, b"SELECT * FROM nowhere WHERE a = ?") == (1146, "42S02")
        assert failure(connection.cmd_stmt_prepare, b"SELEC ?") == (1064, "42000")


def test_an_execution_sees_rows_written_since_the_preparation(gateway):
    gateway.run(*STAR)
    with connector(gateway, database="shop") as connection, connection.cursor(prepared=True) as cursor:
        cursor.execute(OF_CITY, ["東京"])
        assert cursor.fetchall() == [("東京", 10)]
        gateway.run("INSERT INTO shop.sales VALUES (2, 5)")
        connection.commit()
        cursor.execute(OF_CITY, ["東京"])
        assert cursor.fetchall() == [("東京", 15)]


def test_a_long_parameter_comes_in_pieces_and_serves_one_execution(shop):
    with connector(shop) as connection:
        found = executions(connection, "SELECT length(?), ?", [io.BytesIO(b"x" * 300_000), 1], ["xy", 2])
    assert found == [[(300_000, 1)], [(2, 2)]]


def test_a_statement_ends_when_it_is_closed_or_the_session_is_reset(shop):
    with connector(shop) as connection:
        closed, kept = (connection.cmd_stmt_prepare(b"SELECT 1")["statement_id"] for _ in range(2))
        connection.cmd_stmt_close(closed)
        assert failure(connection.cmd_stmt_execute, closed) == (1243, "HY000")
        connection.cmd_stmt_reset(kept)
        assert connection.cmd_reset_connection()
        assert failure(connection.cmd_stmt_execute, kept) == (1243, "HY000")
        assert rows(connection, "SELECT 1") == [(1,)]
