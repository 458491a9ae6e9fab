"""Kyuubi's routes for operations."""

import base64
import socket

import pytest

from clients.conftest import EVERY_TYPE_AND_NULLS
from rest.api import assert_has, values
from rights.tenants import PASSWORD
from upkeep.site import ENDLESS, wait_until


def test_an_operation_has_kyuubi_s_fields(ann):
    session = ann.open()
    operation = ann.start(session, "SELECT 1")
    assert ann.page(operation) == [[1]]
    wait_until(lambda: ann.get(f"operations/{operation}/event")["completeTime"])
    (listed,), event = ann.get(f"sessions/{session}/operations"), ann.get(f"operations/{operation}/event")
    assert listed["identifier"] == operation
    assert_has(event, statementId=operation, shouldRunAsync=bool, eventTime=int)
    for it in (listed, event):
        assert_has(it, remoteId=str, statement="SELECT 1", state="FINISHED_STATE", exception=None)
        assert_has(it, sessionId=session, sessionUser="ann", sessionType="INTERACTIVE")
        assert_has(it, kyuubiInstance=ann.address, metrics=dict, progress=None)
        assert 10**12 < it["createTime"] <= it["startTime"] <= it["completeTime"] <= event["eventTime"]


def test_every_type_has_thrift_s_names_and_a_fitting_value(ann):
    operation = ann.start(ann.open(), EVERY_TYPE_AND_NULLS)
    expected = [
        ("BOOLEAN", "BOOL", True),
        ("TINYINT", "BYTE", -128),
        ("SMALLINT", "I16", -32768),
        ("INT", "I32", 7),
        ("BIGINT", "I64", 2**63 - 1),
        ("FLOAT", "DOUBLE", 0.1),
        ("DOUBLE", "DOUBLE", 1e-300),
        ("DECIMAL", "STRING", "-0.0500000000"),
        ("STRING", "STRING", "it's 倉庫"),
        ("BINARY", "STRING", "00ff"),
        ("DATE", "STRING", "2024-02-29"),
        ("TIMESTAMP", "STRING", "2024-02-29 01:02:03.500"),
        ("ARRAY", "STRING", "[1,null]"),
        ("MAP", "STRING", '{"k":1}'),
        ("STRUCT", "STRING", '{"x":"y"}'),
        ("NULL", "STRING", None),
        ("STRING", "STRING", "0 01:30:00.000000000"),
    ]
    columns = ann.get(f"operations/{operation}/resultsetmetadata")["columns"]
    assert [it["dataType"] for it in columns] == [f"{name}_TYPE" for name, _, _ in expected]
    assert_has(columns[7], columnName="h", columnIndex=7, precision=38, scale=10, comment="")
    rowset = ann.get(f"operations/{operation}/rowset")
    assert rowset["rows"][0]["fields"] == [{"dataType": f"{it}_VAL", "value": v} for _, it, v in expected]
    assert values(rowset)[1:] == [[None] * len(expected)]


def test_numbers_that_json_lacks_are_text(ann):
    query = "SELECT CAST('NaN' AS DOUBLE), CAST('-Infinity' AS FLOAT)"
    assert ann.page(ann.start(ann.open(), query)) == ann.run(query) == [["NaN", "-inf"]]


def test_pages_have_a_hundred_rows_unless_told_and_can_start_again(ann):
    operation = ann.start(ann.open(), "SELECT value FROM generate_series(1, 105) ORDER BY 1")
    assert ann.page(operation) == [[it] for it in range(1, 101)]
    assert ann.page(operation, maxrows=2, fetchorientation="FETCH_NEXT") == [[101], [102]]
    assert ann.page(operation) == [[103], [104], [105]]
    assert ann.page(operation) == []
    assert ann.page(operation, maxrows=1, fetchorientation="FETCH_FIRST") == [[1]]
    ann.refused(400, "GET", f"operations/{operation}/rowset?fetchorientation=FETCH_PRIOR")


def test_a_build_s_log_comes_in_pages(ann, shop):
    log = f"operations/{ann.start(ann.open(), f'BUILD CUBE {shop.name}.{shop.name}')}/log"
    first, rest = ann.get(log, maxrows=1), ann.get(log)
    assert first["rowCount"] == 1
    assert any("committed 3 segments" in line for line in rest["logRowSet"])
    assert ann.get(log, fetchorientation="FETCH_FIRST")["logRowSet"] == first["logRowSet"] + rest["logRowSet"]


def test_a_running_statement_is_canceled_and_then_closed(ann):
    session = ann.open()
    operation = ann.start(session, ENDLESS, runAsync=True)
    assert_has(ann.get(f"operations/{operation}/event"), state="RUNNING_STATE", completeTime=0)
    ann.put(f"operations/{operation}", action="cancel")
    wait_until(lambda: ann.state(operation) == "CANCELED_STATE")
    ann.refused(409, "GET", f"operations/{operation}/rowset")
    ann.put(f"operations/{operation}", action="close")
    assert ann.get(f"sessions/{session}/operations") == []
    ann.refused(404, "PUT", f"operations/{operation}", {"action": "close"})


def test_a_statement_times_out(ann):
    operation = ann.start(ann.open(), ENDLESS, runAsync=True, queryTimeout=1)
    wait_until(lambda: ann.state(operation) != "RUNNING_STATE")
    assert ann.state(operation) == "TIMEDOUT_STATE"


def test_a_failure_comes_in_the_event_or_at_once_if_the_call_waits(ann):
    session, query = ann.open(), "SELECT * FROM nothing"
    assert "nothing" in ann.refused(
        404, "POST", f"sessions/{session}/operations/statement", {"statement": query}
    )
    wait_until(lambda: ann.get(f"sessions/{session}/operations") == [])
    operation = ann.start(session, query, runAsync=True)
    wait_until(lambda: ann.state(operation) != "RUNNING_STATE")
    event = ann.get(f"operations/{operation}/event")
    assert event["state"] == "ERROR_STATE" and "nothing" in event["exception"]


def test_an_overlay_holds_for_one_statement(ann):
    session, query = ann.open(), 'SELECT "x" FROM (SELECT 1 AS x)'
    assert ann.page(ann.start(session, query, confOverlay={"sql.double.quotes": "string"})) == [["x"]]
    assert ann.page(ann.start(session, query)) == [[1]]


@pytest.mark.parametrize("closing", ["", "Connection: close\r\n"])
def test_a_page_that_is_hung_up_on_unread_is_not_skipped(ann, closing):
    operation = ann.start(ann.open(), "SELECT value FROM generate_series(1, 6) ORDER BY 1")
    assert ann.page(operation, maxrows=2) == [[1], [2]]
    login = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
    with socket.create_connection((ann.gateway.host, ann.gateway.http_port)) as client:
        headers = f"Host: localhost\r\nAuthorization: Basic {login}\r\n{closing}"
        client.sendall(
            f"GET /api/v1/operations/{operation}/rowset?maxrows=2 HTTP/1.1\r\n{headers}\r\n".encode()
        )
        assert client.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
    assert "may have been lost" in ann.refused(409, "GET", f"operations/{operation}/rowset")
