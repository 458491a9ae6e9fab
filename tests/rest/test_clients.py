"""Clients and deployments that are less usual."""

import socket

from harness.certificates import Authority
from rest.api import Api


def test_the_console_is_not_served_without_the_tls_that_its_login_needs(start, tmp_path):
    authority = Authority(tmp_path)
    own = authority.issue("gateway")
    api = Api(start(f"frontend.ssl.certificate={own.certificate}", f"frontend.ssl.key={own.key}"), None)
    assert api.send("GET", "/ui/").headers["Location"] == f"https://{api.address}/ui/"
    api.url = f"https://{api.address}"
    assert api.send("GET", "/ui/", verify=str(authority.certificate)).status_code == 200


def test_http_1_0_gets_no_result_that_could_break_off_unseen(start):
    gateway = start("authentication=NONE")

    def status(rows):
        body = b'{"sql": "SELECT * FROM generate_series(1, %d)"}' % rows
        head = b"POST /api/v1/sql HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        with socket.create_connection((gateway.host, gateway.http_port)) as connection:
            connection.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
            return int(connection.makefile().readline().split()[1])

    assert [status(10), status(500_000)] == [200, 426]


def test_head_takes_no_rows(ann):
    operation = ann.start(ann.open(), "SELECT 1")
    assert ann.send("HEAD", f"operations/{operation}/rowset").status_code == 405
    assert ann.get(f"operations/{operation}/rowset")["rowCount"] == 1


def test_with_an_engine_for_each_connection_a_call_needs_only_one(start):
    ann = Api(start("engine.share.level=CONNECTION", "server.limit.engines.per.user=1"), "ann")
    assert ann.get("databases/default/tables") == []


def test_a_connection_s_engine_is_stopped_without_its_subdomain(start):
    ann = Api(start("engine.share.level=CONNECTION"), "ann")
    ann.open()
    assert ann.delete("admin/engine", kill="true")["message"].endswith("is gone")


def test_the_history_masks_secrets_in_errors(ann):
    sql = "SELECT CAST(concat('s3://u:hunter2@h/', value) AS INT) FROM generate_series(1, 2)"
    assert "hunter2" in ann.refused(400, "POST", "sql", {"sql": sql})
    assert "u:***@h" in ann.get("queries")[0]["error"]


def test_kylin_s_times_can_be_floats(ann, shop):
    times = {"startTime": 1704067200000.0, "endTime": 1706745600000.0}
    job = ann.put(f"/kylin/api/cubes/{shop.name}/rebuild", buildType="BUILD", **times)
    assert job["name"].endswith("20240101000000_20240201000000")
    ann.await_job(job["uuid"])
