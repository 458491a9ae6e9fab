"""Who runs a job, and when."""

import os
import signal
from pathlib import Path

from upkeep.site import BY_CITY, CITIES, SALES, TOTAL, wait_until

EACH_SECOND = "SET OPTIONS (schedule = '* * * * * *')"


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_query_engine_leaves_its_jobs_to_the_job_engine(start):
    site = start("___tester___.engine.mode=query")
    site.run(*SALES, "BUILD CUBE c")
    _, own = site.gateway.run("REFRESH CUBE c", "SELECT id FROM system.engine", user="ann")
    (job_engine,) = site.job_engines()
    engines = site.column("SELECT engine FROM system.jobs ORDER BY submitted")
    assert engines == [job_engine["id"], own.rows[0][0]]
    assert site.routed(BY_CITY) == ("cube", CITIES)


def test_a_job_waits_in_the_catalog_until_there_is_a_job_engine(start):
    site = start("engine.mode=query", "job.engine.enabled=false")
    site.run(*SALES)
    job = site.value("BUILD CUBE c ASYNC")
    # An engine in mode all runs only its own sessions' jobs.
    site.stop()
    site = start("job.engine.enabled=false")
    site.run("CREATE CUBE other FROM sales DIMENSIONS (store)", "BUILD CUBE other")
    assert (site.job(job)["state"], site.job_engines()) == ("pending", [])
    site.stop()
    start().await_job(job)


def test_the_job_engine_is_relaunched_and_ends_with_the_last_gateway(start):
    first, second = start("engine.mode=query"), start("engine.mode=query")
    first.run(*SALES, "BUILD CUBE c")
    (killed,) = first.job_engines()
    os.kill(int(killed["pid"]), signal.SIGKILL)
    first.run("REFRESH CUBE c")
    (relaunched,) = first.job_engines()
    assert relaunched["id"] != killed["id"]
    first.stop()
    assert second.await_job(second.value("REFRESH CUBE c ASYNC"))["engine"] == relaunched["id"]
    second.stop()
    wait_until(lambda: has_ended(relaunched["pid"]))


def test_a_job_outlives_a_restart(start):
    site = start()
    site.run(*SALES)
    job = site.block()
    site.make_finite("slow")
    site.stop()
    assert start().await_job(job)["attempts"] == 2


def test_an_engine_with_a_job_does_not_end_for_idleness(start):
    site = start("session.engine.idle.timeout=2s")
    site.run(*SALES)
    site.create_endless("slow")
    answer, pid = site.gateway.run("BUILD CUBE slow ASYNC", "SELECT pid FROM system.engine", user="ann")
    job, busy = answer.rows[0][0], pid.rows[0][0]
    # This engine has been idle for a shorter time.
    idle = site.gateway.engine_pid("bob")
    wait_until(lambda: has_ended(idle))
    assert not has_ended(busy)
    assert site.await_job(job, "running")["attempts"] == 1
    site.run(f"CANCEL JOB '{job}'")
    wait_until(lambda: has_ended(busy))


def test_a_schedule_builds_what_is_new_or_stale(site):
    site.run(*SALES, f"ALTER CUBE c {EACH_SECOND}")
    wait_until(lambda: site.routed(TOTAL) == ("cube", [(15,)]))
    site.run("INSERT INTO sales VALUES (1, 'cy', 16, '2024-04-01')")
    wait_until(lambda: site.routed(TOTAL) == ("cube", [(31,)]))
    site.run("DELETE FROM sales WHERE q = 1")
    wait_until(lambda: site.routed(TOTAL) == ("cube", [(30,)]))
    ran = site.run("SELECT DISTINCT engine, submitter FROM system.jobs")
    assert ran == [(site.job_engines()[0]["id"], "tester")]


def test_a_schedule_rests_if_the_cube_is_built_disabled_or_not_due(shop):
    for cube in ("disabled", "later", "clock"):
        shop.run(f"CREATE CUBE {cube} FROM sales DIMENSIONS (store)")
    shop.run("ALTER CUBE disabled DISABLE", "ALTER CUBE later SET OPTIONS (schedule = '0 0 29 2 *')")
    shop.run(*(f"ALTER CUBE {cube} {EACH_SECOND}" for cube in ("c", "disabled", "clock")))

    def await_ready(cube):
        wait_until(
            lambda: shop.value(f"SELECT status FROM system.cubes WHERE cube_name = '{cube}'") == "ready"
        )

    # Two builds of this cube mean that the other schedules have had a whole round.
    await_ready("clock")
    shop.run("PURGE CUBE clock")
    await_ready("clock")
    assert shop.column("SELECT cube_name FROM system.jobs WHERE cube_name <> 'clock'") == ["c"]
    shop.run("ALTER CUBE disabled ENABLE")
    await_ready("disabled")
