"""A deployment whose users have passwords, and all share one engine."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import pymysql

from harness.server import PROGRAM, Gateway, Rows

PASSWORD = "open sesame"
GROUPS = {"root": [], "ann": [], "bob": ["west"], "cat": ["west", "east"], "eve": []}
FORBIDDEN, NOT_FOUND = 1142, 1146

# ann's. Whatever stands only in the rows of the east, or in `margin`, says "secret" or 777.
SHOP = [
    "CREATE DATABASE shop",
    "USE shop",
    "CREATE TABLE stores (id INT, city STRING, region STRING)",
    "INSERT INTO stores VALUES (1, '10', 'west'), (2, '20', 'west'), (3, 'secret city', 'east')",
    "CREATE TABLE sales (store INT, code STRING, q INT, margin INT, day DATE) PARTITIONED BY (area STRING)",
    "INSERT INTO sales VALUES (1, '1', 1, 777, '2024-01-01', 'west'), (2, '2', 2, 777, '2024-02-01', 'west'),"
    " (3, 'secret code', 777, 777, '2024-01-01', 'east')",
    "CREATE CUBE totals FROM sales JOIN stores ON store = id DIMENSIONS (area, code, q, day, store)"
    " MEASURES (SUM(q), SUM(margin), COUNT(DISTINCT code)) PARTITION BY day",
    "BUILD CUBE totals",
]


class Tenant:
    def __init__(self, gateway: Gateway, name: str) -> None:
        self.connection = pymysql.connect(
            host=gateway.host,
            port=gateway.mysql_port,
            user=name,
            password=PASSWORD,
            ssl_disabled=True,
            autocommit=True,
            read_timeout=120,
        )
        self.run("SET sql.dialect = hive")

    def run(self, *statements: str) -> Rows:
        """Gives the rows of the last statement."""
        with self.connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def column(self, query: str) -> list[object]:
        return [row[0] for row in self.run(query)]

    def refused(self, statement: str, pattern: str = "", number: int | None = None) -> str:
        try:
            rows = self.run(statement)
        except pymysql.MySQLError as error:
            assert re.search(pattern, error.args[1]) and number in (None, error.args[0]), (statement, error)
            return str(error.args[1])
        raise AssertionError(f"{statement} gave {rows}")

    def routed(self, query: str) -> tuple[object, Rows]:
        """The route is that of a second run, past the result cache."""
        rows = self.run(query)
        assert self.run("SET query.cache.enabled = false", query) == rows
        route = self.column("SELECT route FROM system.queries ORDER BY started DESC LIMIT 1")[0]
        self.run("SET query.cache.enabled = true")
        return route, rows


class Tenants:
    """`root` is the administrator."""

    def __init__(self, home: Path, *settings: str) -> None:
        self.home, self._parts = home, ExitStack()
        for name, groups in GROUPS.items():
            self.manage("add", name, "--password-stdin", *(f"--group={it}" for it in groups))
        common = ("authentication=FILE", "server.administrators=root", "engine.share.level=SERVER")
        self.gateway = self._parts.enter_context(Gateway(home, *common, "engine.threads=2", *settings))
        self.gateway.password = PASSWORD
        try:
            self.root, self.ann, self.bob, self.cat, self.eve = map(self.connect, GROUPS)
        except BaseException:
            self._parts.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()

    def manage(self, *arguments: str) -> None:
        subprocess.run(
            [PROGRAM, "user", "--home", self.home, *arguments], input=PASSWORD, text=True, check=True
        )

    def connect(self, name: str) -> Tenant:
        tenant = Tenant(self.gateway, name)
        self._parts.callback(tenant.connection.close)
        return tenant
