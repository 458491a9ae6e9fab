"""What a MySQL session does besides queries: commands, settings, transactions and errors."""

import re

import pymysql
import pytest
from mysql_drivers import connector, failure, py_mysql, rows
from pymysql.constants import CLIENT, COMMAND

ENGINE = "SELECT share_level, subdomain, pid FROM system.engine"


def test_the_version_is_mysql_8s(shop):
    with py_mysql(shop) as connection:
        version = connection.get_server_info()
        assert re.fullmatch(r"8\.0\.\d+-Cubegate", version)
        assert rows(connection, "SELECT VERSION(), @@version") == [(version, version)]
        assert rows(connection, "SELECT CONNECTION_ID()") == [(connection.thread_id(),)]


def test_several_statements_run_up_to_the_first_failure(gateway):
    with py_mysql(gateway, client_flag=CLIENT.MULTI_STATEMENTS, database="default") as connection:
        cursor = connection.cursor()
        cursor.execute(
            "CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2); SELECT ';' /* ; */, SUM(a) FROM t;"
            "SELECT nope; INSERT INTO t VALUES (4);"
        )
        assert cursor.nextset() and cursor.rowcount == 2
        assert cursor.nextset() and cursor.fetchall() == ((";", 3),)
        assert failure(cursor.nextset) == (1054, "42S22")
        cursor.execute("SELECT SUM(a) FROM t; ")
        assert cursor.fetchall() == ((3,),) and not cursor.nextset()


def test_a_second_statement_needs_the_clients_consent(gateway):
    with py_mysql(gateway, database="default") as connection:
        assert failure(rows, connection, "CREATE TABLE t (a INT); SELECT 1") == (1064, "42000")
        assert rows(connection, "SHOW TABLES;") == []


def test_chooses_a_database(shop):
    assert failure(py_mysql, shop, database="nowhere") == (1049, "42000")
    with py_mysql(shop, database="shop") as connection:
        assert rows(connection, "SELECT DATABASE(), SCHEMA()") == [("shop", "shop")]
        connection.select_db("default")
        assert rows(connection, "SELECT DATABASE()") == [("default",)]
        rows(connection, "USE `shop`")
        assert failure(connection.select_db, "nowhere") == (1049, "42000")
        connection.ping()
        assert rows(connection, "SELECT COUNT(*) FROM sales") == [(3,)]


def test_a_reset_forgets_settings_and_keeps_the_database(shop):
    state = "SELECT DATABASE(), CONNECTION_ID(), @@time_zone, @@sql_select_limit, from_unixtime(0)"
    with connector(shop) as connection:
        rows(connection, "USE shop")
        before = rows(connection, state)
        rows(connection, "SET time_zone = '+02:00', sql_select_limit = 1")
        assert rows(connection, state) != before
        assert connection.cmd_reset_connection()
        assert rows(connection, state) == before


def test_changing_the_user_starts_a_session_in_that_users_engine(shop):
    with connector(shop) as connection:
        rows(connection, "SET time_zone = '+02:00'")
        connection.cmd_change_user("bob", "any", "shop")
        ((user, database, hour),) = rows(connection, "SELECT USER(), DATABASE(), hour(from_unixtime(0))")
        assert (user.split("@")[0], database, hour) == ("bob", "shop", 0)
        assert rows(connection, "SELECT pid FROM system.engine") == [(shop.engine_pid("bob"),)]


def test_lists_a_tables_fields(shop):
    def fields(table, pattern=""):
        # No Python driver has a method for this command.
        connection._execute_command(COMMAND.COM_FIELD_LIST, f"{table}\0{pattern}")
        found = []
        while not (packet := connection._read_packet()).is_eof_packet():
            field = pymysql.protocol.FieldDescriptorPacket(packet.get_all_data(), "utf8")
            found.append((field.table_name, field.name, field.type_code))
        return found

    with py_mysql(shop, database="shop") as connection:
        price = ("sales", "price", pymysql.FIELD_TYPE.NEWDECIMAL)
        assert fields("sales") == [("sales", "store", pymysql.FIELD_TYPE.LONG), price]
        assert fields("sales", "p%") == [price]
        assert failure(fields, "nowhere") == (1146, "42S02")


def test_settings_come_in_the_user_name_or_in_attributes(shop):
    in_name = "ann?engine.share.level=GROUP;engine.share.level.subdomain=bi"
    # The subdomain's key is longer than Connector/Python allows for an attribute.
    attributes = {"cubegate.engine.share.level": "GROUP", "team": "not a setting"}
    with (
        py_mysql(shop, in_name) as first,
        connector(shop, "ann?engine.share.level.subdomain=bi", conn_attrs=attributes) as second,
        py_mysql(shop) as plain,
    ):
        assert rows(first, ENGINE)[0][:2] == ("GROUP", "bi")
        assert rows(first, "SELECT USER()") == rows(plain, "SELECT USER()")
        assert rows(second, ENGINE) == rows(first, ENGINE)
        assert second.cmd_reset_connection()
        assert rows(second, ENGINE) == rows(first, ENGINE)
        assert rows(plain, ENGINE) == [("USER", "default", shop.engine_pid("ann"))]
    with pytest.raises(pymysql.Error, match="EVERYONE"):
        py_mysql(shop, "ann?engine.share.level=EVERYONE")


@pytest.mark.parametrize(
    ("statement", "hour"),
    [
        ("SET time_zone = 'Europe/Berlin'", 1),
        ("SET SESSION time_zone = '+02:00'", 2),
        ("SET @@session.time_zone = '-03:00'", 21),
        ("SET TIME ZONE 'Asia/Tokyo'", 9),
    ],
)
def test_a_time_zone_belongs_to_its_session(shop, statement, hour):
    clock = "SELECT hour(from_unixtime(0))"
    with py_mysql(shop) as connection, py_mysql(shop) as other:
        rows(connection, statement)
        with pytest.raises(pymysql.Error, match="Mars/Olympus"):
            rows(connection, "SET time_zone = 'Mars/Olympus'")
        assert rows(connection, "SELECT @@time_zone") == [(statement.split("'")[1],)]
        assert (rows(connection, clock), rows(other, clock)) == ([(hour,)], [(0,)])


def test_ansi_quotes_make_a_name_of_a_string(shop):
    query = 'SELECT "city" FROM stores WHERE id = 1'
    with py_mysql(shop, database="shop") as connection:
        assert rows(connection, query) == [("city",)]
        rows(connection, "SET sql_mode = 'ANSI_QUOTES'")
        assert rows(connection, query) == [("Köln",)]


ERRORS = {
    "SELEC 1": (1064, "42000"),
    "SELECT 'open": (1064, "42000"),
    "select $$": (1064, "42000"),
    " ": (1065, "42000"),
    "USE nowhere": (1049, "42000"),
    "SHOW TABLES FROM nowhere": (1049, "42000"),
    "SELECT * FROM nowhere": (1146, "42S02"),
    "DESCRIBE nowhere": (1146, "42S02"),
    "SHOW CREATE TABLE nowhere": (1146, "42S02"),
    "SELECT nope FROM sales": (1054, "42S22"),
    "SELECT id FROM stores a, stores b": (1052, "23000"),
    "SELECT nope(1)": (1305, "42000"),
    "SELECT @@nope": (1193, "HY000"),
    "SET nope = 1": (1193, "HY000"),
    "CREATE DATABASE shop": (1007, "HY000"),
    "CREATE TABLE sales (a INT)": (1050, "42S01"),
    "SELECT 9223372036854775807 + id FROM stores": (1690, "22003"),
    "INSERT INTO sales VALUES (1, 1 DIV 0)": (1365, "22012"),
    "KILL QUERY 999999": (1094, "HY000"),
}


@pytest.mark.parametrize(("statement", "error"), ERRORS.items(), ids=ERRORS)
def test_errors_have_mysqls_numbers(shop, statement, error):
    with py_mysql(shop, database="shop") as connection:
        assert failure(rows, connection, statement) == error
        assert rows(connection, "SELECT 1") == [(1,)]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE sales SET price = 0",
        "DELETE FROM sales ORDER BY price LIMIT 1",
        "INSERT INTO sales VALUES (1, 1) ON DUPLICATE KEY UPDATE price = 0",
        "SELECT * FROM sales FOR UPDATE",
        "SELECT * FROM sales INTO OUTFILE 'sales.csv'",
        "SELECT city = 'KÖLN' COLLATE utf8mb4_general_ci FROM stores",
        "CREATE TEMPORARY TABLE t (a INT)",
        "ROLLBACK TO SAVEPOINT a",
    ],
)
def test_what_is_not_carried_out_is_refused(shop, statement):
    with py_mysql(shop, database="shop") as connection:
        assert failure(rows, connection, statement) in [(1064, "42000"), (1235, "42000")]


def test_an_error_after_the_first_rows_reaches_the_client(shop):
    with py_mysql(shop) as connection:
        query = "SELECT 1 DIV (200000 - value) FROM generate_series(1, 200000)"
        assert failure(rows, connection, query) == (1365, "22012")
        assert rows(connection, "SELECT 1") == [(1,)]


def test_a_statement_may_be_as_long_as_announced(shop):
    with py_mysql(shop, max_allowed_packet=2**30) as connection:
        ((limit,),) = rows(connection, "SELECT @@max_allowed_packet")
        # The command's code takes one byte.
        assert rows(connection, "SELECT 1".ljust(limit - 1)) == [(1,)]
