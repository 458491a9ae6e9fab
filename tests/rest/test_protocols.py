"""REST and Thrift share the HTTP port, and each can be left out."""

from contextlib import closing

import impala.dbapi

from rest.api import Api
from rights.tenants import PASSWORD


def test_without_rest_the_port_serves_only_thrift(start):
    ann = Api(start("frontend.protocols=THRIFT_BINARY,THRIFT_HTTP"), "ann")
    for path in ("ping", "openapi.json", "/kylin/api/projects", "/ui/"):
        assert ann.send("GET", path).status_code == 404
    login = {"user": "ann", "password": PASSWORD, "auth_mechanism": "PLAIN"}
    http = {"use_http_transport": True, "http_path": "cliservice"}
    connection = impala.dbapi.connect(ann.gateway.host, ann.gateway.http_port, **login, **http)
    with closing(connection), connection.cursor() as cursor:
        cursor.execute("SELECT 1")
        assert cursor.fetchall() == [(1,)]


def test_without_thrift_the_port_serves_only_rest(start):
    ann = Api(start("frontend.protocols=THRIFT_BINARY,REST"), "ann")
    assert ann.run("SELECT 1") == [[1]]
    ann.refused(404, "POST", "/cliservice")


def test_without_both_the_port_stays_closed(start):
    assert start("frontend.protocols=THRIFT_BINARY").http_port is None
