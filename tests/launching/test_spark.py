"""A real Spark Thrift Server. An engine launches it once, and the last test ends it."""

import os
import shlex
import signal
import subprocess
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pyhive import exc, hive

from harness import spark
from launching.site import Site
from logins.java import JAVA
from rest.api import Api
from upkeep.site import wait_until

SPARK = {"kyuubi.engine.type": "SPARK_SQL"}
# An expression, the type that a client is told, and what PyHive makes of its value.
TYPES = [
    ("true", "BOOLEAN", True),
    ("-128Y", "TINYINT", -128),
    ("-32768S", "SMALLINT", -32768),
    ("7", "INT", 7),
    ("9223372036854775807", "BIGINT", 2**63 - 1),
    ("0.1F", "FLOAT", 0.1),
    ("1e-300", "DOUBLE", 1e-300),
    ("CAST(-0.05 AS DECIMAL(38,10))", "DECIMAL", Decimal("-0.05")),
    ("CAST(1e-9 AS DECIMAL(20,9))", "DECIMAL", Decimal("1e-9")),
    ("'it\\'s 倉庫'", "STRING", "it's 倉庫"),
    ("''", "STRING", ""),
    ("X'00FF'", "BINARY", b"\0\xff"),
    ("DATE '2024-02-29'", "DATE", "2024-02-29"),
    ("TIMESTAMP '2024-02-29 01:02:03.5'", "TIMESTAMP", datetime(2024, 2, 29, 1, 2, 3, 500000)),
    ("TIMESTAMP_NTZ '9999-12-31 23:59:59'", "TIMESTAMP", datetime(9999, 12, 31, 23, 59, 59)),
    ("array(1, NULL)", "STRING", "[1,null]"),
    ("map('k', 1)", "STRING", '{"k":1}'),
    ("named_struct('x', 'y')", "STRING", '{"x":"y"}'),
    ("INTERVAL '90' MINUTE", "STRING", "0 01:30:00.000000000"),
    ("INTERVAL '14' MONTH", "STRING", "1-2"),
    ("NULL", "NULL", None),
]
ENDLESS = "SELECT MAX(id % 7) FROM range(0, 9000000000000000000, 1, 1)"


def connect(gateway, settings=SPARK, **options):
    return closing(
        hive.connect(gateway.host, gateway.port, username="ann", configuration=settings, **options)
    )


def rows(connection, *statements):
    """Of the last statement."""
    cursor = connection.cursor()
    for statement in statements:
        cursor.execute(statement)
    return cursor.fetchall()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("spark")) as made:
        yield made


@pytest.fixture(scope="module")
def settings(site):
    # With one core, a statement that was not canceled would keep the next one waiting.
    command = spark.thrift_server(
        "{port}",
        "spark.master=local[1]",
        "spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.io.tmpdir={home}",
        "spark.hadoop.hive.exec.scratchdir={home}/hive",
    )
    users = [
        "server.administrators=root",
        "engine.type.spark_sql.users=@science",
        "group.science.members=ann",
    ]
    return [f"engine.type.spark_sql.command={shlex.join(command)}", *users]


@pytest.fixture(scope="module")
def gateway(site, settings):
    started = site.start(*settings)
    with connect(started) as connection:
        table = "CREATE TABLE shop.sales USING parquet AS SELECT 'Köln' AS city, 1.50 AS price"
        rows(connection, "CREATE DATABASE shop", table)
    return started


@pytest.fixture
def session(gateway):
    with connect(gateway) as connection:
        yield connection


def spark_process(site):
    """Its pid and its port."""
    ((pid, arguments),) = (it for it in site.processes().items() if Path(it[1][0]).name == "java")
    (port,) = (it.split("=")[1] for it in arguments if it.startswith("hive.server2.thrift.port="))
    return pid, port


def test_every_type_and_null_comes_through(session):
    columns = ", ".join(f"IF(id = 0, {expression}, NULL)" for expression, _, _ in TYPES)
    cursor = session.cursor()
    cursor.execute(f"SELECT {columns} FROM range(2)")
    assert cursor.fetchall() == [tuple(value for _, _, value in TYPES), (None,) * len(TYPES)]
    assert [column[1] for column in cursor.description] == [f"{name}_TYPE" for _, name, _ in TYPES]


def test_a_result_has_many_pages_or_no_rows(session):
    expected = [(n, str(n) if n % 3 else None) for n in range(25000)]
    assert rows(session, "SELECT id, IF(id % 3 = 0, NULL, string(id)) FROM range(25000)") == expected
    assert rows(session, "SELECT 1 WHERE false") == []


@pytest.mark.parametrize(
    ("statement", "cause"), [("SELECT nope", "UNRESOLVED_COLUMN"), ("SELECT raise_error('boom')", "boom")]
)
def test_an_error_is_spark_s_own_and_the_session_goes_on(session, statement, cause):
    with pytest.raises(exc.OperationalError, match=cause) as failed:
        rows(session, statement)
    assert failed.value.args[0].status.sqlState != "XX000", "that stands for a bug of ours"
    assert rows(session, "SELECT current_user()") == [("ann",)]


def test_set_and_use_hold_for_their_session_alone(gateway, session):
    state = "SELECT current_database(), current_timezone() = 'Pacific/Apia'"
    assert rows(session, "USE shop", "SET spark.sql.session.timeZone = Pacific/Apia", state) == [
        ("shop", True)
    ]
    with connect(gateway) as other:
        assert rows(other, state) == [("default", False)]


def test_a_session_s_initial_sql_runs_on_spark(gateway):
    initial = {"engine.session.initialize.sql": "CREATE TEMPORARY VIEW seven AS SELECT 7"}
    with connect(gateway, SPARK | initial) as connection:
        assert rows(connection, "SELECT * FROM seven") == [(7,)]


def test_beeline_brings_its_url_s_database_settings_and_variables(gateway, tmp_path):
    url = f"jdbc:hive2://{gateway.address}/shop?kyuubi.engine.type=SPARK_SQL"
    url += ";spark.sql.session.timeZone=Pacific/Apia#n=41"
    (script := tmp_path / "script.sql").write_text(
        "SELECT price, current_timezone() AS zone, ${hivevar:n} + 1 AS n FROM sales;\n"
        "!tables\n!columns sales\n"
    )
    command = [*JAVA, f"-Duser.home={tmp_path}", "org.apache.hive.beeline.BeeLine", "-u", url, "-n", "ann"]
    command += ["--outputformat=csv2", "-f", script]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    for expected in (
        "price,zone,n\n1.50,Pacific/Apia,42\n",
        ",shop,sales,TABLE,",
        ",shop,sales,city,12,STRING,",
    ):
        assert expected in done.stdout, done.stderr


def test_rest_runs_statements_and_asks_for_metadata(gateway):
    ann = Api(gateway, "ann")
    assert ann.run("SELECT city FROM sales", database="shop", settings=SPARK) == [["Köln"]]
    session = ann.open(SPARK)
    for question, body, expected in [
        ("schemas", {}, "shop"),
        ("tables", {"schemaName": "shop"}, "sales"),
        ("columns", {"schemaName": "shop", "tableName": "sales"}, "price"),
        ("functions", {"schemaName": "shop", "functionName": "raise_error"}, "raise_error"),
        ("tableTypes", {}, "VIEW"),
        ("typeInfo", {}, "DECIMAL"),
    ]:
        operation = ann.post(f"sessions/{session}/operations/{question}", **body)["identifier"]
        assert any(expected in row for row in ann.page(operation)), question
    assert "parameters" in ann.refused(
        400, "POST", "sql", {"sql": "SELECT ?", "parameters": [1], "session": session}
    )
    ann.delete(f"sessions/{session}")


def test_canceling_frees_spark(site, gateway):
    ann = Api(gateway, "ann")
    session = ann.open(SPARK)
    (log,) = site.home.glob("logs/engine-*.log")
    tasks = log.read_text().count("Running task")
    operation = ann.start(session, ENDLESS, runAsync=True)
    wait_until(lambda: log.read_text().count("Running task") > tasks)
    ann.put(f"operations/{operation}", action="cancel")
    wait_until(lambda: ann.state(operation) == "CANCELED_STATE")
    assert ann.run("SELECT id FROM range(1)", session=session) == [[0]]
    ann.delete(f"sessions/{session}")


def test_a_session_goes_on_at_another_gateway_when_its_own_is_killed(site, settings, gateway):
    doomed = site.start(*settings)
    session = Api(doomed, "ann").open(SPARK)
    Api(doomed, "ann").run("USE shop", session=session)
    doomed.process.kill()
    assert Api(gateway, "ann").run("SELECT city FROM sales", session=session) == [["Köln"]]
    assert [it["subdomain"] for it in gateway.listed("engine")] == ["TYPE.spark_sql.default"]


def test_the_audit_log_has_the_statements(site, session):
    rows(session, "SELECT 'for the record'")
    assert any("for the record" in log.read_text() for log in site.home.glob("logs/audit-*"))


def test_others_than_its_users_are_refused(gateway):
    login = {"sql": "SELECT 1", "settings": SPARK}
    assert "spark_sql" in Api(gateway, "eve").refused(403, "POST", "sql", login)


def test_the_same_server_is_reached_by_address_and_outlives_that_engine(site, session, tmp_path):
    _, port = spark_process(site)
    with Site(tmp_path) as elsewhere:
        gateway = elsewhere.start(f"engine.type.hive.address=127.0.0.1:{port}")
        with connect(gateway, {"engine.type": "hive"}, database="shop") as connection:
            assert rows(connection, "SELECT city, current_user() FROM sales") == [("Köln", "ann")]
    assert rows(session, "SELECT 1") == [(1,)]


def test_spark_ends_when_its_engine_is_killed(site, gateway):
    pid, _ = spark_process(site)
    os.kill(site.engine_pid("ann"), signal.SIGKILL)
    wait_until(lambda: pid not in site.processes())
