"""A session on the MySQL port, which costs the client little for each query."""

import re
from dataclasses import dataclass, field
from typing import Self

import pymysql

from harness.server import Gateway, Rows

# Errors that no statement may cause: a bug in Cubegate, or the end of the engine or the connection.
_BREAKDOWNS = {1053, 1815, 2006, 2013}
# How many queries may run between two calls of `Session.routes`. The engine remembers 1,000.
BATCH = 400


@dataclass
class Outcome:
    columns: list[tuple[object, ...]] = field(default_factory=list)
    rows: Rows = field(default_factory=list)
    error_number: int = 0
    error: str = ""
    warning_count: int = 0

    @property
    def is_breakdown(self) -> bool:
        return self.error_number in _BREAKDOWNS


@dataclass
class Route:
    name: str
    reason: str

    @property
    def kind_of_reason(self) -> str:
        """The reasons of all cubes, each once and without the cube's name."""
        reasons = re.split(r"(?:^|; )cube \S+: ", self.reason)
        return " | ".join(sorted(set(filter(None, reasons)))) or "no reason given"


class Session:
    def __init__(self, gateway: Gateway, routing: str, user: str = "tester") -> None:
        self._gateway, self._routing, self._user, self._database = gateway, routing, user, "default"
        self._connect()

    def _connect(self) -> None:
        self._connection = pymysql.connect(
            host=self._gateway.host,
            port=self._gateway.mysql_port,
            user=self._user,
            ssl_disabled=True,
            autocommit=True,
        )
        self.run(
            "SET sql.dialect = hive", "SET query.cache.enabled = false", f"SET cube.routing = {self._routing}"
        )
        self.use(self._database)

    def use(self, database: str) -> None:
        self.run(f"USE `{database}`")
        self._database = database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def attempt(self, statement: str, tag: int | None = None) -> Outcome:
        """`routes` knows a query by its tag."""
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(statement if tag is None else f"/* {tag} */ {statement}")
                columns, rows = list(cursor.description or ()), list(cursor.fetchall())
                return Outcome(columns, rows, warning_count=cursor.warning_count)
        except pymysql.MySQLError as error:
            outcome = Outcome(error_number=error.args[0], error=error.args[1])
        if outcome.error_number in (1053, 2006, 2013):
            self._connect()
        return outcome

    def run(self, *statements: str) -> Rows:
        """Gives the rows of the last statement."""
        rows: Rows = []
        for statement in statements:
            outcome = self.attempt(statement)
            if outcome.error_number:
                raise RuntimeError(f"{outcome.error}\nin: {statement}")
            rows = outcome.rows
        return rows

    def routes(self) -> dict[int, Route]:
        """The route of the latest query with each tag. A query that was not planned has none."""
        recent = self.run(
            "SELECT split_part(statement, ' ', 2), route, reason FROM system.queries"
            " WHERE statement LIKE '/* %' ORDER BY started"
        )
        return {int(str(tag)): Route(str(name), str(reason or "")) for tag, name, reason in recent}
