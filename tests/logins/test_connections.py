"""The limits on connections, and on the time to log in."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pymysql
import pytest

from faults.deployment import wait_until
from logins import web
from logins.clients import FRONTS
from logins.hive_clients import basic, connect_pyhive
from logins.login import Login, Refused, first_value, refusal
from logins.mysql_clients import connect_pymysql, py_mysql

PORTS = ["port", "http_port", "mysql_port"]


def connect_http(gateway, login):
    connection = web.connect(gateway)
    web.post(connection, "/api/v1/tokens", basic(login))
    return connection


def gets_in(gateway, login):
    with suppress(Refused):
        return py_mysql(gateway, login) == login.name


@pytest.fixture
def hold():
    with ExitStack() as held:
        yield lambda connection: held.enter_context(closing(connection))


def test_a_users_connections_count_across_fronts(start, hold):
    gateway = start("___ann___.server.limit.connections.per.user=3")
    *_, last = (hold(it(gateway, Login())) for it in [connect_pyhive, connect_pymysql, connect_http])
    for client in FRONTS.values():
        reason = refusal(client, gateway, Login())
        assert "user ann has too many connections: server.limit.connections.per.user is 3" in reason
        assert client(gateway, Login("bob")) == "bob"
    assert refusal(web.token_of, gateway, Login()).startswith("429 ")
    last.close()
    wait_until(lambda: gets_in(gateway, Login()))


def test_connections_of_an_address_count_across_fronts_and_users(start, hold):
    gateway = start("server.limit.connections.per.ipaddress=3")
    hold(connect_pyhive(gateway, Login("ann")))
    hold(connect_pymysql(gateway, Login("bob")))
    # This one never logs in. The greeting shows that it has been counted.
    silent = hold(socket.create_connection((gateway.host, gateway.mysql_port), timeout=120))
    assert silent.recv(1)
    for client in FRONTS.values():
        reason = refusal(client, gateway, Login("eve"))
        assert "too many connections from 127.0.0.1: server.limit.connections.per.ipaddress is 3" in reason

    eve = {"user": "eve", "password": Login("eve").password, "bind_address": "127.0.0.2"}
    assert first_value(hold(pymysql.connect(host=gateway.host, port=gateway.mysql_port, **eve))) == "eve"
    silent.close()
    wait_until(lambda: gets_in(gateway, Login("eve")))


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_only_those_who_do_not_log_in_in_time_are_cut_off(start, hold, tls):
    gateway = start("frontend.login.timeout=2s", "frontend.ssl.required=false", tls=tls)
    sessions = [hold(it(gateway, Login())) for it in [connect_pyhive, connect_pymysql]]
    http = hold(connect_http(gateway, Login()))

    # Nothing, and the beginnings of SASL, of bare Thrift, of TLS and of a request.
    starts = [("port", it) for it in [b"\x01\0\0\0\x05PLAIN", b"\x80\x01"]]
    starts += [(it, b"") for it in PORTS] + [(it, b"\x16\x03\x01") for it in PORTS[:2] if tls]
    starts += [("http_port", b"POST /cliservice HTTP/1.1\r\n"), ("mysql_port", b"\x40\0\0\x01")]
    starts += [("http_port", b"POST /cliservice HTTP/1.1\r\nHost: localhost\r\n\r\n")]
    began, idlers = time.monotonic(), []
    for port, first in starts:
        # Less than the default of the setting.
        idlers.append(hold(socket.create_connection((gateway.host, getattr(gateway, port)), timeout=25)))
        idlers[-1].sendall(first)
    for idler in idlers:
        with suppress(ConnectionResetError):
            while idler.recv(4096):
                pass
        assert time.monotonic() - began >= 2

    assert [first_value(it) for it in sessions] == ["ann", "ann"]
    assert "token" in web.post(http, "/api/v1/tokens", basic(Login()))


@pytest.mark.parametrize("share_level", ["USER", "SERVER"])
def test_a_flood_of_connections_leaves_another_users_cube_answering(start, hold, share_level):
    gateway = start(f"engine.share.level={share_level}", "server.limit.connections.per.user=100")
    for sql in [
        "CREATE TABLE sales AS SELECT value % 3 AS store, value AS price FROM generate_series(1, 100)",
        "CREATE CUBE totals FROM sales DIMENSIONS (store) MEASURES (SUM(price))",
        "BUILD CUBE totals",
    ]:
        FRONTS["thrift"](gateway, Login("bob"), sql)
    bob = hold(connect_pymysql(gateway, Login("bob")))
    first_value(bob, "SET cube.routing = require")

    def flood():
        try:
            return hold(connect_pymysql(gateway, Login("ann")))
        except pymysql.Error as error:
            assert "too many connections" in str(error)

    with ThreadPoolExecutor(16) as threads:
        attempts = [threads.submit(flood) for _ in range(400)]
        for attempt in attempts[::40]:
            attempt.result()
            assert first_value(bob, "SELECT SUM(price) FROM sales") == "5050"
    assert sum(it.result() is not None for it in attempts) == 100
    for client in FRONTS.values():
        assert client(gateway, Login("bob"), "SELECT SUM(price) FROM sales") == "5050"
