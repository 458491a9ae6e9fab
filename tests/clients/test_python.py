"""PyHive and impyla."""

from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import impala.dbapi
import pytest
from conftest import (
    BY_CITY,
    ENDLESS,
    EVERY_TYPE_AND_NULLS,
    STAR,
    TOTALS,
    is_computing,
    wait_until,
    was_canceled,
)
from impala.error import HiveServer2Error, OperationalError
from pyhive import exc, hive
from TCLIService.ttypes import TOperationState

from harness.server import Gateway


def pyhive(gateway, sasl=True, user="ann", **options):
    auth = "NONE" if sasl else "NOSASL"
    return closing(hive.connect(gateway.host, gateway.port, username=user, auth=auth, **options))


def impyla(gateway, sasl=True):
    login = {"auth_mechanism": "PLAIN", "user": "ann", "password": "x"} if sasl else {}
    return closing(impala.dbapi.connect(gateway.host, gateway.port, **login))


def rows(cursor, sql, *parameters):
    cursor.execute(sql, *parameters)
    return cursor.fetchall()


@pytest.mark.parametrize("sasl", [True, False])
@pytest.mark.parametrize("connect", [pyhive, impyla])
def test_builds_and_queries_a_cube(gateway, connect, sasl):
    with connect(gateway, sasl) as connection, connection.cursor() as cursor:
        for statement in STAR:
            cursor.execute(statement)
        assert rows(cursor, BY_CITY) == TOTALS
        assert [column[0] for column in cursor.description] == ["city", "total"]
        assert rows(cursor, "SHOW TABLES") == [("sales",), ("stores",)]
        assert rows(cursor, "SELECT %(text)s", {"text": "it's \\ \n"}) == [("it's \\ \n",)]
        assert rows(cursor, "SELECT * FROM generate_series(1, 25000)") == [(n,) for n in range(1, 25001)]
        assert rows(cursor, "SELECT 1 WHERE false") == []
        with pytest.raises(
            (exc.OperationalError, HiveServer2Error, OperationalError), match="column 'nope' not"
        ):
            rows(cursor, "SELECT nope")
        assert rows(cursor, BY_CITY) == TOTALS


@pytest.mark.parametrize(
    ("connect", "day", "array"),
    [(pyhive, "2024-02-29", "[1,null]"), (impyla, date(2024, 2, 29), b"[1,null]")],
)
def test_reads_every_type(gateway, connect, day, array):
    numbers = (True, -128, -32768, 7, 2**63 - 1, 0.1, 1e-300, Decimal("-0.05"))
    others = ("it's 倉庫", b"\0\xff", day, datetime(2024, 2, 29, 1, 2, 3, 500000))
    nested = (array, '{"k":1}', '{"x":"y"}', None, "0 01:30:00.000000000")
    with connect(gateway) as connection, connection.cursor() as cursor:
        assert rows(cursor, EVERY_TYPE_AND_NULLS) == [numbers + others + nested, (None,) * 17]


def test_the_log_tells_of_a_reused_plan(gateway):
    with pyhive(gateway) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE shapes AS SELECT 1 AS a")
        reused = []
        for literal in range(3):
            cursor.execute(f"SELECT COUNT(*) FROM shapes WHERE a = {literal}")
            reused.append("Reusing the plan of an earlier query" in cursor.fetch_logs())
        assert reused == [False, False, True]


def test_pyhive_reads_the_log_and_cancels(gateway):
    with pyhive(gateway) as connection, connection.cursor() as cursor:
        for statement in STAR[:-1]:
            cursor.execute(statement)
        assert "  (city) from the source: 2 rows" in cursor.fetch_logs()
        cursor.execute(ENDLESS, async_=True)
        assert cursor.poll().operationState == TOperationState.RUNNING_STATE
        cursor.cancel()
        assert cursor.poll().operationState == TOperationState.CANCELED_STATE
        assert rows(cursor, BY_CITY) == TOTALS


def test_impyla_lists_metadata_and_cancels(gateway):
    gateway.run(*STAR)
    with impyla(gateway) as connection, connection.cursor() as cursor:
        assert cursor.ping()
        cursor.get_databases()
        assert [row[0] for row in cursor.fetchall()] == ["default", "information_schema", "shop", "system"]
        assert cursor.table_exists("sales", "shop") and not cursor.table_exists("sale", "shop")
        assert cursor.get_table_schema("sales", "shop") == [("store", "INT"), ("price", "DECIMAL(10,2)")]
        cursor.execute_async(ENDLESS)
        engine = gateway.engine_pid("ann")
        wait_until(lambda: is_computing(engine))
        assert cursor.is_executing()
        cursor.cancel_operation()
        assert was_canceled(gateway, "ann")


def test_two_users_have_two_engines_and_one_cube_that_survives_a_restart(tmp_path):
    def engine_and_totals(gateway, user):
        required = {"database": "shop", "configuration": {"cube.routing": "require"}}
        with pyhive(gateway, user=user, **required) as connection, connection.cursor() as cursor:
            assert rows(cursor, BY_CITY) == TOTALS
            assert rows(cursor, "SELECT owner FROM system.engine") == [(user,)]
            return rows(cursor, "SELECT pid FROM system.engine")[0][0]

    with Gateway(tmp_path) as gateway:
        gateway.run(*STAR, user="ann")
        before = [engine_and_totals(gateway, user) for user in ["ann", "bob", "ann"]]
    with Gateway(tmp_path) as gateway:
        after = engine_and_totals(gateway, "bob")
    assert before[0] == before[2]
    assert len({*before, after}) == 3
