import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from routing.session import Session
from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, wait_until


@pytest.fixture
def narrow(start):
    """It runs one job at a time."""
    site = start("job.max.parallel=1")
    site.run(*SALES)
    return site


def test_a_job_records_what_was_asked_and_done(site):
    site.run(*SALES)
    before = datetime.now(UTC).replace(tzinfo=None)
    statement = "REFRESH CUBE c FROM '2024-01-01' TO '2024-03-01' PRIORITY 7 ASYNC"
    answer, engine = site.gateway.run(statement, "SELECT id FROM system.engine", user="ann")
    job = site.await_job(answer.rows[0][0])
    expected = {
        "database_name": "default",
        "cube_name": "c",
        "kind": "refresh",
        "submitter": "ann",
        "priority": 7,
        "range_start": datetime(2024, 1, 1),
        "range_end": datetime(2024, 3, 1),
        "progress": 1,
        "engine": engine.rows[0][0],
        "attempts": 1,
        "error": None,
    }
    assert {key: job[key] for key in expected} == expected
    assert before <= job["submitted"] <= job["started"] < job["ended"]
    assert "committed 2 segments" in job["log"]
    assert site.column("SELECT job_id FROM system.segments") == [job["id"]] * 2
    assert [row[0] for row in site.run("SHOW JOBS")] == [job["id"]]


def test_a_waiting_statement_shows_the_log(site):
    site.run(*SALES)
    command = site.gateway.client("tester")
    done = subprocess.run(command, input="BUILD CUBE c", capture_output=True, text=True, check=True)
    assert "Step 2: build 2024-01-01 to 2024-04-01" in done.stderr


def test_the_highest_priority_goes_first_and_then_the_oldest(narrow):
    blocker, jobs = narrow.block(), {}
    for cube, priority in [("low", -1), ("older", 0), ("high", 5), ("newer", 0)]:
        narrow.run(f"CREATE CUBE {cube} FROM sales DIMENSIONS (store)")
        jobs[cube] = narrow.value(f"BUILD CUBE {cube} PRIORITY {priority} ASYNC")
        narrow.await_log(jobs[cube], "job.max.parallel")
    assert {narrow.job(job)["state"] for job in jobs.values()} == {"pending"}
    narrow.run(f"CANCEL JOB '{blocker}'")
    ran = [narrow.await_job(jobs[cube]) for cube in ("high", "older", "newer", "low")]
    times = [job[moment] for job in ran for moment in ("started", "ended")]
    assert times == sorted(times)


def test_the_limit_holds_across_engines(narrow):
    blocker = narrow.block()
    job = narrow.gateway.run("BUILD CUBE c ASYNC", user="ann")[0].rows[0][0]
    narrow.await_log(job, "job.max.parallel")
    narrow.gateway.run(f"PAUSE JOB '{blocker}'")
    assert narrow.await_job(job)["engine"] != narrow.job(blocker)["engine"]


def test_a_cube_s_jobs_queue_while_other_cubes_are_built(site):
    site.run(*SALES)
    first = site.block()
    second = site.value("REFRESH CUBE slow PRIORITY 9 ASYNC")
    site.await_log(second, "another job of this cube")
    site.run("BUILD CUBE c")
    assert (site.job(first)["state"], site.job(second)["state"]) == ("running", "pending")
    site.make_finite("slow")
    site.run(f"CANCEL JOB '{first}'")
    site.await_job(second)
    assert site.value("SELECT status FROM system.cubes WHERE cube_name = 'slow'") == "ready"


def test_a_paused_job_makes_room_and_goes_on_after_its_last_step(narrow):
    job = narrow.block()
    wait_until(lambda: str(narrow.job(job)["step"]).startswith("build"))
    assert 0 < narrow.job(job)["progress"] < 1
    assert "it is running" in narrow.error(f"RESUME JOB '{job}'")
    narrow.run(f"PAUSE JOB '{job}'", "BUILD CUBE c")
    assert narrow.job(job)["state"] == "paused"
    narrow.make_finite("slow")
    narrow.run(f"RESUME JOB '{job}'")
    done = narrow.await_job(job)
    assert (done["attempts"], done["log"].count(": survey")) == (2, 1)


def test_a_failed_job_keeps_its_finished_steps_and_can_be_retried(start):
    site = start("job.step.rows=1")
    site.run(*SALES[:-1], "CREATE CUBE c FROM sales DIMENSIONS (day) MEASURES (SUM(9 % q)) PARTITION BY day")
    site.run("INSERT INTO sales VALUES (1, 'ann', 0, '2024-02-02')")
    cause = site.error("BUILD CUBE c")
    job = site.value("SELECT id FROM system.jobs WHERE state = 'failed'")
    assert "zero" in cause and site.job(job)["error"] == cause
    january = site.value("SELECT segment FROM system.segments")
    site.run("DELETE FROM sales WHERE q = 0", f"RESUME JOB '{job}'")
    assert site.await_job(job)["error"] is None
    assert january in site.column("SELECT segment FROM system.segments")
    assert site.routed("SELECT COUNT(*), SUM(9 % q) FROM sales") == ("cube", [(4, 3)])


def test_a_canceled_job_is_over(narrow):
    running, pending = narrow.block(), narrow.value("BUILD CUBE c ASYNC")
    narrow.run(f"CANCEL JOB '{pending}'", f"CANCEL JOB '{running}'")
    # This has the last turn, so the canceled jobs would have run by its end.
    narrow.run("BUILD CUBE c FROM '2000-01-01' TO '2001-01-01' PRIORITY -1")
    assert narrow.run("SELECT * FROM system.segments") == []
    assert (narrow.job(pending)["started"], narrow.job(running)["state"]) == (None, "canceled")
    for verb in ("PAUSE", "RESUME", "CANCEL"):
        assert "it is canceled" in narrow.error(f"{verb} JOB '{running}'")
        for unknown in ("nonsense", "00000000-0000-0000-0000-000000000000"):
            assert unknown in narrow.error(f"{verb} JOB '{unknown}'")


@pytest.mark.parametrize(
    "ending", ["KILL QUERY {connection}", "CANCEL JOB '{job}'", "PURGE CUBE slow", "DROP CUBE slow"]
)
def test_a_job_and_its_waiting_statement_end_together(site, ending):
    site.run(*SALES)
    site.create_endless("slow")
    with Session(site.gateway, "auto") as waiter, ThreadPoolExecutor() as pool:
        ((connection,),) = waiter.run("SELECT CONNECTION_ID()")
        outcome = pool.submit(waiter.attempt, "BUILD CUBE slow")
        wait_until(lambda: site.column("SELECT state FROM system.jobs") == ["running"])
        job = site.value("SELECT id FROM system.jobs")
        site.run(ending.format(connection=connection, job=job))
        assert "canceled" in outcome.result(120).error
    site.await_job(job, "canceled")


def test_old_segments_serve_during_a_backfill(narrow):
    narrow.run("BUILD CUBE c")
    blocker = narrow.block()
    narrow.run("ALTER CUBE c ADD MEASURE MAX(q)", "ALTER CUBE c ADD DIMENSION buyer")
    backfills = narrow.column("SELECT id FROM system.jobs WHERE kind = 'backfill'")
    narrow.run(*(f"PAUSE JOB '{job}'" for job in backfills), f"CANCEL JOB '{blocker}'", "DROP CUBE slow")
    new = "SELECT buyer, MAX(q), SUM(q) FROM sales GROUP BY buyer ORDER BY buyer"
    rows = [("ann", 1, 1), ("bob", 8, 14)]
    assert narrow.statuses() == ["outdated"] * 3
    assert narrow.value("SELECT status FROM system.cubes") == "outdated"
    assert narrow.routed(BY_CITY) == ("cube", CITIES)
    assert narrow.routed(new) == ("source", rows)

    narrow.run("REFRESH CUBE c FROM '2024-02-01' TO '2024-03-01'")
    assert narrow.statuses() == ["outdated", "ready", "outdated"]
    assert narrow.routed(BY_CITY) == ("cube", CITIES)
    assert narrow.routed(new) == ("hybrid", rows)

    for job in backfills:
        narrow.run(f"RESUME JOB '{job}'")
        narrow.await_job(job)
    assert narrow.statuses() == ["ready"] * 3
    assert narrow.routed(new) == ("cube", rows)


@pytest.mark.parametrize(
    ("statement", "statuses"),
    [("MERGE CUBE c", ["ready"]), ("ALTER CUBE c ADD CUBOID (store)", ["ready"] * 3)],
)
def test_what_cuboids_suffice_for_does_not_read_the_source(shop, statement, statuses):
    # A managed table's files are known by their names, so the segments stay valid.
    for file in shop.warehouse.glob("tables/*/*.parquet"):
        if b"buyer" in file.read_bytes():
            file.write_bytes(bytes(file.stat().st_size))
    assert ".parquet" in shop.error("SELECT q FROM sales")
    shop.run(statement)
    shop.await_job(shop.value("SELECT id FROM system.jobs WHERE kind <> 'build'"))
    assert shop.statuses() == statuses
    assert shop.routed(BY_CITY) == ("cube", CITIES)


def test_only_a_query_that_stale_segments_slow_down_is_warned(shop):
    # This build looks at the rewritten file, and leaves January stale.
    shop.run("DELETE FROM sales WHERE q = 1", "BUILD CUBE c FROM '2024-02-01' TO '2024-03-01'")
    ((_, _, warning),) = shop.run(TOTAL, "SHOW WARNINGS")
    assert "default.sales has changed" in warning and "BUILD CUBE" in warning
    done = subprocess.run(shop.gateway.client("tester"), input=TOTAL, capture_output=True, text=True)
    assert warning in done.stderr
    assert shop.run(f"{TOTAL} WHERE day >= '2024-02-01'", "SHOW WARNINGS") == []
    assert shop.run("BUILD CUBE c", TOTAL, "SHOW WARNINGS") == []


def test_explain_names_the_segments_that_are_read(shop):
    def explained(condition):
        return "\n".join(shop.column(f"EXPLAIN {TOTAL} WHERE {condition}"))

    segments = shop.column("SELECT segment FROM system.segments ORDER BY range_start")
    assert [it in explained("day IN ('2024-01-01', '2024-03-01')") for it in segments] == [True, False, True]
    assert "as built" not in explained("true")
    shop.run("ALTER CUBE c SET OPTIONS (freshness = 'as_built')")
    assert "as built" in explained("true")
