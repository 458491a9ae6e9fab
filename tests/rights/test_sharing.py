"""Users of one engine: their handles, their share of it, and what they cannot do to it."""

from contextlib import closing

import pytest
from pyhive import hive
from TCLIService import ttypes

from harness.server import Server
from rights.tenants import PASSWORD, SHOP
from upkeep.site import ENDLESS, wait_until

TOTAL = "SELECT SUM(q) FROM shop.sales"


def thrift(tenants, user):
    gateway = tenants.gateway
    return closing(hive.connect(gateway.host, gateway.port, username=user, password=PASSWORD, auth="CUSTOM"))


def test_anothers_handles_are_of_no_use(shop):
    with thrift(shop, "ann") as ann, thrift(shop, "eve") as eve:
        cursor = ann.cursor()
        cursor.execute(TOTAL)
        operation, client = cursor._operationHandle, eve.client
        replies = [
            client.FetchResults(ttypes.TFetchResultsReq(operation, ttypes.TFetchOrientation.FETCH_NEXT, 10)),
            client.GetResultSetMetadata(ttypes.TGetResultSetMetadataReq(operation)),
            client.CancelOperation(ttypes.TCancelOperationReq(operation)),
            client.ExecuteStatement(ttypes.TExecuteStatementReq(ann.sessionHandle, TOTAL)),
            client.CloseSession(ttypes.TCloseSessionReq(ann.sessionHandle)),
        ]
        assert all("was not issued to user eve" in reply.status.errorMessage for reply in replies)
        assert cursor.fetchall() == [(780,)]
    shop.eve.refused(f"KILL {shop.ann.connection.thread_id()}", "not owner")


def test_the_metadata_calls_show_what_the_user_may_see(filtered):
    def names(connection, call, request, place):
        handle = call(request(connection.sessionHandle, schemaName="shop")).operationHandle
        fetch = ttypes.TFetchResultsReq(handle, ttypes.TFetchOrientation.FETCH_NEXT, 100)
        return connection.client.FetchResults(fetch).results.columns[place].stringVal.values

    columns = ["store", "code", "q", "day", "area", "id", "city", "region"]
    for user, expected in (("bob", [["shop"], ["sales", "stores"], columns]), ("eve", [[], [], []])):
        with thrift(filtered, user) as it:
            assert expected == [
                names(it, it.client.GetSchemas, ttypes.TGetSchemasReq, 0),
                names(it, it.client.GetTables, ttypes.TGetTablesReq, 2),
                names(it, it.client.GetColumns, ttypes.TGetColumnsReq, 3),
            ]


def test_a_password_does_not_open_the_engine(shop):
    (address,) = (it["address"] for it in shop.gateway.listed("engine") if it["share_level"] == "SERVER")
    with pytest.raises(RuntimeError, match="hold the deployment's secret"):
        Server(address, PASSWORD).run(TOTAL, user="ann")


@pytest.mark.parametrize("level", ["SERVER", "USER"])
def test_a_flood_of_heavy_queries_leaves_others_answering(start, level):
    tenants = start(
        f"engine.share.level={level}",
        "___eve___.server.limit.statements.queued=20",
        "engine.memory=64MB",
        "operation.status.polling.timeout=1ms",
    )
    tenants.ann.run(*SHOP, "SET cube.routing = require")
    hungry = "SELECT value FROM generate_series(1, 9000000000000000000) GROUP BY value ORDER BY value"
    with thrift(tenants, "eve") as eve:
        cursors = [eve.cursor() for _ in range(16 + 20 + 4)]
        for number, cursor in enumerate(cursors):
            cursor.execute(hungry if number == 0 else ENDLESS, async_=True)

        def errors():
            return [status.errorMessage for it in cursors if (status := poll(eve, it)).errorMessage]

        wait_until(lambda: len(errors()) >= 4)
        for _ in range(3):
            assert tenants.connect("ann").run(TOTAL) == [(780,)]
        assert (
            errors() == ["user eve has too many statements waiting: server.limit.statements.queued is 20"] * 4
        )
    wait_until(lambda: len(tenants.gateway.listed("session")) == 5 + 3)
    assert tenants.eve.run("SELECT 1") == [(1,)]


def test_work_that_never_yields_holds_up_only_its_own_user(start):
    tenants = start("operation.status.polling.timeout=1ms")
    tenants.ann.run(*SHOP)
    with thrift(tenants, "eve") as eve:
        cursors = [eve.cursor() for _ in range(3)]
        for cursor in cursors:
            cursor.execute("SELECT repeat('a', 1000) LIKE repeat('%a', 300000)", async_=True)
        for _ in range(10):
            assert tenants.ann.run(TOTAL) == [(780,)]
        assert {poll(eve, it).operationState for it in cursors} == {ttypes.TOperationState.RUNNING_STATE}


def test_one_users_builds_leave_a_place_for_others(shop):
    eve = shop.eve
    eve.run("CREATE TABLE t AS SELECT CAST(1 AS BIGINT) AS a", f"CREATE VIEW slow AS {ENDLESS}")
    for cube in ("c", "d"):
        eve.run(f"CREATE CUBE {cube} FROM t JOIN slow ON a = id DIMENSIONS (a)", f"BUILD CUBE {cube} ASYNC")
    wait_until(lambda: "another job of the same user" in repr(eve.run("SELECT log FROM system.jobs")))
    shop.ann.run("REFRESH CUBE totals")


def poll(connection, cursor):
    return connection.client.GetOperationStatus(ttypes.TGetOperationStatusReq(cursor._operationHandle))


def test_a_result_that_waits_for_its_client_takes_no_turn(start):
    tenants = start("server.limit.statements.running=1", "server.limit.statements.open=3")
    with thrift(tenants, "eve") as eve:
        cursors = [eve.cursor() for _ in range(4)]
        for cursor in cursors[:3]:
            cursor.execute("SELECT value FROM generate_series(1, 9000000000)")
        assert [cursor.fetchone() for cursor in cursors[:3]] == [(1,)] * 3
        with pytest.raises(hive.OperationalError, match=r"server\.limit\.statements\.open is 3"):
            cursors[3].execute("SELECT 1")
        cursors[0].close()
        cursors[3].execute("SELECT 1")


def test_deep_and_exploding_sql_is_refused_and_the_engine_goes_on(shop):
    pid = shop.eve.run("SELECT pid FROM system.engine")
    doubling = ", ".join(f"t{n + 1} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})" for n in range(60))
    for statement, limit in (
        (f"SELECT {'(' * 50_000}1{')' * 50_000}", "nested more than 200"),
        (f"SELECT * FROM {'(SELECT * FROM ' * 5000}t{')' * 5000}", "nested more than 200"),
        (f"SELECT {'NOT ' * 50_000}true", "syntax error"),
        (f"SELECT 1{' + 1' * 100_000}", "chains more than"),
        (f"SELECT CAST(NULL AS {'ARRAY<' * 20_000}INT{' >' * 20_000})", "nested more than 200"),
        (f"CREATE TABLE t (a {'ARRAY<' * 150}INT{' >' * 150})", "nested more than 20 "),
        (f"SELECT {'CAST(' * 60}1 1{' AS INT)' * 60}", "Expected: AS"),
        (f"SELECT {'coalesce(' * 60}pid{', 1)' * 60} FROM system.engine", "repeat their arguments"),
        (
            f"SELECT * FROM {'(SELECT pid + pid AS pid FROM ' * 45}system.engine{')' * 45} WHERE pid > 0",
            "repeat",
        ),
        (f"SELECT 1 FROM system.engine GROUP BY CUBE ({', '.join(f'pid + {n}' for n in range(40))})", "4096"),
        (f"SELECT {'(SELECT ' * 60}1{')' * 60}", "nested more than 12 "),
        (f"SELECT arrow_cast(NULL, '{'List(' * 20_000}Int32{')' * 20_000}')", "too long"),
        (f"SELECT {'array(' * 30}1{')' * 30}", "nested more than 20 "),
        (f"VALUES (1){' UNION VALUES (1)' * 30_000}", "more than 2000 tables"),
        (f"WITH t0 AS (SELECT 1 AS a), {doubling} SELECT COUNT(*) FROM t60", "more than 50000 steps"),
    ):
        shop.eve.refused(statement, limit)
    assert shop.ann.run("SELECT pid FROM system.engine") == pid
