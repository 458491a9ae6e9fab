"""Without passwords, the loopback ports are for the OS user who runs the gateway."""

import os
import pwd
import socket
from http.client import HTTPConnection

import pymysql
import pytest


def connect_as(account, port, family=socket.AF_INET):
    """A socket belongs to whoever makes it."""
    if os.geteuid() != 0:
        pytest.fail("Only root can connect as another OS user. Run as root, or --ignore this file.")
    os.seteuid(pwd.getpwnam(account).pw_uid)
    try:
        client = socket.socket(family)
    finally:
        os.seteuid(0)
    client.connect(("127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1", port))
    return client


def over_mysql(gateway, account):
    connection = pymysql.connect(user="ann", ssl_disabled=True, defer_connect=True)
    try:
        connection.connect(connect_as(account, gateway.mysql_port))
    except pymysql.MySQLError as error:
        return error.args[1]
    connection.close()
    return "welcome"


def over_http(gateway, account):
    connection = HTTPConnection("127.0.0.1")
    connection.sock = connect_as(account, gateway.http_port)
    connection.request("GET", "/api/v1/sessions")
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    return "welcome" if response.status == 200 else text


def over_thrift(gateway, account):
    with connect_as(account, gateway.port) as client:
        for status, payload in ((1, b"PLAIN"), (2, b"\0ann\0x")):
            client.sendall(bytes([status]) + len(payload).to_bytes(4) + payload)
        answer = client.recv(1000)
    return "welcome" if answer[0] == 5 else answer[5:].decode()


@pytest.mark.parametrize("log_in", [over_mysql, over_http, over_thrift])
def test_others_are_refused_unless_the_operator_lets_them_in(start, log_in):
    closed = start(authentication="NONE")
    assert log_in(closed, "root") == "welcome"
    assert "only the OS user who runs this server" in log_in(closed, "nobody")
    assert log_in(start("frontend.bind.unauthenticated=true", authentication="NONE"), "nobody") == "welcome"
