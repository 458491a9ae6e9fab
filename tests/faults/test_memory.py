"""No statement takes an engine far beyond `engine.memory`, or takes its memory from others."""

import gzip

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
    "replace": "SELECT length(replace(repeat('a', 40000), 'a', repeat('b', 40000)))",
    "regexp_replace": "SELECT length(regexp_replace(repeat('a', 40000), 'a', repeat('b', 40000)))",
    "array_join": "SELECT length(array_join(range(0, 40000), repeat('b', 40000)))",
    "format_string": f"SELECT MAX(format_string('%200000d', n)) FROM {ROWS.format(20000)}",
    "split": "SELECT size(split(repeat('a', 30000000), ''))",
    "explode": "SELECT MAX(a[x]) FROM (SELECT range(0, 20000 + value) AS a FROM range(1))"
    " LATERAL VIEW explode(a) e AS x",
    "values": f"SELECT COUNT(*) FROM (VALUES {', '.join(['(1, 2, 3)'] * 150000)})",
}
LONG = "(SELECT value AS k, repeat('a', 100000 + value) AS t FROM range(2)) AS few"
# Each would take over 800 MB for one batch of the usual length.
WIDE = {
    "constant": (f"SELECT MAX(length(concat(s, repeat('x', 100000)))) FROM {ROWS.format(9000)}", 100020),
    "subquery": (
        f"SELECT COUNT((SELECT collect_list(value) FROM range(15000))[n]) FROM {ROWS.format(9000)}",
        9000,
    ),
    "join": (f"SELECT MAX(length(concat(t, s))) FROM {LONG} JOIN {ROWS.format(9000)} ON k = n % 2", 100021),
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


@pytest.mark.parametrize(("query", "right"), WIDE.values(), ids=WIDE)
def test_a_large_value_is_copied_for_few_rows_at_a_time(session, query, right):
    assert session.run(query) == [(right,)]


def test_a_long_text_that_a_file_stores_once_counts_for_each_row(session, tmp_path):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 9000), pa.array(["x" * 100000]))
    pq.write_table(pa.table({"s": texts}), file := tmp_path / "one.parquet", store_schema=False)
    session.run(f"CREATE EXTERNAL TABLE one STORED AS PARQUET LOCATION {quote(file)}")
    assert session.run("SELECT SUM(length(upper(s))) FROM one") == [(9000 * 100000,)]


def test_an_open_quote_does_not_take_in_the_whole_file(session, tmp_path):
    rows = gzip.compress((b"2," + b"x" * 997 + b"\n") * 10000)
    (file := tmp_path / "open.csv.gz").write_bytes(gzip.compress(b'a,s\n1,"oops\n') + rows * 80)
    create = f"CREATE EXTERNAL TABLE t (a INT, s STRING) STORED AS CSV LOCATION {quote(file)}"
    assert "line 2: the row is longer than 64 MB" in session.attempt(create).error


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
