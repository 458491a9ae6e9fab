"""Engines that are stopped with SIGSTOP, and woken when the others have moved on."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from threading import Event

import pytest

from faults.deployment import Deployment, Engine, Refusal, wait_until
from faults.shop import BY_REGION, Sale, Shop, month, sales_of

# Only VACUUM cleans up, so an engine that is merely slow loses nothing.
CLEANUP = ("cleanup.grace=1s", "cleanup.interval=1h")
CHECKPOINT_INTERVAL = 100
MONTHS = range(1, 7)
# An engine ends for idleness only once it has let go of its job.
BUILDER_LEAVES = "___builder___.session.engine.idle.timeout=200ms"


def is_about_to_commit(log: list[str]) -> bool:
    """Whether the cuboid of a month has been written."""
    return any("from the source" in line for line in log)


@pytest.mark.parametrize("successor", ["finished", "running"])
def test_a_builder_that_wakes_after_its_lease_changes_nothing(deployment: Deployment, successor: str) -> None:
    # Its entry stays in the registry, so only the lease can tell that it is gone.
    deployment.start("job.lease.timeout=3s", "ha.zookeeper.session.timeout=60s", BUILDER_LEAVES)
    ann, builder, job_engine = (
        deployment.session("ann"),
        deployment.session("builder"),
        deployment.job_engine(),
    )
    shop = Shop(ann, "shop", sales_of(*MONTHS))
    job = builder.submit("BUILD CUBE shop.totals")
    deployment.await_log(job, is_about_to_commit)
    with ExitStack() as successor_stands_still:
        with builder.engine.frozen():
            if successor == "running":
                deployment.await_step(job, job_engine)
                successor_stands_still.enter_context(job_engine.frozen())
            else:
                ann.ended(job)
            taken = ann.job(job)
            assert (taken.state, taken.engine) == (successor, job_engine.id), taken
            assert "its engine gave no sign of life" in taken.log
            before = deployment.commits(), shop.segments()
        shop.check(session=builder)
        builder.close()
        wait_until(lambda: not builder.engine.is_running())
        assert (deployment.commits(), shop.segments()) == before

    ended = ann.ended(job)
    assert (ended.state, ended.engine, ended.attempts) == ("finished", job_engine.id, 2), ended
    assert shop.layout() == [f"{number}: 3" for number in MONTHS]
    shop.check("require")


def cut_the_log(deployment: Deployment, shop: Shop) -> None:
    """Commits and cleans up until the next number that a frozen engine knows of looks free again."""
    known = deployment.commits()[-1]
    for number in range(CHECKPOINT_INTERVAL // 2 + 5):
        shop.session.run(f"CREATE DATABASE filler{number}", f"DROP DATABASE filler{number}")
    wait_until(lambda: shop.run("VACUUM") and deployment.commits()[0] > known + 1, pause=0.1)


def replace_all_files(deployment: Deployment, shop: Shop) -> None:
    """Of the fact table and the segments, and cleans up until the old ones are gone."""
    old = {file for file in deployment.files("cubes") if file.name.startswith("cuboid")}
    assert old
    shop.change(shop.source.overwrite(sales_of(1, 2, 3, tag="corrected")))
    shop.run("BUILD CUBE totals")
    wait_until(lambda: shop.run("VACUUM") and old.isdisjoint(deployment.files("cubes")), pause=0.1)


def test_idle_engines_catch_up_after_the_log_was_cut(deployment: Deployment) -> None:
    # With ZooKeeper, their sessions there expire as well.
    deployment.start(*CLEANUP, "ha.zookeeper.session.timeout=2s")
    shop = Shop(deployment.session("ann"), "shop", sales_of(1, 2, 3))
    shop.run("BUILD CUBE totals")
    reader, writer = deployment.session("reader"), deployment.session("writer")
    for session in (reader, writer):
        shop.check("require", session)
    with reader.engine.frozen(), writer.engine.frozen():
        replace_all_files(deployment, shop)
        cut_the_log(deployment, shop)

    # Each is the first statement of its engine since.
    assert Counter(reader.run(BY_REGION.text)) == BY_REGION.answer(shop.source)
    shop.source, insert = shop.source.append(sales_of(4))
    writer.run(insert)
    for session in (shop.session, reader, writer, deployment.session("newcomer")):
        shop.check(session=session)
    writer.run("BUILD CUBE totals")
    shop.check("require", reader)


def await_computing(engine: Engine, since: float) -> None:
    """Planning takes far less."""
    wait_until(lambda: engine.processor_seconds() > since + 0.2, pause=0.005)


@pytest.mark.parametrize("routing", ["require", "off"])
def test_a_query_frozen_across_a_clean_up_is_right_or_says_why_not(
    deployment: Deployment, routing: str
) -> None:
    deployment.start(*CLEANUP)
    shop = Shop(deployment.session("ann"), "shop", sales_of(1, 2, 3))
    shop.run("BUILD CUBE totals")
    reader, before = deployment.session("reader"), shop.source
    shop.run(f"SET cube.routing = {routing}", session=reader)
    # The join computes its slow side before it opens the files of the other.
    slow = "SELECT MAX(value % 7) AS six FROM generate_series(1, 12000000)"
    query = (
        f"SELECT answer.* FROM ({slow}) AS slow JOIN ({BY_REGION.text}) AS answer ON six < length(region) + 3"
    )
    with ThreadPoolExecutor() as pool:
        since, running = reader.engine.processor_seconds(), pool.submit(reader.run, query)
        await_computing(reader.engine, since)
        with reader.engine.frozen():
            replace_all_files(deployment, shop)
            assert not running.done()
        try:
            assert Counter(running.result()) == BY_REGION.answer(before)
        except Refusal as refusal:
            print(refusal)
            assert "cleanup.grace" in refusal.message
    shop.check("require", reader)


def test_an_insert_whose_files_were_cleaned_up_fails_and_says_why(deployment: Deployment) -> None:
    deployment.start(*CLEANUP)
    shop = Shop(deployment.session("ann"), "shop", sales_of(1, 2, 3))
    shop.run("BUILD CUBE totals")
    writer, tables = deployment.session("writer"), deployment.warehouse / "tables"
    insert = (
        f"INSERT INTO shop.sales PARTITION (batch = 4) SELECT 1, 'slow', value, DATE '{month(4)}'"
        " FROM generate_series(1, 12000000) WHERE value % 10000000 = 1"
    )
    with ThreadPoolExecutor() as pool:
        folders, running = set(tables.iterdir()), pool.submit(writer.run, insert)
        (draft,) = wait_until(lambda: set(tables.iterdir()) - folders, pause=0.001)
        with writer.engine.frozen():
            shop.change(shop.source.append(sales_of(5)))
            wait_until(lambda: shop.run("VACUUM") and not draft.exists(), pause=0.1)
        with pytest.raises(Refusal) as refusal:
            running.result()
    shop.check()

    writer.run(insert)
    inserted = tuple(Sale(1, "slow", amount, month(4), 4) for amount in (1, 10000001))
    shop.source = replace(shop.source, sales=shop.source.sales + inserted)
    shop.check()
    assert "cleanup.grace" in refusal.value.message


def test_no_acknowledged_insert_is_lost_when_writers_freeze_across_a_cut_of_the_log(
    deployment: Deployment,
) -> None:
    deployment.start(*CLEANUP)
    shop = Shop(deployment.session("ann"), "shop", sales_of(1))
    shop.run("BUILD CUBE totals")
    amounts, stop = count(1000), Event()
    writers = {f"writer{number}": list[Sale]() for number in range(4)}
    sessions = {user: deployment.session(user) for user in writers}
    refused: dict[Sale, Refusal] = {}

    def keep_inserting(user: str) -> None:
        session = sessions[user]
        while not stop.is_set():
            sale = Sale(1, "busy", next(amounts), month(2), 2)
            try:
                shop.run(shop.source.append((sale,))[1], session=session)
                writers[user].append(sale)
            except Refusal as refusal:
                print(refusal)
                refused[sale] = refusal
                # An unknown outcome ends the connection.
                session = deployment.session(user)

    def await_an_insert_of_each() -> None:
        counts = {writer: len(sales) for writer, sales in writers.items()}
        wait_until(
            lambda: all(len(writers[it]) > counts[it] for it in writers) or any(it.done() for it in running)
        )

    with ThreadPoolExecutor(len(writers)) as pool:
        running = [pool.submit(keep_inserting, writer) for writer in writers]
        try:
            for _ in range(2):
                await_an_insert_of_each()
                # Each is at another point of its statement.
                with ExitStack() as frozen:
                    for session in sessions.values():
                        frozen.enter_context(session.engine.frozen())
                    cut_the_log(deployment, shop)
            await_an_insert_of_each()
        finally:
            stop.set()
        for it in running:
            it.result()

    # Only a writer that was frozen within its commit cannot know the outcome, and it says so.
    stored = set(shop.run("SELECT * FROM sales"))
    unsure = [
        sale for sale, refusal in refused.items() if "check whether" in refusal.message and sale in stored
    ]
    acknowledged = [sale for sales in writers.values() for sale in sales]
    shop.source = replace(shop.source, sales=(*shop.source.sales, *acknowledged, *unsure))
    shop.check(session=deployment.session("newcomer"))
    shop.run("BUILD CUBE totals")
    shop.check("require")
    assert [it.message for it in refused.values() if "cleanup.grace" not in it.message] == []
