import json
import subprocess
import time
from contextlib import ExitStack
from decimal import Decimal

import pytest

from harness.server import PROGRAM, Gateway
from harness.zookeeper import ZooKeeper

ENDLESS = "SELECT MAX(value % 7) FROM generate_series(1, 9000000000000000000)"

# What each client runs to get a cube of its own.
STAR = [
    "CREATE DATABASE shop",
    "USE shop",
    "CREATE TABLE stores (id INT, city STRING COMMENT 'where it is')",
    "INSERT INTO stores VALUES (1, 'Köln'), (2, '東京')",
    "CREATE TABLE sales (store INT, price DECIMAL(10,2))",
    "INSERT INTO sales VALUES (1, 1.50), (1, 2.25), (2, 10)",
    "CREATE CUBE totals FROM sales JOIN stores ON store = id DIMENSIONS (city) MEASURES (SUM(price))",
    "BUILD CUBE totals",
    "SET cube.routing = require",
]
BY_CITY = "SELECT city, SUM(price) AS total FROM sales JOIN stores ON store = id GROUP BY city ORDER BY city"
TOTALS = [("Köln", Decimal("3.75")), ("東京", Decimal("10.00"))]

EVERY_TYPE = """
    SELECT true AS a, CAST(-128 AS TINYINT) AS b, CAST(-32768 AS SMALLINT) AS c, CAST(7 AS INT) AS d,
        9223372036854775807 AS e, CAST(0.1 AS FLOAT) AS f, 1e-300 AS g, CAST(-0.05 AS DECIMAL(38,10)) AS h,
        'it\\'s 倉庫' AS i, X'00FF' AS j, DATE '2024-02-29' AS k, TIMESTAMP '2024-02-29 01:02:03.5' AS l,
        array(1, NULL) AS m, map('k', 1) AS n, named_struct('x', 'y') AS o, NULL AS p,
        INTERVAL '90' MINUTE AS q
"""
# The same columns, with a row of NULLs after it.
EVERY_TYPE_AND_NULLS = f"""
    SELECT t.* FROM (VALUES (true), (false)) AS wanted (present) LEFT JOIN ({EVERY_TYPE}) AS t ON present = a
    ORDER BY present DESC
"""


@pytest.fixture
def gateway(tmp_path):
    with Gateway(tmp_path / "home") as started:
        yield started


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A gateway with STAR and a view, for tests that change nothing."""
    with Gateway(tmp_path_factory.mktemp("shop")) as started:
        started.run(*STAR, "CREATE VIEW cities AS SELECT city FROM stores", user="ann")
        yield started


@pytest.fixture
def zookeeper(tmp_path):
    with ZooKeeper(tmp_path / "zookeeper") as started:
        yield started.address


@pytest.fixture
def join(tmp_path, zookeeper):
    """Starts a gateway of a deployment on ZooKeeper."""
    with ExitStack() as gateways:
        settings = f"ha.addresses={zookeeper}"
        yield lambda: gateways.enter_context(Gateway(tmp_path / "home", settings))
    control = [PROGRAM, "ctl", "--home", tmp_path / "home", "-c", settings]
    for engine in json.loads(subprocess.check_output([*control, "list", "engine", "--format", "json"])):
        subprocess.run([*control, "delete", "engine", engine["id"], "--kill"], check=True)


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def was_canceled(gateway, user):
    return gateway.run("SELECT 1 FROM system.queries WHERE state = 'canceled'", user=user)[0].rows == [(1,)]


def is_computing(pid):
    """Whether an engine has used a second of processor time, far more than logging in takes."""
    with open(f"/proc/{pid}/stat") as stat:
        return int(stat.read().split()[13]) > 100
