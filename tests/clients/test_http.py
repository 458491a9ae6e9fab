"""Thrift over HTTP, on which a session can move between gateways."""

import base64
import http.client
import select
from contextlib import closing, suppress

import impala.dbapi
import pytest
from conftest import BY_CITY, STAR
from TCLIService import TCLIService, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.THttpClient import THttpClient
from thrift.transport.TTransport import TMemoryBuffer

from harness.server import Gateway

ROWS = 200_000
NUMBERS = f"SELECT value FROM generate_series(1, {ROWS}) ORDER BY value"


def credentials(user="ann"):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:x".encode()).decode()}


def client(gateway, user="ann"):
    transport = THttpClient(f"http://{gateway.host}:{gateway.http_port}/cliservice")
    transport.setCustomHeaders(credentials(user))
    return TCLIService.Client(TBinaryProtocol(transport))


def start(gateway, sql):
    session = client(gateway).OpenSession(ttypes.TOpenSessionReq(client_protocol=9)).sessionHandle
    return (
        client(gateway)
        .ExecuteStatement(ttypes.TExecuteStatementReq(session, sql, runAsync=True))
        .operationHandle
    )


def next_page(operation):
    return ttypes.TFetchResultsReq(operation, ttypes.TFetchOrientation.FETCH_NEXT, 9000)


def numbers_in(response):
    if response.status.statusCode:
        raise RuntimeError(response.status.errorMessage)
    return response.results.columns[0].i64Val.values


def fetch_rest(operation, *gateways):
    """Asks each gateway in turn."""
    numbers = []
    while True:
        for gateway in gateways:
            if not (page := numbers_in(client(gateway).FetchResults(next_page(operation)))):
                return numbers
            numbers += page


def fetch_while_killing(gateway, operation):
    """Kills the gateway when the page begins to arrive, and then reads what still comes."""
    call = TMemoryBuffer()
    TCLIService.Client(TBinaryProtocol(call)).send_FetchResults(next_page(operation))
    with closing(http.client.HTTPConnection(gateway.host, gateway.http_port)) as connection:
        connection.request("POST", "/cliservice", call.getvalue(), credentials())
        select.select([connection.sock], [], [])
        gateway.process.kill()
        gateway.process.wait()
        reply = connection.getresponse().read()
    return numbers_in(TCLIService.Client(TBinaryProtocol(TMemoryBuffer(reply))).recv_FetchResults())


def test_a_statement_is_finished_on_another_gateway_after_a_kill(join):
    first, second, third = join(), join(), join()
    operation = start(first, NUMBERS)
    first.process.kill()
    status = ttypes.TGetOperationStatusReq(operation)
    assert "not issued to user bob" in client(second, "bob").GetOperationStatus(status).status.errorMessage
    while (
        state := client(second).GetOperationStatus(status).operationState
    ) == ttypes.TOperationState.RUNNING_STATE:
        pass
    assert state == ttypes.TOperationState.FINISHED_STATE
    assert fetch_rest(operation, second, third) == list(range(1, ROWS + 1))


def test_a_page_that_is_cut_off_fails_the_statement(join):
    first, second = join(), join()
    # One row is more than the sockets hold.
    operation = start(first, "SELECT value, repeat('x', 40000000) FROM generate_series(1, 2)")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        fetch_while_killing(first, operation)
    with pytest.raises(RuntimeError, match="a page of the result may have been lost"):
        fetch_rest(operation, second)


def test_a_kill_in_the_middle_of_a_fetch_leaves_no_gap(join):
    survivor = join()
    for pages_before in range(4):
        doomed = join()
        operation = start(doomed, NUMBERS)
        numbers = [
            n
            for _ in range(pages_before)
            for n in numbers_in(client(doomed).FetchResults(next_page(operation)))
        ]
        with suppress(http.client.IncompleteRead, ConnectionError):
            numbers += fetch_while_killing(doomed, operation)
        try:
            assert numbers + fetch_rest(operation, survivor) == list(range(1, ROWS + 1))
        except RuntimeError as error:
            assert "a page of the result may have been lost" in str(error)


def test_a_gateway_that_drains_hands_over_in_the_middle_of_a_result(join):
    first, second = join(), join()
    operation = start(first, NUMBERS)
    numbers = numbers_in(client(first).FetchResults(next_page(operation)))
    first.process.terminate()
    assert first.process.wait() == 0
    assert numbers + fetch_rest(operation, second) == list(range(1, ROWS + 1))


def test_impyla_over_http(gateway):
    login = {"auth_mechanism": "PLAIN", "user": "ann", "password": "x", "use_http_transport": True}
    connection = impala.dbapi.connect(gateway.host, gateway.http_port, http_path="cliservice", **login)
    with closing(connection), connection.cursor() as cursor:
        for statement in [*STAR, BY_CITY]:
            cursor.execute(statement)
        assert [city for city, _ in cursor.fetchall()] == ["Köln", "東京"]


@pytest.mark.parametrize(
    ("method", "path", "headers", "body", "status", "cause"),
    [
        ("POST", "/other", {}, b"", 404, "there is no route POST /other"),
        ("GET", "/cliservice", {}, b"", 405, "a call is a POST"),
        ("POST", "/cliservice", {"Origin": "null"}, b"", 403, "web pages may not call Thrift"),
        ("POST", "/cliservice", {"Authorization": "Basic ???"}, b"", 401, "must be Basic"),
        ("POST", "/cliservice", {}, b"nonsense", 400, "malformed Thrift message"),
        ("POST", "/cliservice", {}, b"x" * 2000, 413, "exceeds the limit of 1000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_request_is_told_why(tmp_path, method, path, headers, body, status, cause):
    with (
        Gateway(tmp_path, "frontend.thrift.max.message.size=1KB") as gateway,
        closing(http.client.HTTPConnection(gateway.host, gateway.http_port)) as connection,
    ):
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        assert (response.status, cause in response.read().decode()) == (status, True)
