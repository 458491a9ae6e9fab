"""An engine's life under a command that stays its parent."""

import os
import signal

import pytest

from harness.server import PROGRAM

WRAPPERS = {
    # It passes no signal on.
    "shell": """sh -c '"$@"; exit' - {command}""",
    # As in a container, the engine knows itself by a pid that is another process's on the host.
    "namespaces": f"unshare --map-root-user --pid --fork --mount-proc {PROGRAM} {{arguments}}",
}


@pytest.fixture(params=WRAPPERS)
def command(request):
    return f"engine.launch.command={WRAPPERS[request.param]}"


def engine_id(gateway):
    return gateway.run("SELECT id FROM system.engine")[0].rows[0][0]


def stop(gateway):
    gateway.process.terminate()
    assert gateway.process.wait() == 0


def test_gateways_share_the_engine_and_the_last_one_ends_it(site, command):
    first, second = site.start(command), site.start(command)
    engine = engine_id(first)
    assert len(site.processes()) == 2
    stop(first)
    assert engine_id(second) == engine
    stop(second)
    site.await_no_process()


def test_an_engine_that_is_deleted_killed_or_frozen_ends_and_is_replaced(site, command):
    gateway = site.start(
        command, "session.engine.alive.probe.interval=100", "session.engine.alive.timeout=2s"
    )
    gateway.run("CREATE TABLE t AS SELECT 7 AS a")
    for end in (
        lambda: site.delete_engine(*gateway.listed("engine"), "--kill"),
        lambda: os.kill(site.engine_pid(), signal.SIGKILL),
        lambda: os.kill(site.engine_pid(), signal.SIGSTOP),
    ):
        end()
        site.await_no_process()
        assert gateway.run("SELECT a FROM t")[0].rows == [(7,)]
