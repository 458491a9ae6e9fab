"""A session on each front, with real drivers. None repeats a statement, and each error is a `Failure`."""

import base64
import http.client
import io
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

import pymysql
from pyhive import exc, hive  # type: ignore[import-untyped]
from TCLIService.ttypes import TOperationState  # type: ignore[import-untyped]
from thrift.transport.TSocket import TSocket  # type: ignore[import-untyped]
from thrift.transport.TTransport import TTransportException  # type: ignore[import-untyped]
from thrift_sasl import TSaslClientTransport  # type: ignore[import-untyped]

from chaos.failures import CANCELED, Failure
from chaos.waiting import PATIENCE
from harness.server import Gateway

Rows = Sequence[Sequence[Any]]
_UNFINISHED = (TOperationState.PENDING_STATE, TOperationState.RUNNING_STATE)


@dataclass
class Login:
    user: str
    password: str
    # Like a load balancer, it gives one that runs.
    gateway: Callable[[], Gateway]
    settings: dict[str, str]


class Session(Protocol):
    def run(self, statement: str) -> Rows: ...

    def give_up(self, statement: str, seconds: float) -> None:
        """Cancels it after that time, or hangs up. Either is a `Failure`."""

    def close(self) -> None: ...


def _post(login: Login, path: str, content_type: str, body: bytes, patience: float = PATIENCE) -> bytes:
    """Each call goes to any gateway, since sessions over HTTP need not stick to one."""
    gateway, basic = login.gateway(), base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
    try:
        with closing(http.client.HTTPConnection(gateway.host, gateway.http_port, timeout=patience)) as web:
            web.request("POST", path, body, {"Authorization": f"Basic {basic}", "Content-Type": content_type})
            response = web.getresponse()
            content = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise Failure.of_connection(error) from None
    if response.status == 200:
        return content
    problem = json.loads(content) if response.getheader("Content-Type") == "application/json" else {}
    raise Failure.coded(
        problem.get("sqlState") or response.status, problem.get("message") or content.decode()
    )


class Rest:
    def __init__(self, login: Login) -> None:
        self._login = login

    def run(self, statement: str, patience: float = PATIENCE) -> Rows:
        request = json.dumps({"sql": statement, "settings": self._login.settings}).encode()
        reply = _post(self._login, "/api/v1/sql", "application/json", request, patience)
        return list(json.loads(reply)["rows"])

    def give_up(self, statement: str, seconds: float) -> None:
        self.run(statement, seconds)

    def close(self) -> None:
        pass


class MySql:
    def __init__(self, login: Login) -> None:
        gateway = login.gateway()
        with self._translated():
            self._connection = pymysql.connect(
                host=gateway.host,
                port=gateway.mysql_port,
                user=login.user,
                password=login.password,
                ssl_disabled=True,
                autocommit=True,
                connect_timeout=PATIENCE,
                read_timeout=PATIENCE,
            )
        for key, value in login.settings.items():
            self.run(f"SET {key} = {value}")

    @staticmethod
    @contextmanager
    def _translated() -> Iterator[None]:
        try:
            yield
        except pymysql.MySQLError as error:
            # From 2000 to 2999 the numbers are the driver's own.
            is_own = 2000 <= error.args[0] < 3000
            raise Failure.of_connection(error) if is_own else Failure.coded(*error.args) from None

    def run(self, statement: str) -> Rows:
        with self._translated(), self._connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall()

    def give_up(self, statement: str, seconds: float) -> None:
        self._connection._read_timeout = seconds  # type: ignore[attr-defined]
        self.run(statement)

    def close(self) -> None:
        with suppress(pymysql.MySQLError):
            self._connection.close()


class _Posts:
    """A transport for Thrift. The library's own keeps to one address, and reads a refusal as a reply."""

    def __init__(self, login: Login) -> None:
        self._login, self._request, self._reply = login, io.BytesIO(), io.BytesIO()

    def open(self) -> None:
        pass

    close = open

    def write(self, part: bytes) -> None:
        self._request.write(part)

    def flush(self) -> None:
        request, self._request = self._request.getvalue(), io.BytesIO()
        self._reply = io.BytesIO(_post(self._login, "/cliservice", "application/x-thrift", request))

    def readAll(self, size: int) -> bytes:
        return self._reply.read(size)


class Thrift:
    def __init__(self, login: Login, transport: Any) -> None:
        self._transport = transport
        with self._translated():
            self._connection = hive.connect(thrift_transport=transport, configuration=login.settings)

    @staticmethod
    @contextmanager
    def _translated() -> Iterator[None]:
        try:
            yield
        except exc.OperationalError as error:
            raise Failure.coded(error.args[0].status.sqlState, error.args[0].status.errorMessage) from None
        except (TTransportException, OSError, EOFError) as error:
            raise Failure.of_connection(error) from None

    def run(self, statement: str) -> Rows:
        cursor = self._connection.cursor()
        with self._translated():
            cursor.execute(statement)
            rows: Rows = cursor.fetchall() if cursor.description else []
        # The outcome is known by now.
        with suppress(Failure), self._translated():
            cursor.close()
        return rows

    def give_up(self, statement: str, seconds: float) -> None:
        cursor = self._connection.cursor()
        with self._translated():
            cursor.execute(statement, async_=True)
            time.sleep(seconds)
            cursor.cancel()
            deadline = time.monotonic() + PATIENCE
            while (status := cursor.poll()).operationState in _UNFINISHED and time.monotonic() < deadline:
                pass
        if status.operationState == TOperationState.CANCELED_STATE:
            raise Failure(CANCELED, "as asked")
        if status.operationState == TOperationState.ERROR_STATE:
            raise Failure.coded(status.sqlState, status.errorMessage)

    def close(self) -> None:
        with suppress(Failure), self._translated():
            self._connection.close()
        self._transport.close()


def _binary(login: Login) -> Thrift:
    gateway = login.gateway()
    socket = TSocket(gateway.host, gateway.port)
    socket.setTimeout(PATIENCE * 1000)
    credentials = {"username": login.user, "password": login.password}
    transport = TSaslClientTransport(
        lambda: hive.get_installed_sasl(gateway.host, "PLAIN", **credentials), "PLAIN", socket
    )
    return Thrift(login, transport)


FRONTS: dict[str, Callable[[Login], Session]] = {
    "Thrift": _binary,
    "Thrift over HTTP": lambda login: Thrift(login, _Posts(login)),
    "MySQL": MySql,
    "REST": Rest,
}
