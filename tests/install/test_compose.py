"""The Compose file's entry point and settings, with folders for volumes and loopback for the network."""

import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from harness import server
from harness.server import PROGRAM, Gateway
from harness.zookeeper import ZooKeeper
from install.dist import DIST
from logins.people import edit_users

SERVICES = yaml.safe_load((DIST / "compose.yaml").read_text())["services"]
# The image's CUBEGATE_HOME.
HOME = "/var/lib/cubegate"


def write_launcher(name, folder, zookeeper):
    """Writes a script that does what the service's container would, and gives its home folder."""
    service = SERVICES[name]
    volumes = {path: folder / volume for volume, path in (it.split(":") for it in service["volumes"])}
    for volume in volumes.values():
        volume.mkdir(exist_ok=True)
    variables = {"CUBEGATE_HOME": HOME, **service["environment"]}
    words = ["env", *map("=".join, variables.items()), *service["entrypoint"]]
    for there, here in {**volumes, "$$": "$", "0.0.0.0": "127.0.0.1", "zookeeper:2181": zookeeper}.items():
        words = [word.replace(there, str(here)) for word in words]
    (volumes[HOME] / "launcher").write_text(f'exec {shlex.join(words)} "$@"\n')
    return volumes[HOME]


@pytest.fixture
def gateways(tmp_path):
    (tmp_path / "cubegate").symlink_to(Path(PROGRAM).resolve())
    # The harness gives 'serve --home DIR' first.
    (launcher := tmp_path / "launcher").write_text('#!/bin/sh\nexec sh "$3/launcher" "$@"\n')
    launcher.chmod(0o755)
    with ZooKeeper(tmp_path / "zookeeper") as zookeeper, ExitStack() as running:
        homes = [write_launcher(name, tmp_path, zookeeper.address) for name in ("gateway1", "gateway2")]
        running.callback(end_engines, homes[0])
        with (
            patch.object(server, "PROGRAM", str(launcher)),
            patch.dict(os.environ, PATH=f"{tmp_path}:{os.environ['PATH']}"),
            ThreadPoolExecutor() as at_once,
        ):
            started = list(at_once.map(lambda home: running.enter_context(Gateway(home)), homes))
        yield started


def end_engines(home):
    """With ZooKeeper they outlive the gateways."""
    control = [PROGRAM, "ctl", "--home", home]
    for engine in json.loads(subprocess.check_output([*control, "list", "engine", "--format", "json"])):
        subprocess.run([*control, "delete", "engine", engine["id"], "--kill"], check=True)


def test_two_gateways_that_start_at_once_share_secrets_users_engines_and_tables(gateways, tmp_path):
    first, second = gateways
    assert {it["address"] for it in first.listed("server")} == {first.address, second.address}
    with pytest.raises(RuntimeError, match="password"):
        first.run("SELECT 1", user="admin")

    first.password = second.password = "for this test"
    edit_users(first.home, "add", "admin", password=first.password)
    first.run("CREATE TABLE t AS SELECT 7 AS a", user="admin")
    assert second.run("SELECT a FROM t", user="admin")[0].rows == [(7,)]
    assert first.engine_pid("admin") == second.engine_pid("admin")

    shared = tmp_path / "shared"
    for file in (shared / "secret", shared / "zookeeper-password", first.home / "cubegate-defaults.conf"):
        assert file.stat().st_mode & 0o077 == 0
