"""A warehouse on a small file system that really fills up."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from faults.deployment import Deployment, Refusal
from faults.shop import Shop, Source, sales_of
from harness.mounts import mounted, seen_by
from harness.server import Gateway
from routing.session import Session

NO_SPACE = "No space left on device"
SMALL_DISK = ("-t", "tmpfs", "-o", "size=16m", "tmpfs")
LAYOUT = ["1: 3", "2: 3", "3: 3"]


@pytest.fixture
def disk(deployment: Deployment, tmp_path: Path) -> Path:
    """Starts the gateway in a mount namespace of its own, and gives its view of the warehouse."""
    deployment.warehouse.mkdir(parents=True)
    with mounted(tmp_path, *SMALL_DISK, deployment.warehouse):
        deployment.start("cleanup.grace=1s", "cleanup.interval=1h")
    return seen_by(deployment.gateway, deployment.warehouse)


@contextmanager
def filled(disk: Path, free_blocks: int) -> Iterator[None]:
    space, ballast = os.statvfs(disk), disk / "ballast"
    assert space.f_blocks * space.f_frsize == 16 * 2**20, "this is not the small file system"
    # An engine may write meanwhile, so the room is taken by a write that is cut short, and not computed.
    with ballast.open("wb", buffering=0) as file:
        file.truncate(file.write(bytes(space.f_blocks * space.f_frsize)) - free_blocks * space.f_frsize)
    try:
        yield
    finally:
        ballast.unlink()


def test_a_build_fails_wherever_the_disk_fills_and_resumes_when_there_is_room(
    deployment: Deployment, disk: Path
) -> None:
    ann, bob = deployment.session("ann"), deployment.session("bob")
    segments_at_failure = set()
    # Each file takes a block, so each round gets a little further.
    for free_blocks in count(0, 2):
        shop = Shop(ann, f"room{free_blocks}", sales_of(1, 2, 3))
        with filled(disk, free_blocks):
            try:
                shop.run("BUILD CUBE totals")
                break
            except Refusal as refusal:
                assert NO_SPACE in refusal.message
            kept = shop.segments()
            assert sorted(kept.values()) == LAYOUT[: len(kept)]
            shop.check(session=bob)

        jobs = ann.run(f"SELECT id FROM system.jobs WHERE database_name = '{shop.database}'")
        if not jobs:
            # There was no room even to submit it.
            shop.run("BUILD CUBE totals")
        elif (ended := ann.ended(job := jobs[0][0])).state != "finished":
            assert ended.state == "failed" and NO_SPACE in str(ended.error), ended
            segments_at_failure.add(len(kept))
            bob.run(f"RESUME JOB '{job}'")
            assert bob.ended(job).state == "finished"
        assert shop.layout() == LAYOUT
        assert kept.items() <= shop.segments().items()
        shop.check("require")
    shop.check("require")
    assert segments_at_failure >= {0, 1, 2}


def test_a_merge_on_a_full_disk_keeps_its_parts(deployment: Deployment, disk: Path) -> None:
    ann = deployment.session("ann")
    shop = Shop(ann, "shop", sales_of(1, 2, 3))
    shop.run("BUILD CUBE totals")
    parts = shop.segments()
    # Enough to submit and start it, but not for its cuboids and manifest as well.
    with filled(disk, 4):
        with pytest.raises(Refusal, match=NO_SPACE):
            shop.run("MERGE CUBE totals")
        assert shop.segments() == parts
        shop.check("require")
    ((job,),) = ann.run("SELECT id FROM system.jobs WHERE kind = 'merge'")
    failed = ann.ended(job)
    assert failed.state == "failed" and NO_SPACE in str(failed.error), failed
    ann.run(f"RESUME JOB '{job}'")
    assert ann.ended(job).state == "finished"
    assert shop.layout() == ["1+2+3: 9"]
    shop.check("require")


def test_writes_on_a_full_disk_happen_wholly_or_not_at_all(deployment: Deployment, disk: Path) -> None:
    shop = Shop(deployment.session("ann"), "shop", sales_of(1, 2))
    bob = deployment.session("bob")
    writes: tuple[Callable[[], tuple[Source, str]], ...] = (
        lambda: shop.source.append(sales_of(1, 2, tag="late")),
        lambda: (shop.source, "OPTIMIZE TABLE sales"),
        lambda: shop.source.delete("store = 2", lambda sale: sale.store == 2),
        lambda: shop.source.overwrite(sales_of(1, 2, tag="corrected")),
    )
    for write in writes:
        shop.run("BUILD CUBE totals")
        for free_blocks in count():
            with filled(disk, free_blocks):
                try:
                    shop.change(write())
                    break
                except Refusal as refusal:
                    assert NO_SPACE in refusal.message
                shop.check("require", bob)
        assert free_blocks > 2, "it should have failed at each of its files, and at its commit"
        shop.check(session=bob)


def test_a_full_disk_can_be_emptied_and_shows_as_not_ready(deployment: Deployment, disk: Path) -> None:
    ann = deployment.session("ann")
    ann.run(*(f"CREATE TABLE {name} AS SELECT 1 AS n" for name in ("a", "b", "c")))
    with filled(disk, 0):
        deployment.await_readiness(503, "the disk of the warehouse is full")
        assert ann.run("DROP TABLE a", "TRUNCATE TABLE b", "DROP TABLE c", "SHOW TABLES") == [("b",)]
        assert deployment.session("bob").run("SELECT COUNT(*) FROM b") == [(0,)]
    deployment.await_readiness(200)


def test_an_audit_line_that_does_not_fit_spoils_no_other(tmp_path: Path) -> None:
    (logs := tmp_path / "home/logs").mkdir(parents=True)
    with mounted(tmp_path, *SMALL_DISK, logs):
        gateway = Gateway(logs.parent, "job.engine.enabled=false")
    with gateway, Session(gateway, "auto") as session:
        session.run("SELECT 'before'")
        with filled(seen_by(gateway, logs), 0):
            session.run(f"SELECT '{'long' * 2000}'")
        session.run("SELECT 'after'")
        text = "".join(file.read_text() for file in sorted(seen_by(gateway, logs).glob("audit-*")))
    # The last part is empty, or a line that is being written.
    statements = [json.loads(line).get("statement") for line in text.split("\n")[:-1]]
    assert {"SELECT 'before'", "SELECT 'after'"} <= set(statements)
