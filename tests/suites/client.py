"""A connection to the MySQL port that outlives a crashed or stuck engine."""

import contextlib
import math
import os
import signal
import time
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import pymysql
from pymysql.constants import FIELD_TYPE

from suites.results import Row

DIVISION_BY_ZERO, OVERFLOW, TIMED_OUT = 1365, 1690, 3024
_INTERNAL = 1815
_DISCONNECTED = {1053, 2006, 2013}
_BUILT_IN_DATABASES = {"default", "information_schema", "system"}
# Everything else stays the text that the server sent.
_NUMBERS: dict[Any, Any] = {
    **dict.fromkeys((FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG), int),
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), float),
    FIELD_TYPE.NEWDECIMAL: Decimal,
}
# The server has this many seconds more to report a timeout itself.
_GRACE = 5


@dataclass
class Answer:
    rows: list[Row] = field(default_factory=list)
    error_number: int = 0
    error: str = ""

    @property
    def is_breakdown(self) -> bool:
        return self.error_number == _INTERNAL or self.error_number in _DISCONNECTED


class Client:
    """It must be its gateway's only one, since it drops databases and kills the engine."""

    def __init__(self, port: int, timeout: float) -> None:
        self._port, self._timeout, self._use = port, timeout, "USE suite"
        self._connect()

    def _connect(self) -> None:
        self._connection = pymysql.connect(
            host="127.0.0.1",
            port=self._port,
            user="tester",
            ssl_disabled=True,
            conv=_NUMBERS,
            autocommit=None,
            read_timeout=self._timeout + _GRACE,
        )
        self._engine = int(str(self._run("SELECT pid FROM system.engine")[0][0]))
        self._run("CREATE DATABASE IF NOT EXISTS suite")
        self._run(self._use)
        self._run(f"SET max_execution_time = {math.ceil(self._timeout * 1000)}")
        self._run("SET sql.dialect = hive")
        self._run("SET query.cache.enabled = false")

    def _run(self, sql: str) -> list[Row]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return [
                tuple(it.decode(errors="backslashreplace") if isinstance(it, bytes) else it for it in row)
                for row in cursor.fetchall()
            ]

    def _reconnect(self) -> None:
        with contextlib.suppress(pymysql.MySQLError):
            self._connection.close()
        # For a moment, the gateway may still choose the engine that has ended.
        for _ in range(20):
            with contextlib.suppress(pymysql.MySQLError):
                return self._connect()
            time.sleep(0.5)
        self._connect()

    def start_afresh(self) -> None:
        self._run("USE `default`")
        for name, *_ in self._run("SHOW DATABASES"):
            if name not in _BUILT_IN_DATABASES:
                self._run(f"DROP DATABASE `{name}` CASCADE")
        self._use = "USE suite"
        self._reconnect()

    def attempt(self, sql: str) -> Answer:
        started = time.monotonic()
        try:
            rows = self._run(sql)
            if sql[:4].upper() == "USE ":
                self._use = sql
            return Answer(rows)
        except pymysql.MySQLError as error:
            answer = Answer(error_number=error.args[0], error=error.args[1])
        if answer.error_number in _DISCONNECTED and time.monotonic() - started > self._timeout:
            answer = Answer(error_number=TIMED_OUT, error="The engine did not stop at the timeout")
        if answer.error_number == TIMED_OUT:
            # Work that goes on in the engine would make later queries time out too.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._engine, signal.SIGKILL)
        if answer.error_number in (TIMED_OUT, *_DISCONNECTED):
            self._reconnect()
        return answer
