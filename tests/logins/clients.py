"""The clients of all fronts."""

import pytest

from logins.hive_clients import BINARY_CLIENTS, HTTP_CLIENTS, pyhive, pyhive_http
from logins.mysql_clients import MYSQL_CLIENTS, py_mysql

CLIENTS = BINARY_CLIENTS | HTTP_CLIENTS | MYSQL_CLIENTS
# The quickest client of each, which also shows the server's reasons.
FRONTS = {"thrift": pyhive, "http": pyhive_http, "mysql": py_mysql}

each_front = pytest.mark.parametrize("client", FRONTS.values(), ids=list(FRONTS))


def shown(name, reason):
    """What this client tells its user of a refused login."""
    return "401" if name in ("jdbc-http", "impyla-http") else reason
