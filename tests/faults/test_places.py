"""Room for engines, what a gateway leaves when it is killed or frozen, and when it is ready."""

import fcntl
import signal
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest

from faults.deployment import Refusal, wait_until
from harness.processor import is_resting, ticks_of

only_local = pytest.mark.parametrize("deployment", ["local"], indirect=True)


@only_local
def test_the_longest_idle_engine_gives_way_and_the_job_engine_keeps_its_place(deployment):
    deployment.start("server.limit.engines=3")
    ann, bob = deployment.session("ann"), deployment.session("bob")
    deployment.job_engine().kill()
    with pytest.raises(pymysql.MySQLError, match="server.limit.engines is 3"):
        deployment.session("cy")
    deployment.job_engine()
    for session, left in ((bob, 1), (ann, 0)):
        session.close()
        wait_until(
            lambda left=left: (
                sum(int(it["sessions"] or 0) for it in deployment.gateway.listed("engine")) == left
            )
        )
    deployment.session("cy")
    assert ann.engine.is_running()
    wait_until(lambda: not bob.engine.is_running())


def test_launches_wait_for_the_host_s_memory(deployment):
    deployment.start("engine.memory=100TB")
    ann = deployment.session("ann")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(deployment.session, "bob")
        wait_until(lambda: "waits for memory" in (deployment.home / "gateway.log").read_text())
        assert ann.run("SELECT 1") == [(1,)] and len(deployment.engines("USER")) == 1
        ann.close()
        assert waiting.result().run("SELECT 2") == [(2,)]
    wait_until(lambda: not ann.engine.is_running())


def test_a_killed_gateway_s_statements_and_engines_end(deployment):
    deployment.start("ha.zookeeper.session.timeout=2s", "___own___.engine.share.level=CONNECTION")
    ann, own = deployment.session("ann"), deployment.session("own")
    before = ticks_of(ann.engine.pid)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(ann.run, "SELECT SUM(value % 7) FROM generate_series(1, 1000000000000)")
        wait_until(lambda: ticks_of(ann.engine.pid) > before + 50)
        deployment.gateway.process.send_signal(signal.SIGKILL)
        with pytest.raises(Refusal):
            running.result()
    wait_until(lambda: is_resting(ann.engine.pid) and not own.engine.is_running())
    assert ann.engine.is_running()


@only_local
def test_a_launch_lock_whose_holder_stands_still_is_passed_over(deployment):
    deployment.start()
    ann = deployment.session("ann")
    (folder,) = (deployment.home / "registry").rglob("_ann/_default")
    ann.engine.kill()
    wait_until(lambda: not list(folder.glob("*.json")))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert deployment.session("ann").run("SELECT 1") == [(1,)]


@only_local
def test_a_gateway_is_not_ready_with_a_damaged_catalog(deployment):
    deployment.start()
    deployment.session("ann").run("CREATE TABLE t (n INT)")
    deployment.await_readiness(200)
    (commit,) = (deployment.warehouse / "catalog").glob("0*.json")
    content = commit.read_bytes()
    commit.write_bytes(content.replace(b'"t"', b'"u"'))
    deployment.await_readiness(503, "the catalog is damaged")
    commit.write_bytes(content)
    deployment.await_readiness(200)


@only_local
def test_a_gateway_is_not_ready_without_a_job_engine(deployment):
    deployment.start("engine.launch.command=false {command}")
    deployment.await_readiness(503, "no job engine")
