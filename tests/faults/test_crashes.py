"""Engines that are killed with SIGKILL while they run a job."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from faults.deployment import Deployment, Session, wait_until
from faults.shop import Shop, sales_of

# A killed engine's nodes stay in ZooKeeper for this long.
ZOOKEEPER_TIMEOUT = "ha.zookeeper.session.timeout=4s"
# How often a kill may come too late for the step that it aims at, as it can on a busy machine.
MISSES = 20


def corrected_late_and_new(session: Session, database: str) -> Shop:
    shop = Shop(session, database, sales_of(1, 2))
    shop.run("BUILD CUBE totals")
    shop.change(shop.source.overwrite(sales_of(1, tag="corrected")[:2]))
    shop.change(shop.source.append(sales_of(2, 3, tag="late")))
    return shop


def in_pieces(session: Session, database: str) -> Shop:
    shop = Shop(session, database, sales_of(0, 1, 2))
    shop.run("BUILD CUBE totals")
    shop.change(shop.source.append(sales_of(0, tag="late")))
    shop.run("BUILD CUBE totals")
    return shop


@dataclass
class Work:
    prepare: Callable[[Session, str], Shop]
    statement: str
    # The segments at first, and after each step. No others may ever be seen.
    layouts: list[list[str]]


BUILD = Work(
    corrected_late_and_new,
    "BUILD CUBE totals",
    [
        ["1: 3 stale", "2: 3"],
        ["1: 3 stale", "2: 3"],  # The survey changes none.
        ["1: 2", "2: 3"],
        ["1: 2", "2: 3", "2: 3"],
        ["1: 2", "2: 3", "2: 3", "3: 3"],
        ["1: 2", "2: 3", "2: 3", "3: 3"],  # Nor does merging the dictionary.
    ],
)
MERGE = Work(
    in_pieces,
    "MERGE CUBE totals",
    [["1: 3", "2: 3", "NULL: 3", "NULL: 3"], ["1: 3", "2: 3", "NULL: 6"], ["1+2: 6", "NULL: 6"]],
)


def steps(log: list[str]) -> list[str]:
    return [line.split(": ", 1)[1] for line in log if line.startswith("Step ")]


def finished_steps(log: list[str]) -> int:
    return sum(line.startswith("  committed") for line in log)


@dataclass
class Crash:
    shop: Shop
    job: str
    log: list[str]
    segments: dict[str, str]
    was_finished: bool


def crash(deployment: Deployment, observer: Session, work: Work, name: str, lines: int) -> Crash:
    """Kills a new engine as soon as its job has logged this many lines."""
    shop, victim = work.prepare(observer, name), deployment.session(name)
    victim.run(f"USE {name}")
    job = victim.submit(work.statement)
    deployment.await_log(job, lambda log: len(log) >= lines)
    victim.engine.kill()
    log = deployment.log(job)
    # A step is committed just before that is logged.
    done = finished_steps(log)
    assert shop.layout() in work.layouts[done : done + 2], log
    shop.check()
    return Crash(shop, job, log, shop.segments(), observer.job(job).state == "finished")


@pytest.mark.parametrize("work", [BUILD, MERGE], ids=["build", "merge"])
def test_a_job_resumes_after_a_kill_at_each_line_of_its_log(deployment: Deployment, work: Work) -> None:
    # Without a job engine, what each crash leaves stays as it is until it has been looked at.
    settings = (ZOOKEEPER_TIMEOUT, "job.max.parallel=100", "cleanup.grace=1s")
    deployment.start(*settings, "job.engine.enabled=false")
    observer = deployment.session("observer")
    whole = work.prepare(observer, "undisturbed")
    script = observer.ended(observer.submit(work.statement)).log.splitlines()
    assert (whole.layout(), len(steps(script))) == (work.layouts[-1], len(work.layouts) - 1)

    crashes: list[Crash] = []
    lines, misses = 1, 0
    while lines <= len(script):
        crashes.append(crash(deployment, observer, work, f"crash{len(crashes)}", lines))
        log = crashes[-1].log
        if finished_steps(log) == finished_steps(script[:lines]):
            lines = len(log) + 1
        else:
            misses += 1
            assert misses < MISSES, f"cannot kill the engine in time after: {script[lines - 1]}"

    deployment.start(*settings)
    job_engine = deployment.job_engine()
    for it in crashes:
        job = observer.ended(it.job)
        assert (job.state, it.shop.layout()) == ("finished", work.layouts[-1]), job
        if not it.was_finished:
            assert (job.engine, job.attempts) == (job_engine.id, 2), job
        resumed = steps(job.log.splitlines()[len(it.log) :])
        skipped = len(steps(script)) - len(resumed)
        assert resumed == steps(script)[skipped:], job
        assert skipped >= finished_steps(it.log), f"a finished step was done again: {job}"
        assert work.layouts[skipped] == sorted(it.segments.values()), job
        lasting = {segment for segment, described in it.segments.items() if described in work.layouts[-1]}
        assert lasting <= it.shop.segments().keys(), job

    # What the killed engines were writing goes, and nothing else.
    def has_cleaned_up() -> bool:
        observer.run("VACUUM")
        return not abandoned(deployment)

    assert abandoned(deployment)
    wait_until(has_cleaned_up, pause=0.2)
    for it in crashes:
        it.shop.check("require")


def abandoned(deployment: Deployment) -> list[str]:
    """The cubes' folders that no commit names, nor a manifest that one names."""
    commits = "".join(file.read_text() for file in (deployment.warehouse / "catalog").glob("*.json"))
    manifests = deployment.warehouse.glob("cubes/*/manifest-*.json")
    named = commits + "".join(file.read_text() for file in manifests if file.name in commits)
    return [folder.name for folder in (deployment.warehouse / "cubes").iterdir() if folder.name not in named]


def test_a_job_that_loses_its_engine_five_times_fails(deployment: Deployment) -> None:
    deployment.start("ha.zookeeper.session.timeout=2s", "engine.mode=query")
    ann = deployment.session("ann")
    months = range(1, 19)
    shop = Shop(ann, "shop", sales_of(*months))
    victim, job = deployment.job_engine(), ann.submit("BUILD CUBE totals")
    for _ in range(5):
        deployment.await_step(job, victim)
        victim.kill()
        victim = deployment.job_engine()

    failed = ann.ended(job)
    assert (failed.state, failed.attempts) == ("failed", 5), failed
    assert "lost its engine 5 times" in str(failed.error)
    # Each attempt finished a step, of which the first was the survey.
    kept = shop.segments()
    assert len(kept) >= 4
    assert sorted(kept.values()) == sorted(f"{number}: 3" for number in months[: len(kept)])
    shop.check()

    ann.run(f"RESUME JOB '{job}'")
    assert ann.ended(job).state == "finished"
    assert kept.items() <= shop.segments().items()
    assert shop.layout() == sorted(f"{number}: 3" for number in months)
    shop.check("require")
