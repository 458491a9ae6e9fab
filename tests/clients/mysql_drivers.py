"""Connections to a gateway's MySQL port, and what tests do with them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import mysql.connector
import pymysql
import pytest
from conftest import ENDLESS, is_computing, wait_until

ERRORS = (pymysql.Error, mysql.connector.Error)
INTERRUPTED = (1317, "70100")


def _login(gateway, user):
    # With the timeout, a missing reply fails its test and does not stop the run.
    return {"host": gateway.host, "port": gateway.mysql_port, "user": user, "read_timeout": 120}


def py_mysql(gateway, user="ann", **options):
    return pymysql.connect(**_login(gateway, user), **options)


def connector(gateway, user="ann", **options):
    return mysql.connector.connect(**_login(gateway, user), use_pure=True, **options)


def rows(connection, sql, *parameters, **cursor_options):
    with connection.cursor(**cursor_options) as cursor:
        cursor.execute(sql, parameters or None)
        return list(cursor.fetchall()) if cursor.description else []


def records(connection, sql):
    """Each row as a dictionary."""
    with connection.cursor() as cursor:
        cursor.execute(sql)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def failure(call, *arguments, **options):
    """The number and SQLSTATE of the error that the call must raise."""
    with pytest.raises(ERRORS) as raised:
        call(*arguments, **options)
    return raised.value.args[0], raised.value.sqlstate


@contextmanager
def endless_query(gateway, connection, **cursor_options):
    """Gives the future of its failure, once ann's engine, which must be new, is computing it."""
    engine = gateway.engine_pid("ann")
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(failure, rows, connection, ENDLESS, **cursor_options)
        wait_until(lambda: outcome.done() or is_computing(engine))
        assert not outcome.done(), outcome.result()
        yield outcome
