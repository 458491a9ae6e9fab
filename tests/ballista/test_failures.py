"""Executors and schedulers that die, and work that is canceled."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet
import pytest

from ballista.cluster import ON_CLUSTER, Cluster, last_job, logged, ran_on_cluster
from ballista.measures import CUBE, TABLES, assert_same_answers
from harness.daemon import free_ports
from harness.processor import is_resting, ticks_of
from harness.s3 import Fault, Proxy, shared_store
from routing.session import Session
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, Site, wait_until

MEASURE = "SUM(length(CAST(n AS STRING)))"
# Each takes minutes: the one as it reads, and the other without reading anything further.
LONG_SCAN, LONG_JOIN = "FROM huge", "FROM many JOIN more ON k = l"


def test_a_build_on_s3_outlives_one_of_its_two_executors(tmp_path):
    store = shared_store()
    warehouse = f"{store.create_bucket()}/warehouse"
    with (
        Proxy(store) as of_victim,
        Proxy(store) as of_survivor,
        Cluster(tmp_path, "cluster.timeout=6s", *store.settings) as cluster,
    ):
        victim = cluster.add_executor(*of_victim.settings)
        cluster.add_executor(*of_survivor.settings)
        # Each month is a step.
        site = cluster.add_site(f"warehouse={warehouse}", "job.step.rows=1")
        site.run(*TABLES, f"{CUBE} OPTIONS (compute = 'cluster')")

        def is_midway(request):
            return "/rows-" in request.target and any("/manifest-" in it for it in store.list(warehouse))

        # While the survivor waits, the next task can only go to the victim.
        with of_victim.failing(Fault.STALL, is_midway) as held, of_survivor.failing(Fault.STALL, is_midway):
            job = site.value("BUILD CUBE c ASYNC")
            wait_until(lambda: held or site.job(job)["ended"])
            assert held and site.job(job)["state"] == "running", site.job(job)["log"]
            assert site.statuses() == ["ready"]
            victim.stop()
        ended = site.await_job(job)
        assert ran_on_cluster(ended["log"]) and ended["attempts"] == 1, ended["log"]
        assert site.statuses() == ["ready"] * 2
        with Site(tmp_path / "local") as local:
            assert_same_answers(site, local)


def test_work_fails_without_the_scheduler_and_goes_on_with_a_new_one(cluster):
    fixed_port = f"cluster.scheduler.bind.port={free_ports(1)[0]}"
    cluster.scheduler.stop()
    cluster.start_scheduler(fixed_port)
    cluster.add_executor()
    site, gone = cluster.add_site(), cluster.scheduler
    site.run(*SALES, "SET compute = cluster")
    assert ran_on_cluster(logged(site.gateway, TOTAL)[1])
    gone.stop()
    assert gone.address in site.error(TOTAL)
    assert gone.address in site.error("BUILD CUBE c")
    job = last_job(site)["id"]

    cluster.start_scheduler(fixed_port)
    site.run(f"RESUME JOB '{job}'")
    assert ran_on_cluster(site.await_job(job)["log"])
    assert site.routed(BY_CITY) == ("cube", CITIES)


@pytest.fixture
def busy(cluster, tmp_path):
    """`huge` has 400 million rows, and each row of `many` matches each of `more`."""
    (tmp_path / "huge").mkdir()
    ones = pa.repeat(1, 10_000_000)
    pyarrow.parquet.write_table(pa.table({"k": ones, "n": ones}), tmp_path / "ones")
    for number in range(40):
        (tmp_path / f"huge/{number}.parquet").hardlink_to(tmp_path / "ones")
    executor, site = cluster.add_executor(), cluster.add_site()
    site.run(
        f"CREATE EXTERNAL TABLE huge STORED AS PARQUET LOCATION '{tmp_path}/huge'",
        "CREATE TABLE many AS SELECT 1 AS k, value AS n FROM generate_series(1, 100000)",
        "CREATE TABLE more AS SELECT k AS l, n AS m FROM many",
        "SET compute = cluster",
    )
    return cluster, site, executor


def await_work(executor):
    # Unpacking a plan takes processor time too, before its task has begun.
    wait_until(lambda: (log := executor.log.read_text()).count("Execute task") > log.count("Finished task"))
    before = ticks_of(executor.process.pid)
    wait_until(lambda: ticks_of(executor.process.pid) > before + 50)


def await_rest(executor):
    wait_until(lambda: is_resting(executor.process.pid))


@pytest.mark.parametrize("source", [LONG_SCAN, LONG_JOIN], ids=["scan", "join"])
def test_canceling_a_statement_or_a_job_frees_the_executor(busy, source):
    _, site, executor = busy
    with Session(site.gateway, "auto") as session, ThreadPoolExecutor() as pool:
        ((connection,),) = session.run("SET compute = cluster", "SELECT CONNECTION_ID()")
        outcome = pool.submit(session.attempt, f"SELECT {MEASURE} {source}")
        try:
            await_work(executor)
        finally:
            site.run(f"KILL QUERY {connection}")
        assert outcome.result().error_number == 1317
    await_rest(executor)

    site.run(f"CREATE CUBE c {source} DIMENSIONS (k) MEASURES ({MEASURE}) CUBOIDS (BASE)")
    job = site.value("BUILD CUBE c ASYNC")
    site.await_log(job, ON_CLUSTER)
    await_work(executor)
    site.run(f"CANCEL JOB '{job}'")
    site.await_job(job, "canceled")
    await_rest(executor)
    # It has one thread.
    rows, log = logged(site.gateway, "SELECT MAX(n) FROM many WHERE n % 2 = 1")
    assert rows == [(99999,)] and ran_on_cluster(log)


def test_a_statement_fails_if_its_scheduler_dies_meanwhile(busy):
    cluster, site, executor = busy
    with ThreadPoolExecutor() as pool:
        error = pool.submit(site.error, f"SELECT {MEASURE} {LONG_SCAN}")
        await_work(executor)
        cluster.scheduler.stop()
        assert cluster.scheduler.address in error.result()
