"""Engines of two other OS users, set up as docs/launching.md says."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from harness import server
from launching.site import Site
from logins.people import edit_users

ACCOUNTS = {"ann": pwd.getpwnam("daemon"), "bob": pwd.getpwnam("nobody")}
COMMON_GROUP = ACCOUNTS["bob"].pw_gid


@pytest.fixture(scope="module")
def folder():
    """With the executable. Other users can enter neither pytest's folders nor, as a rule, the build's."""
    if os.geteuid() != 0:
        pytest.fail("Only root can start engines as other OS users. Run as root, or --ignore this file.")
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        try:
            os.link(server.PROGRAM, f"{name}/cubegate")
        except OSError:
            shutil.copy(server.PROGRAM, f"{name}/cubegate")
        # The gateway may change its user, as with sudo, but is no more than an ordinary user otherwise.
        ordinary = "setpriv --bounding-set=-all,+setuid,+setgid --inh-caps=-all"
        (launcher := Path(name, "launcher")).write_text(
            f'#!/bin/sh\nexec {ordinary} --groups={COMMON_GROUP} {name}/cubegate "$@"\n'
        )
        launcher.chmod(0o755)
        with patch.object(server, "PROGRAM", str(launcher)):
            yield Path(name)


@pytest.fixture
def site(folder):
    home = Path(tempfile.mkdtemp(dir=folder))
    os.chown(home, -1, COMMON_GROUP)
    home.chmod(0o2770)
    usual = os.umask(0o007)
    try:
        (home / "shared-secret").write_text(os.urandom(16).hex())
        with Site(home) as made:
            yield made
    finally:
        os.umask(usual)


def start(site, *settings):
    commands = [
        f"___{user}___.engine.launch.command="
        f"setpriv --reuid={account.pw_uid} --regid={account.pw_gid} --groups={COMMON_GROUP} {{command}}"
        for user, account in ACCOUNTS.items()
    ]
    return site.start("secret.file=shared-secret", *commands, *settings)


def test_they_share_the_warehouse_and_the_audit_log_but_not_their_files(site, folder):
    gateway = start(site)
    gateway.run(
        "CREATE TABLE t AS SELECT 1 AS a, 2 AS b",
        "CREATE CUBE c FROM t DIMENSIONS (a) MEASURES (SUM(b))",
        "BUILD CUBE c",
        user="ann",
    )
    gateway.run("INSERT INTO t VALUES (1, 3)", "BUILD CUBE c", user="bob")
    for user, account in ACCOUNTS.items():
        answers = gateway.run("SET cube.routing = require", "SELECT SUM(b) FROM t", user=user)
        assert answers[1].rows == [(5,)]
        assert os.stat(f"/proc/{site.engine_pid(user)}").st_uid == account.pw_uid
    audit = "".join(log.read_text() for log in site.home.glob("logs/audit-*"))
    assert "CREATE CUBE c" in audit and "INSERT INTO t" in audit

    (private := folder / "private.csv").write_text("a\n7\n")
    os.chown(private, ACCOUNTS["ann"].pw_uid, -1)
    private.chmod(0o600)
    gateway.run(f"CREATE EXTERNAL TABLE private STORED AS CSV LOCATION '{private}'", user="ann")
    assert gateway.run("SELECT a FROM private", user="ann")[0].rows == [(7,)]
    with pytest.raises(RuntimeError, match="Permission denied"):
        gateway.run("SELECT a FROM private", user="bob")


def test_logins_from_the_file_of_users_work(site):
    edit_users(site.home, "add", "bob", password="for this test")
    gateway = start(site, "authentication=FILE")
    gateway.password = "for this test"
    assert os.stat(f"/proc/{gateway.engine_pid('bob')}").st_uid == ACCOUNTS["bob"].pw_uid
