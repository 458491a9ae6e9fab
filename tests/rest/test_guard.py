"""What is refused before any route runs, with authentication off."""

import json
from contextlib import closing

import pytest

from logins.web import connect
from rest.api import Api

LIMIT = 4096
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def api(launch):
    settings = (f"frontend.rest.max.request.size={LIMIT}", "frontend.rest.allowed.hosts=Cubes.Example")
    with launch("authentication=NONE", *settings) as gateway:
        yield Api(gateway, None)


def filled(headers, api):
    return {name: value.format(port=api.gateway.http_port) for name, value in headers.items()}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "http://127.0.0.1:{port}.other.example"},
        {"Origin": "http://localhost:{port}"},
        {"Host": "other.example:{port}"},
        {"Host": "other.example:{port}", "Origin": "http://other.example:{port}"},
        {"Host": "localhost.other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "sub.cubes.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_another_site_s_page_cannot_drive_the_api(api, headers):
    headers, statement = filled(headers, api), {"sql": "CREATE DATABASE planted"}
    for request in [
        ("POST", "sql", statement),
        ("POST", "/kylin/api/query", statement),
        ("POST", "tokens"),
        ("OPTIONS", "sql"),
        *(("GET", it) for it in ("databases", "/metrics", "openapi.json")),
    ]:
        response = api.send(*request, headers=headers)
        assert response.status_code == 403, request
        assert "Access-Control-Allow-Origin" not in response.headers
    assert "planted" not in api.get("databases")
    assert api.call("GET", "/health", headers=headers) == "ok\n"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://127.0.0.1:{port}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost:{port}", "Origin": "http://localhost:{port}"},
        {"Host": "[::1]:{port}", "Origin": "http://[::1]:{port}"},
        {"Host": "CUBES.example", "Origin": "https://cubes.example"},
        {"Sec-Fetch-Site": "none"},
    ],
    ids=str,
)
def test_the_server_s_own_pages_can(api, headers):
    assert api.call("POST", "sql", {"sql": "SELECT 1"}, headers=filled(headers, api))["rows"] == [[1]]


def test_another_site_may_link_to_the_console_but_not_frame_it(api):
    response = api.send("GET", "/ui/", headers={"Sec-Fetch-Site": "cross-site"})
    assert response.status_code == 200
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


def test_a_page_cannot_drive_thrift_either(api):
    headers = {"Origin": "https://other.example", "Content-Type": "text/plain"}
    assert api.send("POST", "/cliservice", data=b"x", headers=headers).status_code == 403


def test_what_a_form_can_send_is_not_taken_for_json(api):
    body = json.dumps({"sql": "SELECT 1"})
    api.refused(415, "POST", "sql", data=body, headers={"Content-Type": "text/plain"})


@pytest.mark.parametrize("wrap", [bytes, lambda body: iter([body[:99], body[99:]])], ids=["sized", "chunked"])
@pytest.mark.parametrize("path", ["sql", "/kylin/api/query"])
def test_a_body_may_reach_the_limit_but_not_pass_it(api, path, wrap):
    body = json.dumps({"sql": "SELECT 1"}).encode()
    api.call("POST", path, data=wrap(body.ljust(LIMIT)), headers=JSON)
    refusal = api.refused(413, "POST", path, data=wrap(body.ljust(LIMIT + 1)), headers=JSON)
    assert "frontend.rest.max.request.size" in refusal


def test_a_huge_body_is_refused_before_it_is_sent(api):
    with closing(connect(api.gateway)) as connection:
        connection.request("POST", "/api/v1/sql", b" " * 2 * LIMIT, {**JSON, "Content-Length": str(10**12)})
        assert connection.getresponse().status == 413


def test_wrong_routes_methods_and_json_get_an_error_in_json(api):
    assert "batches" in api.refused(404, "POST", "batches")
    assert "nothing" in api.refused(404, "GET", "/kylin/api/nothing")
    assert "JSON" in api.refused(400, "POST", "sql", data=b'{"sql": ', headers=JSON)
    response = api.send("GET", "sql")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")
    assert "GET" in response.json()["message"]
