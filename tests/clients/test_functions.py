"""Functions and forms give Spark's values over Thrift, and MariaDB's over MySQL.

Each paragraph of functions/spark.txt and functions/mariadb.txt is a test, named by its first line. Its lines:

    FROM name         the table of functions/tables.txt on whose rows the expressions are evaluated
    SET …             runs first, on both sides
    SELECT …, WITH …  a query, whose rows may come in any order unless it ends with ORDER BY
    an expression
    ours ==> theirs   where the reference has to be asked in other words
    error: …          both sides refuse it
"""

import json
import math
import re
from contextlib import closing
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pymysql
import pytest
from pyhive import exc, hive
from pyspark.errors import PySparkException
from pyspark.sql import Row, SparkSession

from harness.mariadb import MariaDb
from harness.server import Gateway


def paragraphs(file):
    text = (Path(__file__).parent / "functions" / file).read_text(encoding="utf-8")
    return {title: lines for title, *lines in (it.splitlines() for it in text.split("\n\n"))}


def each_paragraph(file):
    found = paragraphs(file)
    return pytest.mark.parametrize("lines", found.values(), ids=[title.lstrip("# ") for title in found])


TABLES = [
    (*re.fullmatch(r"(\w+) \((.*)\)", heading).groups(), ", ".join(rows))
    for heading, rows in paragraphs("tables.txt").items()
]
CREATE = [f"CREATE TABLE {name} ({columns})" for name, columns, _ in TABLES]
INSERT = [f"INSERT INTO {name} VALUES {rows}" for name, _, rows in TABLES]


class Refused(Exception):
    pass


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("home")) as started:
        started.run(*CREATE, *INSERT, user="ann")
        yield started


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    with MariaDb(tmp_path_factory.mktemp("mariadb"), "--sql-mode=PIPES_AS_CONCAT") as server:
        server.load_time_zones("UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata")
        create = [it.replace("STRING", "VARCHAR(200)").replace("TIMESTAMP", "DATETIME(6)") for it in CREATE]
        server.run("CREATE DATABASE `default`", "USE `default`", *create, *INSERT)
        yield server


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.session.timeZone": "UTC",
        # The rest is for speed: there are few rows, and compiling would take most of the time.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
    }
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
            yield session


def in_spark(spark, settings):
    for statement in ["RESET", *settings]:
        spark.sql(statement)
    zone = ZoneInfo(spark.conf.get("spark.sql.session.timeZone"))
    # Spark's timestamps are instants. These show the tables' text on the clock of the session's zone.
    for name, columns, rows in TABLES:
        typed = [it.split() for it in columns.split(", ")]
        casts = ", ".join(f"CAST(col{n} AS {kind}) AS {it}" for n, (it, kind) in enumerate(typed, 1))
        spark.sql(f"SELECT {casts} FROM VALUES {rows}").createOrReplaceTempView(name)

    def value(it):
        if isinstance(it, datetime):
            return it.astimezone(zone).replace(tzinfo=None)
        if isinstance(it, list):
            return [value(item) for item in it]
        return it.asDict() if isinstance(it, Row) else it

    def run(sql):
        try:
            return [[value(it) for it in row] for row in spark.sql(sql).collect()]
        except PySparkException as error:
            raise Refused(str(error)[:300]) from None

    return run


def over_thrift(cursor):
    def run(sql):
        try:
            cursor.execute(sql)
            rows = cursor.fetchall()
        except exc.OperationalError as error:
            raise Refused(error.args[0].status.errorMessage) from None
        nested = [it[1] in ("ARRAY_TYPE", "MAP_TYPE", "STRUCT_TYPE") for it in cursor.description]
        return [
            [json.loads(it) if it and is_json else it for it, is_json in zip(row, nested, strict=True)]
            for row in rows
        ]

    return run


def over_mysql(connection, settings):
    def run(sql):
        try:
            with connection.cursor() as cursor:
                cursor.execute(sql)
                return [list(row) for row in cursor.fetchall()]
        except pymysql.DatabaseError as error:
            assert connection.open, f"{sql} ended the connection"
            raise Refused(*error.args) from None

    for statement in settings:
        run(statement)
    return run


def plain(value):
    """Dates and times as text, since PyHive gives dates so, and MariaDB whatever it computes from text."""
    if isinstance(value, list):
        return [plain(it) for it in value]
    if isinstance(value, bytearray):
        return bytes(value)
    return str(value) if isinstance(value, date | timedelta) else value


def same(ours, theirs):
    """Numbers compare by value, whatever their types, and floats up to their last digits."""
    pair = (ours, theirs)
    if all(isinstance(it, list) for it in pair):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if float in map(type, pair) and all(isinstance(it, int | float | Decimal) for it in pair):
        return math.isclose(ours, theirs, rel_tol=1e-14)
    return ours == theirs


def is_query(text):
    return text.startswith(("SELECT ", "WITH "))


def settings_in(lines):
    return [line for line in lines if line.startswith("SET ")]


def compare(lines, cubegate, reference):
    table = next((line for line in lines if line.startswith("FROM ")), "")
    cases = [line for line in lines if not line.startswith(("FROM ", "SET ", "#"))]

    def rows(run, text):
        if not is_query(text):
            found = run(f"SELECT {'id' if table else 0}, {text} {table}")
            return plain(sorted(found, key=lambda row: row[0]))
        found = plain(run(text))
        return (
            found if re.search(r"ORDER BY [^()]*$", text) else sorted(found, key=lambda it: [*map(str, it)])
        )

    # One query gives the reference's values of all expressions, since Spark is slow to start one.
    expressions = [it for it in cases if not it.startswith("error: ") and not is_query(it)]
    columns = rows(reference, ", ".join(it.split(" ==> ")[-1] for it in expressions)) if expressions else []
    assert all(len(row) == len(expressions) + 1 for row in columns), "a line must have one expression"

    faults = []
    for case in cases:
        text = case.removeprefix("error: ")
        try:
            ours = rows(cubegate, text.split(" ==> ")[0])
        except Refused as error:
            ours = error
        if text != case:
            with pytest.raises(Refused):
                rows(reference, text)
            if not isinstance(ours, Refused):
                faults.append(f"{case}\n    gives {ours}")
            continue
        if is_query(text):
            theirs = rows(reference, text.split(" ==> ")[-1])
        else:
            theirs = [[row[0], row[expressions.index(case) + 1]] for row in columns]
        if isinstance(ours, Refused):
            faults.append(f"{case}\n    is refused: {ours}")
        elif not same(ours, theirs):
            if len(ours) == len(theirs):
                differing = [pair for pair in zip(ours, theirs, strict=True) if not same(*pair)]
                ours, theirs = zip(*differing[:3], strict=True)
            faults.append(f"{case}\n    gives  {list(ours)}\n    wanted {list(theirs)}")
    if faults:
        pytest.fail("\n".join([table, *faults]), pytrace=False)


@each_paragraph("spark.txt")
def test_thrift_gives_sparks_values(gateway, spark, lines):
    with closing(hive.connect(gateway.host, gateway.port, username="ann")) as connection:
        cursor = connection.cursor()
        for statement in settings_in(lines):
            cursor.execute(statement)
        compare(lines, over_thrift(cursor), in_spark(spark, settings_in(lines)))


@each_paragraph("mariadb.txt")
def test_mysql_gives_mariadbs_values(gateway, mariadb, lines):
    login = {"host": "127.0.0.1", "database": "default"}
    with (
        pymysql.connect(port=gateway.mysql_port, user="ann", **login) as ours,
        pymysql.connect(port=mariadb.port, user="root", collation="utf8mb4_nopad_bin", **login) as theirs,
    ):
        compare(lines, over_mysql(ours, settings_in(lines)), over_mysql(theirs, settings_in(lines)))
