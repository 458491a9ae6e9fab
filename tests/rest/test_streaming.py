"""Results that are sent while they are computed."""

import http.client
import json
import os
import signal
from base64 import b64encode
from contextlib import closing

import pyarrow
import pytest

from logins.web import connect
from rights.tenants import PASSWORD
from upkeep.site import ENDLESS, wait_until

COUNT = 100_000
LARGE = f"SELECT value, repeat('x', 100) AS filler FROM generate_series(1, {COUNT}) ORDER BY 1"
UNENDING = "SELECT value FROM generate_series(1, 9000000000000000000)"
READERS = {
    "json": lambda body: [row[0] for row in json.loads(body)["rows"]],
    "csv": lambda body: [int(line.split(b",")[0]) for line in body.splitlines()[1:]],
    "arrow": lambda body: pyarrow.ipc.open_stream(body).read_all()["value"].to_pylist(),
}


def ask(api, **request):
    connection, login = connect(api.gateway), b64encode(f"{api.user}:{PASSWORD}".encode()).decode()
    headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
    connection.request("POST", "/api/v1/sql", json.dumps(request), headers)
    return closing(connection)


def await_canceled(api, statement):
    wait_until(
        lambda: [it["state"] for it in api.get("queries") if it["statement"] == statement] == ["canceled"]
    )


@pytest.mark.parametrize("form", READERS)
def test_a_large_result_arrives_whole(ann, form):
    response = ann.send("POST", "sql", {"sql": LARGE, "format": form})
    assert response.headers["Transfer-Encoding"] == "chunked" and len(response.content) > 10**7
    assert READERS[form](response.content) == list(range(1, COUNT + 1))
    assert ann.get("sessions") == []


def test_max_rows_ends_an_unending_result(ann):
    result = ann.sql(UNENDING, maxRows=COUNT)
    assert (len(result["rows"]), result["truncated"]) == (COUNT, True)


@pytest.mark.parametrize("form", READERS)
def test_a_late_failure_breaks_the_response_off_with_its_cause(ann, form):
    query = """
        SELECT CAST(IF(value < 190000, '1', 'late') AS INT), repeat('x', 50) FROM generate_series(1, 200000)
    """
    with ask(ann, sql=query, format=form) as connection:
        response = connection.getresponse()
        assert response.status == 200
        with pytest.raises(http.client.IncompleteRead) as broken:
            response.read()
    cause = broken.value.partial.rpartition(b"\nError: ")[2]
    assert b"'late'" in cause[:300]
    wait_until(lambda: ann.get("sessions") == [])


def test_hanging_up_in_mid_stream_cancels_and_leaves_no_session(ann):
    statement = f"{UNENDING} /* half read */"
    with ask(ann, sql=statement) as connection:
        assert len(connection.getresponse().read(2**21)) == 2**21
        assert len(ann.get("sessions")) == 1
    await_canceled(ann, statement)
    wait_until(lambda: ann.get("sessions") == [])


def test_hanging_up_before_the_first_row_does_so_too(ann):
    statement = f"{ENDLESS} /* unread */"
    with ask(ann, sql=statement):
        wait_until(lambda: [it["runningOperations"] for it in ann.get("sessions")] == [1])
    await_canceled(ann, statement)
    wait_until(lambda: ann.get("sessions") == [])


def test_hanging_up_keeps_a_session_that_the_client_opened(ann):
    session, statement = ann.open(), f"{ENDLESS} /* in a session */"
    with ask(ann, sql=statement, session=session):
        wait_until(lambda: ann.get(f"sessions/{session}/operations"))
    await_canceled(ann, statement)
    wait_until(lambda: ann.get(f"sessions/{session}/operations") == [])


def test_an_engine_s_death_makes_its_statement_unavailable(eve):
    ((pid,),) = eve.run("SELECT pid FROM system.engine")
    with ask(eve, sql=ENDLESS) as connection:
        wait_until(lambda: [it["runningOperations"] for it in eve.get("sessions")] == [1])
        os.kill(pid, signal.SIGKILL)
        response = connection.getresponse()
        assert response.status == 503 and "SIGKILL" in json.load(response)["message"]
    assert eve.run("SELECT 1") == [[1]]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "sessions/{session}", None),
        ("DELETE", "sessions/{session}", None),
        ("POST", "sessions/{session}/operations/statement", {"statement": "SELECT 1"}),
        ("GET", "operations/{operation}/event", None),
        ("GET", "operations/{operation}/rowset", None),
    ],
)
def test_the_first_call_after_an_engine_s_death_finds_nothing(eve, method, path, body):
    session = eve.open()
    operation, ((pid,),) = eve.start(session, "SELECT 1"), eve.run("SELECT pid FROM system.engine")
    os.kill(pid, signal.SIGKILL)
    assert "is gone" in eve.refused(404, method, path.format(session=session, operation=operation), body)
