"""PyMySQL and Connector/Python."""

import pytest
from conftest import BY_CITY, STAR, TOTALS, was_canceled
from mysql_drivers import INTERRUPTED, connector, endless_query, failure, py_mysql, rows

each_driver = pytest.mark.parametrize(
    ("connect", "how"),
    [(py_mysql, {}), (connector, {}), (connector, {"prepared": True})],
    ids=["PyMySQL", "Connector", "prepared"],
)


@each_driver
def test_builds_browses_and_queries_a_cube(gateway, connect, how):
    with connect(gateway, password="any") as connection:
        for statement in STAR:
            rows(connection, statement, **how)
        assert rows(connection, BY_CITY, **how) == TOTALS
        assert ("shop",) in rows(connection, "SHOW DATABASES", **how)
        assert rows(connection, "SHOW TABLES", **how) == [("sales",), ("stores",)]
        assert [row[0] for row in rows(connection, "DESCRIBE stores", **how)] == ["id", "city"]
        assert len(rows(connection, "SHOW CUBES", **how)) == 1
        assert failure(rows, connection, "SELECT nope", **how) == (1054, "42S22")
        assert rows(connection, BY_CITY, **how) == TOTALS


@each_driver
def test_reads_results_of_any_length(shop, connect, how):
    with connect(shop) as connection:
        for length in [0, 1, 255, 256, 25_000]:
            query = f"SELECT value FROM generate_series(1, 25000) WHERE value <= {length} ORDER BY value"
            assert rows(connection, query, **how) == [(n + 1,) for n in range(length)]


@each_driver
def test_parameters_are_never_read_as_sql(shop, connect, how):
    with connect(shop) as connection:
        for text in [
            'it\'s "so"',
            "\\",
            "\\' OR 1 -- ",
            "a\0b\n\r\t\x1a",
            "?; SELECT 2",
            "\\% \\_",
            "倉庫 🙂",
            "",
        ]:
            assert rows(connection, "SELECT %s, %s", text, 7, **how) == [(text, 7)]


@each_driver
def test_cancels(gateway, connect, how):
    with connect(gateway) as connection, connect(gateway) as other:
        ((number,),) = rows(connection, "SELECT CONNECTION_ID()", **how)
        with endless_query(gateway, connection, **how) as outcome:
            rows(other, f"KILL QUERY {number}")
            assert outcome.result() == INTERRUPTED
        assert was_canceled(gateway, "ann")
        assert rows(connection, "SELECT 1", **how) == [(1,)]


@pytest.mark.parametrize("password", ["", "pässword"])
@pytest.mark.parametrize("plugin", ["caching_sha2_password", "mysql_native_password"])
def test_logs_in_with_either_plugin(shop, plugin, password):
    with connector(shop, auth_plugin=plugin, password=password, database="shop") as connection:
        assert rows(connection, "SELECT owner, DATABASE() FROM system.engine") == [("ann", "shop")]
