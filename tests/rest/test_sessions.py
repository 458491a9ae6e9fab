"""Kyuubi's routes for sessions."""

import time
from uuid import uuid4

import pytest

from rest.api import assert_has
from rest.conftest import BOB_S_SESSIONS
from upkeep.site import ENDLESS, wait_until

SHARED_FIELDS = {
    "user": "ann",
    "sessionType": "INTERACTIVE",
    "engineId": str,
    "engineName": str,
    "engineUrl": str,
}


def test_the_server_says_who_it_is_and_who_calls(ann, root):
    assert ann.get("ping") == "pong"
    assert ann.get("version") == {"version": root.get("admin/server")[0]["attributes"]["version"]}
    assert ann.get("me") == {"user": "ann", "groups": ["staff"], "isAdministrator": False}
    assert root.get("me")["isAdministrator"] is True


def test_a_session_is_listed_with_kyuubi_s_fields(ann):
    before = int(time.time() * 1000)
    opened = ann.post("sessions", configs={"kyuubi.session.name": "nightly"}, protocolVersion=9)
    assert opened == {"identifier": opened["identifier"], "kyuubiInstance": ann.address}
    ann.start(opened["identifier"], "SELECT 1")
    (listed,) = ann.get("sessions")
    assert_has(listed, **SHARED_FIELDS, **opened, remoteId=str, ipAddr="127.0.0.1", exception="")
    assert_has(listed, sessionName="nightly", conf=dict, totalOperations=1, duration=int, idleTime=int)
    assert before <= listed["createTime"] <= time.time() * 1000
    assert ann.run("SELECT id FROM system.engine") == [[listed["engineId"]]]


def test_a_session_is_described_with_kyuubi_s_fields(ann):
    session = ann.open()
    event = ann.get(f"sessions/{session}")
    assert_has(event, **SHARED_FIELDS, sessionId=session, remoteSessionId=str, clientVersion=int)
    assert_has(event, clientIp="127.0.0.1", serverIp=str, conf={}, sessionName="", totalOperations=0)
    assert_has(event, eventTime=int, openedTime=int, startTime=int, endTime=-1, exception=None)


def test_a_session_keeps_its_database_settings_and_variables(ann, shop):
    session = ann.open({"use:database": shop.name, "set:hivevar:least": "4"})
    ann.start(session, "SET sql.double.quotes = string")
    query = 'SELECT "sum", SUM(q) FROM sales WHERE q >= ${least}'
    assert ann.page(ann.start(session, query)) == [["sum", 12]]
    assert ann.get(f"sessions/{session}")["database"] == shop.name


def test_secrets_are_masked_in_conf_and_statements(ann, root):
    secrets = {"set:hivevar:db.password": "hunter2", "kyuubi.session.name": "postgres://ann:hunter2@db/shop"}
    session = ann.open({**secrets, "cube.routing": "off"})
    operation = ann.start(session, "SET hivevar:api.token = hunter2")
    ann.start(session, "SELECT 1 /* password = hunter2 */")
    conf = ann.get(f"sessions/{session}")["conf"]
    assert conf == {"cube.routing": "off", "kyuubi.session.name": "***"}
    own = ["sessions", f"sessions/{session}", f"sessions/{session}/operations", "queries"]
    for api, path in [
        *((ann, it) for it in (*own, f"operations/{operation}/event")),
        *((root, it) for it in ("admin/sessions", "admin/operations")),
    ]:
        text = str(api.get(path))
        assert "***" in text and "hunter2" not in text, path


def test_closing_a_session_ends_it_and_its_operations(ann):
    session = ann.open()
    operation = ann.start(session, ENDLESS, runAsync=True)
    assert ann.get("sessions/count") == {"openSessionCount": 1}
    ann.delete(f"sessions/{session}")
    assert ann.get("sessions/count") == {"openSessionCount": 0}
    ann.refused(404, "GET", f"sessions/{session}")
    ann.refused(404, "DELETE", f"sessions/{session}")
    ann.refused(404, "GET", f"operations/{operation}/event")
    wait_until(lambda: [it["state"] for it in ann.get("queries") if it["id"] == operation] == ["canceled"])


def test_the_pool_s_figures_count_running_statements(ann):
    idle = {"execPoolSize": 16, "execPoolActiveCount": 0, "execPoolWorkQueueSize": 0}
    assert ann.get("sessions/execPool/statistic") == idle
    ann.start(ann.open(), ENDLESS, runAsync=True)
    assert ann.get("sessions/execPool/statistic") == {**idle, "execPoolActiveCount": 1}


def test_a_session_gives_odbc_s_facts(ann):
    info = f"sessions/{ann.open()}/info"
    assert ann.get(f"{info}/17") == {"infoType": "CLI_DBMS_NAME", "infoValue": "Cubegate"}
    assert ann.get(f"{info}/47") == {"infoType": "CLI_USER_NAME", "infoValue": "ann"}
    assert "9999" in ann.refused(400, "GET", f"{info}/9999")


def test_each_catalog_question_has_its_answer(ann, shop):
    session, name = ann.open(), shop.name

    def ask(question, *places, **patterns):
        operation = ann.post(f"sessions/{session}/operations/{question}", **patterns)["identifier"]
        return [[row[place] for place in places] for row in ann.page(operation, maxrows=1000)]

    shop.run("CREATE VIEW cities AS SELECT city FROM stores")
    assert ["BIGINT", -5] in ask("typeInfo", 0, 1)
    assert ask("schemas", 0, catalogName=None, schemaName=name) == [[name]]
    assert ask("tables", 2, schemaName=name, tableName="s%") == [["sales"], ["stores"]]
    assert ask("tables", 2, schemaName=name, tableTypes=["VIEW"]) == [["cities"]]
    assert ["VIEW"] in ask("tableTypes", 0)
    assert ask("columns", 3, 5, schemaName=name, tableName="sales", columnName="b%") == [["buyer", "STRING"]]
    assert ask("functions", 2, functionName="upper") == [["upper"]]
    assert ask("primaryKeys", schemaName=name, tableName="sales") == []
    assert ask("crossReference", primarySchema=name, primaryTable="stores", foreignTable="sales") == []


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "application/json"}])
def test_a_catalog_question_needs_no_body(ann, headers):
    operation = ann.call("POST", f"sessions/{ann.open()}/operations/catalogs", headers=headers)["identifier"]
    columns = ann.get(f"operations/{operation}/resultsetmetadata")["columns"]
    assert [column["columnName"] for column in columns] == ["TABLE_CAT"]


@pytest.mark.parametrize(
    ("status", "configs", "cause"),
    [
        (404, {"use:database": "nowhere"}, "nowhere"),
        (400, {"cube.routing": "sideways"}, "cube.routing"),
        (403, {"hive.server2.proxy.user": "bob"}, "bob"),
    ],
)
def test_a_session_that_cannot_open_says_why(ann, status, configs, cause):
    assert cause in ann.refused(status, "POST", "sessions", {"configs": configs})
    assert ann.get("sessions") == []


def test_an_unknown_id_is_not_found_and_a_malformed_one_is_a_bad_request(ann):
    for path in ("sessions/{}", "sessions/{}/operations", "operations/{}/rowset", "jobs/{}"):
        unknown = str(uuid4())
        assert unknown in ann.refused(404, "GET", path.format(unknown))
        assert "UUID" in ann.refused(400, "GET", path.format("seven"))


def test_a_session_beyond_the_user_s_limit_is_too_many(bob):
    sessions = [bob.open() for _ in range(BOB_S_SESSIONS)]
    assert "server.limit.connections.per.user" in bob.refused(429, "POST", "sessions", {})
    bob.refused(429, "POST", "sql", {"sql": "SELECT 1"})
    bob.delete(f"sessions/{sessions[0]}")
    assert bob.run("SELECT 1") == [[1]]
