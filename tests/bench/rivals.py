"""The other ways in which the queries are answered."""

import os
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from pyhive import hive  # type: ignore[import-untyped]

from bench.contest import Way
from bench.gateway import REQUIRE
from bench.rounds import in_duckdb
from harness import mariadb, spark, ssb
from harness.daemon import Daemon, free_ports
from harness.server import Answer, Gateway, quote

_COLUMN = r"\b(?:lo|d|c|s|p)_\w+"
_MEASURES = re.findall(r"SUM\(.*?\)", ssb.CUBE)


def by_mariadb_client(gateway: Gateway) -> Way:
    """The client's own times are in whole milliseconds, so it is timed from outside, through pipes."""
    command = mariadb.client(gateway.mysql_port, "tester", "--batch", "--unbuffered", "-vv", "-N", "default")
    result = re.compile(rb"-\n\n(.*?)(?:\d+ rows? in set|Empty set)", re.DOTALL)

    def ask(client: subprocess.Popen[bytes], query: str) -> Answer:
        assert client.stdin and client.stdout
        started, output = time.perf_counter(), b""
        client.stdin.write(f"{query};\n".encode())
        while b" set" not in output[-60:]:
            if not (chunk := client.stdout.read(1 << 16)):
                raise SystemExit(f"The mariadb client has ended at: {query}")
            output += chunk
        milliseconds = (time.perf_counter() - started) * 1000
        lines = result.findall(output)[0].decode().splitlines()
        cells = ([None if it == "NULL" else it for it in line.split("\t")] for line in lines)
        return Answer(
            [tuple(int(it) if it and it.isdigit() else it for it in row) for row in cells], milliseconds
        )

    def run(queries: list[str]) -> list[Answer]:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [*command, f"--init-command={REQUIRE}"], stdin=pipe, stdout=pipe, bufsize=0
        ) as client:
            return [ask(client, query) for query in queries]

    return run


def load_into_duckdb(data: Path) -> DuckDBPyConnection:
    """With the columns that the queries read."""
    connection, read = duckdb.connect(), set(re.findall(_COLUMN, " ".join(ssb.QUERIES.values())))
    for table in ssb.TABLES:
        rows = connection.read_parquet(str(data / table / "*.parquet"))
        rows.project(", ".join(it for it in rows.columns if it in read)).create(table)
    return connection


def by_hand_on_cuboids(gateway: Gateway) -> Way:
    """DuckDB reads the smallest fitting file of the demo's cube, which must be the warehouse's only one."""
    connection, cuboids = duckdb.connect(), []
    connection.execute("SET parquet_metadata_cache = true")
    names = re.findall(_COLUMN, ssb.CUBE.split("DIMENSIONS")[1].split("MEASURES")[0])
    for number, file in enumerate((gateway.home / "warehouse/cubes").glob("*/cuboid-*.parquet")):
        rows = connection.read_parquet(str(file))
        own = {names[int(it[1:]) - 1]: it for it in rows.columns if it.startswith("d")}
        rows.project(", ".join(["*", *(f"{it} AS {name}" for name, it in own.items())])).create_view(
            f"c{number}"
        )
        cuboids.append((len(rows), f"c{number}", set(own)))

    def rewritten(query: str) -> str:
        query = re.sub(r"\blo_\w+ = \w_\w+key\b", "true", query)
        for number, measure in enumerate(_MEASURES, len(names) + 1):
            query = query.replace(measure, f"SUM(m{number}_sum)")
        view = min(it for it in cuboids if it[2].issuperset(re.findall(_COLUMN, query)))[1]
        return re.sub(r"FROM .*", f"FROM {view}", query)

    return lambda queries: [in_duckdb(connection, rewritten(query)) for query in queries]


class Spark(Daemon):
    """Spark Thrift Server on a free loopback port, with the tables."""

    def __init__(self, folder: Path, data: Path) -> None:
        folder.mkdir()
        (self._port,), log = free_ports(1), folder / "log"
        settings = ["spark.master=local[*]", f"spark.sql.shuffle.partitions={os.cpu_count()}"]
        settings += ["spark.driver.memory=4g", "spark.sql.autoBroadcastJoinThreshold=200MB"]
        command = spark.thrift_server(self._port, *settings)
        with log.open("w") as output:
            self.process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        self._await_port(self._port, log, lambda _: True)
        self._tables = [
            f"CREATE TEMPORARY VIEW {it} USING parquet OPTIONS (path {quote(data / it)})" for it in ssb.TABLES
        ]

    def run(self, queries: list[str]) -> list[Answer]:
        answers = []
        with closing(hive.connect("127.0.0.1", self._port, username="tester")) as connection:
            cursor = connection.cursor()
            for statement in [*self._tables, *queries]:
                started = time.perf_counter()
                cursor.execute(statement)
                answers.append(Answer(cursor.fetchall(), (time.perf_counter() - started) * 1000))
        return answers[len(self._tables) :]
