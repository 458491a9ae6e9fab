"""No statement takes an engine far beyond `engine.memory`, or takes its memory from others."""

import pyarrow as pa
import pyarrow.parquet as pq
import pymysql
import pytest

from harness.server import Gateway, anonymous_megabytes, peak_megabytes, quote
from routing.session import Session
from sources.remote import routed
from upkeep.site import wait_until

LIMIT = 256
ROWS = "(SELECT value AS n, concat('customer number ', value) AS s FROM generate_series(1, {})) AS many"
GREEDY = {
    "whole window": f"SELECT MAX(c), MAX(s) FROM (SELECT s, COUNT(*) OVER () AS c FROM {ROWS.format(10**7)})",
    "distinct beside count": "SELECT MAX(a), MAX(b) FROM (SELECT COUNT(DISTINCT s) AS a, COUNT(*) AS b"
    f" FROM {ROWS.format(3 * 10**6)} GROUP BY n % 1000000)",
    "list in a window": "SELECT SUM(size(l)) FROM (SELECT collect_list(n) OVER (ORDER BY n) AS l"
    f" FROM {ROWS.format(10**5)})",
    "repeat": f"SELECT MAX(repeat(s, 5000)) FROM {ROWS.format(20000)}",
    "pad": f"SELECT MAX(lpad(s, 100000, 'x')) FROM {ROWS.format(20000)}",
    "range": "SELECT size(range(1, 60000000))",
    "array": f"SELECT MAX(size(array_repeat(n, 50000))) FROM {ROWS.format(20000)}",
}


@pytest.fixture
def gateway(tmp_path):
    settings = (f"engine.memory={LIMIT}MB", "engine.threads=2", "engine.share.level=SERVER")
    with Gateway(
        tmp_path / "home", *settings, "job.engine.enabled=false", "engine.scratch.size=400MB"
    ) as started:
        yield started


@pytest.fixture
def session(gateway):
    """Its engine must stay the same, and within its limit."""
    with Session(gateway, "auto") as session:
        session.run("SELECT MAX(value) FROM generate_series(1, 10) GROUP BY value % 2")
        pid = gateway.engine_pid()
        idle = peak_megabytes(pid)
        yield session
        assert gateway.engine_pid() == pid
        assert peak_megabytes(pid) - idle < 1.5 * LIMIT


@pytest.mark.parametrize("query", GREEDY.values(), ids=GREEDY)
def test_a_statement_spills_or_fails_alone(session, query):
    outcome = session.attempt(query)
    assert outcome.rows or "engine.memory" in outcome.error


def test_wide_rows_come_in_short_batches(session, tmp_path):
    file, rows = tmp_path / "wide.parquet", 20000
    with pq.ParquetWriter(
        file, pa.schema({"s": pa.string()}), use_dictionary=False, write_batch_size=16
    ) as writer:
        writer.write_table(pa.table({"s": [f"{n:032000}" for n in range(rows)]}))
    session.run(f"CREATE EXTERNAL TABLE wide STORED AS PARQUET LOCATION {quote(file)}")
    assert session.run("SELECT SUM(length(upper(s))) FROM wide") == [(32000 * rows,)]


def test_an_idle_engine_gives_memory_back(gateway, session):
    pid = gateway.engine_pid()
    idle = anonymous_megabytes(pid)
    session.run("SELECT COUNT(DISTINCT value * 3) FROM generate_series(1, 2500000)")
    assert peak_megabytes(pid) > idle + 100
    wait_until(lambda: anonymous_megabytes(pid) < idle + 30)


def test_scratch_has_a_limit(gateway, session):
    wide = "(SELECT repeat(md5(CAST(value AS STRING)), 30) AS s FROM generate_series(1, 1000000))"
    assert "engine.scratch.size" in session.attempt(f"SELECT s FROM {wide} ORDER BY s").error
    assert not [it for it in (gateway.home / "scratch").rglob("*") if it.is_file()]


def test_half_read_results_give_way(gateway, session):
    numbers = "SELECT value AS n FROM generate_series(1, {})"
    window = f"SELECT n, COUNT(*) OVER () AS c FROM ({numbers.format(2500000)})"
    sides = f"({numbers.format(10**6)}) a JOIN ({numbers.format(10**7)}) b"
    join = f"SELECT * FROM {sides} ON a.n * 1000 = b.n % 1000000 * 1000"
    cursors = []
    for _ in range(3):
        hog = pymysql.connect(host=gateway.host, port=gateway.mysql_port, user="hog", ssl_disabled=True)
        cursors.append(hog.cursor(pymysql.cursors.SSCursor))
        cursors[-1].execute(join)
    assert session.run(f"SELECT MAX(c), MAX(n) FROM ({window})") == [(2500000, 2500000)]
    with pytest.raises(pymysql.MySQLError, match="other statements needed its memory"):
        for cursor in cursors:
            while cursor.fetchmany(100000):
                pass


def test_a_dictionary_may_be_larger_than_memory(tmp_path):
    day = "SELECT concat('visitor ', value + {0} * 15000), DATE '2024-01-01' + {0} FROM range(1, 20001)"
    query = "SELECT COUNT(DISTINCT who) FROM visits"
    with (
        Gateway(tmp_path, "engine.memory=32MB", "engine.threads=2") as gateway,
        Session(gateway, "auto") as session,
    ):
        session.run(
            "CREATE TABLE visits (who STRING) PARTITIONED BY (day DATE)",
            "CREATE CUBE c FROM visits DIMENSIONS (day) MEASURES (COUNT(DISTINCT who)) PARTITION BY day",
        )
        for number in range(16):
            session.run(f"INSERT INTO visits {day.format(number)}", "BUILD CUBE c")
        session.run(
            f"INSERT INTO visits {day.format(16)}", "INSERT INTO visits VALUES ('visitor 1', '2024-02-01')"
        )
        assert routed(session, query) == ("hybrid", [(16 * 15000 + 20000,)])
