"""What any client is given, and how it fails."""

import os
import subprocess
from contextlib import closing, suppress
from dataclasses import dataclass

import pytest

from harness.certificates import Authority
from logins.people import PASSWORDS

PROXY_USER = "hive.server2.proxy.user"
# On the MySQL port it has a host too.
WHO = "SELECT replace(current_user(), '@%', '')"
WRONG = "wrong user name or password"


@dataclass
class Login:
    name: str = "ann"
    # By default the right one.
    password: str | None = None
    # With one, the client uses TLS and verifies the server.
    trusts: Authority | None = None
    acts_as: str | None = None

    def __post_init__(self):
        if self.password is None:
            self.password = PASSWORDS[self.name]


class Refused(Exception):
    """With the client's own words."""


def refusal(client, gateway, login, *sql):
    with pytest.raises(Refused) as raised:
        client(gateway, login, *sql)
    return str(raised.value)


def first_value(connection, sql=WHO):
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        rows = cursor.fetchall() if cursor.description else []
        return str(rows[0][0]) if rows else None


def driver(connect, *errors):
    """Makes a client of a function that opens a DB-API connection."""

    def client(gateway, login, sql=WHO):
        try:
            connection = connect(gateway, login)
            try:
                return first_value(connection, sql)
            finally:
                # After a refusal over HTTP, impyla trips over its own closed connection.
                with suppress(AttributeError):
                    connection.close()
        except errors as error:
            raise Refused(f"{error} {getattr(error, 'inner', '')}") from error

    return client


def last_line(command, **variables):
    environment = {**os.environ, "LC_ALL": "C.UTF-8", **variables}
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, encoding="utf-8", timeout=120
    )
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout.strip().rpartition("\n")[2]
