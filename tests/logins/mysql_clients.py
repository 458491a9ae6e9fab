"""The clients of the MySQL port. Each logs in, and gives the first value of a query."""

import os
from pathlib import Path

import mysql.connector
import pymysql

from harness import mariadb
from logins import java
from logins.login import PROXY_USER, WHO, driver, last_line

# Where tests/setup.sh installs it.
_MYSQL_9 = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cubegate/mysql9/bin/mysql"


def _name(login):
    return login.name + (f"?{PROXY_USER}={login.acts_as}" if login.acts_as else "")


def _terminal(program, verify, plain):
    def client(gateway, login, sql=WHO):
        options = [f"--ssl-ca={login.trusts.certificate}", verify] if login.trusts else [plain]
        options += [f"--password={login.password}", "--batch", "--skip-column-names", f"--execute={sql}"]
        return last_line([program, *mariadb.client(gateway.mysql_port, _name(login), *options)[1:]])

    return client


def _jdbc(gateway, login, sql=WHO):
    url = f"jdbc:mariadb://{gateway.host}:{gateway.mysql_port}/"
    url += f"?useSsl=true&serverSslCert={login.trusts.certificate}" if login.trusts else ""
    return java.ask(url, _name(login), login.password, sql)


def _options(gateway, login):
    """The two Python drivers take the same."""
    options = {"host": gateway.host, "port": gateway.mysql_port, "read_timeout": 120}
    options |= {"user": _name(login), "password": login.password}
    if not login.trusts:
        return options | {"ssl_disabled": True}
    return options | {
        "ssl_ca": str(login.trusts.certificate),
        "ssl_verify_cert": True,
        "ssl_verify_identity": True,
    }


def connect_pymysql(gateway, login):
    return pymysql.connect(**_options(gateway, login))


def connect_connector(gateway, login):
    return mysql.connector.connect(**_options(gateway, login), use_pure=True)


py_mysql = driver(connect_pymysql, pymysql.Error)

MYSQL_CLIENTS = {
    "mysql": _terminal(_MYSQL_9, "--ssl-mode=VERIFY_IDENTITY", "--ssl-mode=DISABLED"),
    "mariadb": _terminal("mariadb", "--ssl-verify-server-cert", "--skip-ssl"),
    "mariadb-jdbc": _jdbc,
    "pymysql": py_mysql,
    "connector": driver(connect_connector, mysql.connector.Error),
}
