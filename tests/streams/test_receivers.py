"""Each event is counted once, whatever happens to receivers and brokers."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.server import PROGRAM
from streams.clicks import TOTAL, Clicks
from upkeep.site import wait_until


@pytest.fixture
def receiver(start):
    """Starts a receiver of that name beside a gateway."""
    started = []

    def launch(site, name, *settings):
        settings = ("engine.mode=receiver", f"stream.receiver.name={name}", "engine.threads=2", *settings)
        command = [PROGRAM, "engine", "--home", site.gateway.home, "--port", "0"]
        command += [part for it in settings for part in ("-c", it)]
        with (site.gateway.home / f"{name}.log").open("a") as log:
            started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log))
        assert b"is listening" in process.stdout.readline()
        return process

    yield launch
    for process in started:
        process.kill()
        process.communicate()


def kill_job_engine(site):
    wait_until(site.job_engines)
    (killed,) = site.job_engines()
    os.kill(int(killed["pid"]), signal.SIGKILL)
    wait_until(lambda: killed["id"] not in [it["id"] for it in site.job_engines()])


def await_receivers(clicks, *names):
    wait_until(lambda: set(clicks.partitions("receiver")) == set(names))


def test_a_million_events_count_once_through_kills_in_each_state_and_an_outage(start, broker):
    site = start()
    clicks = Clicks(site, broker.create("clicks", 16))
    clicks.create(brokers=broker.address, grace="1h", timeout="3s")
    clicks.create_cube()

    def kill_amid_events(count, hour):
        """The kill follows a commit, while more events come."""
        before = clicks.status()["stored_rows"]
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(clicks.send, count, hour)
            wait_until(lambda: clicks.status()["stored_rows"] > before)
            kill_job_engine(site)
            sending.result()

    kill_amid_events(50_000, 0)
    assert clicks.windows() == {0: ["ACTIVE"]}
    clicks.check_cube()

    clicks.await_stored()
    site.run("ALTER STREAM clicks PAUSE", "ALTER CUBE traffic DISABLE")
    clicks.send(10_000, 0)
    clicks.alter(grace="1s")
    clicks.await_window(0, "IMMUTABLE")
    kill_job_engine(site)
    assert clicks.windows() == {0: ["IMMUTABLE"]}
    clicks.check_cube()

    site.run("ALTER STREAM clicks RESUME")
    clicks.await_stored()
    wait_until(lambda: clicks.windows() == {0: ["REMOTE_PERSISTED"]})
    kill_amid_events(200_000, 1)
    assert clicks.windows()[0] == ["REMOTE_PERSISTED"]

    site.run("ALTER CUBE traffic ENABLE")
    clicks.await_window(0, "READY")
    kill_amid_events(300_000, 2)
    assert clicks.windows()[0] == ["READY"]
    clicks.await_stored()

    site.run("ALTER STREAM clicks PAUSE")
    before = clicks.count
    clicks.send(430_000, 3)
    site.run("ALTER STREAM clicks RESUME")
    wait_until(lambda: clicks.status()["stored_rows"] > before)
    with broker.outage():
        assert broker.address in site.error(TOTAL)
        assert broker.address in clicks.await_state("failing")["error"]
    clicks.send(10_000, 0)

    clicks.await_ready()
    assert (clicks.count, clicks.check_cube()) == (1_000_000, "cube")
    status = clicks.await_state("running")
    assert [status[it] for it in ("stored_rows", "lag", "rejected_events", "lost_offsets")] == [
        10**6,
        0,
        0,
        0,
    ]


def test_a_standby_takes_over_from_a_killed_and_from_a_frozen_receiver(start, broker, receiver):
    lease = "job.lease.timeout=3s"
    site = start("job.engine.enabled=false", lease)
    clicks = Clicks(site, broker.create("clicks"))
    clicks.create(brokers=broker.address)
    clicks.send(100)
    assert clicks.status()["state"] == "waiting"
    clicks.check()

    first = receiver(site, "c", lease)
    clicks.await_stored()
    second = receiver(site, "b", lease)
    clicks.send(100)
    clicks.await_stored()
    await_receivers(clicks, "c")

    clicks.send(100)
    first.kill()
    clicks.send(100)
    clicks.await_stored()
    assert clicks.stored() == clicks.total
    await_receivers(clicks, "b")

    # It is frozen with events that it has read and not stored, and tries to store them when it wakes.
    clicks.alter(commit_interval="2s")
    third = receiver(site, "a", lease)
    clicks.send(100)
    clicks.check()
    second.send_signal(signal.SIGSTOP)
    await_receivers(clicks, "a")
    clicks.alter(commit_interval="100ms")
    clicks.send(100)
    clicks.await_stored()
    second.send_signal(signal.SIGCONT)
    third.kill()
    clicks.send(100)
    clicks.await_stored()
    assert clicks.stored() == clicks.total
    await_receivers(clicks, "b")


def test_receivers_share_partitions_or_are_assigned_them(start, broker, receiver):
    site = start("job.engine.enabled=false")
    clicks = Clicks(site, broker.create("clicks", 4))
    clicks.create(brokers=broker.address, receivers=2)
    receiver(site, "a")
    await_receivers(clicks, "a")
    receiver(site, "b")
    await_receivers(clicks, "a", "b")
    spare = receiver(site, "c")

    def move(statement, owners):
        clicks.send(200)
        site.run(statement)
        clicks.send(200)
        wait_until(lambda: clicks.partitions("receiver") == list(owners))
        clicks.send(200)
        clicks.await_stored()
        assert clicks.stored() == clicks.total

    assign = "ALTER STREAM clicks ASSIGN PARTITIONS (0, 1) TO 'c'"
    move(assign, "ccab")
    move("ALTER STREAM clicks REBALANCE", "abab")
    move(assign, "ccab")
    spare.kill()
    await_receivers(clicks, "a", "b")
    move("ALTER STREAM clicks SET OPTIONS (receivers = '')", "aaaa")
    assert "9" in site.error("ALTER STREAM clicks ASSIGN PARTITIONS (9) TO 'a'")
