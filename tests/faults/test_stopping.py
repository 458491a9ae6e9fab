"""Statements that would compute for hours stop when they are told to, and hold nobody up meanwhile."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processor import is_resting, ticks_of
from harness.server import Gateway
from routing.session import Session
from upkeep.site import wait_until

ENDLESS = {
    "join of all pairs": "SELECT COUNT(*) FROM many a JOIN many b ON a.n + b.n BETWEEN 0 AND 1",
    "range join": "SELECT COUNT(*) FROM many a JOIN many b ON a.n < b.n AND a.n + b.n < 0",
    "like": "SELECT COUNT(*) FROM many a JOIN many b ON a.s LIKE concat('%x', b.s)",
    "sum of both sides": "SELECT COUNT(*) FROM many a JOIN many b ON a.n + b.n = -5",
    "cross join": "SELECT SUM(a.n % b.n) FROM many a, many b",
    "skewed join": "SELECT COUNT(*) FROM many a JOIN many b ON a.k = b.k AND a.n + b.n < 0",
    "levenshtein": "SELECT levenshtein(repeat(s, 2000000), repeat('b', 2000000)) FROM many WHERE n = 1",
    "constant": "SELECT levenshtein(repeat('a', 2000000), repeat('b', 2000000))",
    "window": "SELECT MAX(m) FROM (SELECT median(n) OVER (ORDER BY n ROWS 200000 PRECEDING) AS m FROM many)",
    "search for a value": "SELECT MAX(m) FROM (SELECT nth_value(IF(n < 0, n, NULL), 5) IGNORE NULLS"
    " OVER (ORDER BY n ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS m FROM many)",
    "many matches": "SELECT regexp_count(repeat('A', 300000 + n), '.*[^A-Z]|[A-Z]') FROM many WHERE n = 1",
    "many comparisons": "SELECT MAX(length(btrim(concat(repeat('é', 2000), s),"
    " concat(repeat('ü', 2000), 'é')))) FROM many",
    "recursion": "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT COUNT(*) FROM r, many",
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("home"), "engine.threads=1", "engine.share.level=SERVER") as gateway:
        with Session(gateway, "auto") as session:
            session.run(
                "CREATE TABLE many AS SELECT 1 AS k, value AS n, CAST(value AS STRING) AS s"
                " FROM generate_series(1, 300000)"
            )
        yield gateway


def await_work(pid):
    before = ticks_of(pid)
    wait_until(lambda: ticks_of(pid) > before + 70)


def await_rest(pid):
    """What it computes meanwhile, unlike the clock, does not depend on how busy the machine is."""
    before = ticks_of(pid)
    wait_until(lambda: is_resting(pid))
    assert ticks_of(pid) - before < 100


@pytest.mark.parametrize("query", ENDLESS.values(), ids=ENDLESS)
def test_it_holds_nobody_up_and_can_be_killed(gateway, query):
    pid = gateway.engine_pid()
    with Session(gateway, "auto") as session, ThreadPoolExecutor() as pool:
        ((connection,),) = session.run("SELECT CONNECTION_ID()")
        outcome = pool.submit(session.attempt, query)
        await_work(pid)
        with Session(gateway, "auto", "stranger") as stranger, Session(gateway, "auto") as own:
            try:
                assert stranger.run("SELECT MAX(n) FROM many") == own.run("SELECT 300000")
                assert not outcome.done()
            finally:
                own.run(f"KILL QUERY {connection}")
        assert outcome.result().error_number == 1317
    await_rest(pid)


@pytest.mark.parametrize("query", ENDLESS.values(), ids=ENDLESS)
def test_it_times_out(gateway, query):
    pid = gateway.engine_pid()
    with Session(gateway, "auto") as session:
        session.run("SET operation.query.timeout = 500ms")
        before = ticks_of(pid)
        assert session.attempt(query).error_number == 3024
        assert ticks_of(pid) - before < 150
    await_rest(pid)


def test_a_cross_join_on_two_threads_times_out(tmp_path):
    with Gateway(tmp_path, "engine.threads=2") as gateway, Session(gateway, "auto") as session:
        session.run("CREATE TABLE many AS SELECT value AS n FROM generate_series(1, 300000)")
        pid = gateway.engine_pid()
        session.run("SET operation.query.timeout = 500ms")
        before = ticks_of(pid)
        assert session.attempt(ENDLESS["cross join"]).error_number == 3024
        assert ticks_of(pid) - before < 200
        await_rest(pid)


def test_one_call_that_could_not_be_stopped_is_refused(gateway):
    with Session(gateway, "auto") as session:
        error = session.attempt("SELECT array_has_all(range(0, 500000), range(0, 500000))").error
        assert "array_has_all multiply to more than 2 billion" in error
        texts = "SELECT concat(repeat('a', 20000), n % 2) AS s FROM many WHERE n <= 20"
        trimmed = (
            f"SELECT btrim(s, concat(repeat('a', 1000), 'b')), COUNT(*) FROM ({texts}) GROUP BY 1 ORDER BY 1"
        )
        assert session.run(trimmed) == [("0", 10), ("1", 10)]


def test_it_stops_when_its_client_is_gone(gateway):
    pid = gateway.engine_pid()
    client = subprocess.Popen(gateway.client("tester", "-e", ENDLESS["sum of both sides"]))
    await_work(pid)
    client.kill()
    client.wait()
    await_rest(pid)
