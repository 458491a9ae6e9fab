"""`cubegate user`, and the file that it keeps."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pymysql
import pytest
from pyhive.exc import OperationalError

from logins.clients import FRONTS, each_front
from logins.hive_clients import connect_pyhive, cubegate_sql, pyhive
from logins.login import WRONG, Login, first_value, refusal
from logins.mysql_clients import MYSQL_CLIENTS, connect_pymysql
from logins.people import cubegate_user, edit_users

each_lasting_connection = pytest.mark.parametrize("connect", [connect_pyhive, connect_pymysql])
ERRORS = (OperationalError, pymysql.Error)


def listed(home):
    return {it["name"]: it["groups"] for it in json.loads(edit_users(home, "list", "--format", "json"))}


def test_users_are_added_changed_and_removed(tmp_path):
    assert listed(tmp_path) == {}
    edit_users(tmp_path, "add", "ann", "--group", "a", "--group", "b", password="first")
    edit_users(tmp_path, "add", "bob", password="first")
    edit_users(tmp_path, "passwd", "ann", password="second")
    assert listed(tmp_path) == {"ann": "a,b", "bob": ""}
    edit_users(tmp_path, "groups", "bob", "c")
    edit_users(tmp_path, "remove", "ann")
    assert listed(tmp_path) == {"bob": "c"}


def test_the_file_is_private_and_has_salted_hashes(tmp_path):
    for name in ["ann", "bob"]:
        edit_users(tmp_path, "add", name, password="open sesame")
    file = tmp_path / "users.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "sesame" not in file.read_text()
    hashes = {it["hash"] for it in json.loads(file.read_text())["users"].values()}
    assert len(hashes) == 2 and all(it.startswith("$argon2id$") for it in hashes)


def test_a_refused_edit_changes_nothing(tmp_path):
    edit_users(tmp_path, "add", "ann", password="first")
    before = (tmp_path / "users.json").read_bytes()
    for arguments, password, reason in [
        (["add", "ann"], "x", "already exists"),
        (["add", "bob"], "", "must not be empty"),
        (["add", "bob"], "two\nlines", "line breaks"),
        (["add", "bob", "--group", "a,b"], "x", "repeat --group"),
        *((["add", name], "x", "no client could log in") for name in ["a:b", "a?b", " a", "", "(operator)"]),
        (["passwd", "ann"], "\n", "must not be empty"),
        (["passwd", "bob"], "x", "no user bob"),
        (["groups", "bob", "a"], None, "no user bob"),
        (["remove", "bob"], None, "no user bob"),
    ]:
        done = cubegate_user(tmp_path, *arguments, password=password)
        assert done.returncode and reason in done.stderr, arguments
    assert (tmp_path / "users.json").read_bytes() == before


def test_edits_at_the_same_time_all_last(tmp_path):
    names = [f"user{it}" for it in range(8)]
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda name: edit_users(tmp_path, "add", name, password="x"), names))
    assert list(listed(tmp_path)) == names


def test_a_piped_password_loses_only_its_line_end_and_byte_order_mark(start):
    gateway, password = start(), " pässwörd 倉庫 "
    for number, piped in enumerate([f"{password}\n", f"{password}\r\n", f"\ufeff{password}\r\n"]):
        edit_users(gateway.home, "add", name := f"zoë{number}", password=piped)
        for client in [cubegate_sql, MYSQL_CLIENTS["mysql"]]:
            assert client(gateway, Login(name, password)) == name


def test_changes_apply_without_a_restart(start):
    gateway = start()

    def check(right, wrong):
        for client in FRONTS.values():
            assert WRONG in refusal(client, gateway, Login("zoe", wrong))
            assert client(gateway, Login("zoe", right)) == "zoe"

    edit_users(gateway.home, "add", "zoe", password="first")
    check(right="first", wrong="second")
    edit_users(gateway.home, "passwd", "zoe", password="second")
    check(right="second", wrong="first")
    edit_users(gateway.home, "remove", "zoe")
    for client in FRONTS.values():
        assert WRONG in refusal(client, gateway, Login("zoe", "second"))


@each_lasting_connection
def test_changes_reach_an_open_session(start, connect):
    gateway = start("server.administrators=@admins")
    with closing(connect(gateway, Login("eve"))) as session:
        first_value(session, "VACUUM")
        edit_users(gateway.home, "groups", "eve", "finance")
        with pytest.raises(ERRORS, match="only an administrator"):
            first_value(session, "VACUUM")
        assert first_value(session) == "eve"
        edit_users(gateway.home, "remove", "eve")
        with pytest.raises(ERRORS, match="removed"):
            first_value(session)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda file: file.chmod(0o640), "chmod 600"),
        (lambda file: file.chmod(0o604), "chmod 600"),
        (lambda file: file.write_text('{"format": 2, "users": []}'), "it has format 2"),
        (lambda file: file.write_text(file.read_text()[:200]), "it is damaged"),
    ],
    ids=["group", "others", "newer", "cut"],
)
def test_an_unusable_file_lets_nobody_in_and_is_left_alone(start, spoil, reason):
    gateway = start()
    spoil(file := gateway.home / "users.json")
    before = file.read_bytes()

    told = refusal(pyhive, gateway, Login())
    assert "the file of users cannot be read" in told and str(gateway.home) not in told
    assert reason in (gateway.home / "gateway.log").read_text()
    done = cubegate_user(gateway.home, "add", "zoe", password="x")
    assert done.returncode and reason in done.stderr
    assert file.read_bytes() == before
    (gateway.home / "gateway.log").unlink()
    with pytest.raises(RuntimeError, match=reason):
        start(home=gateway.home)


@each_front
def test_without_the_file_nobody_gets_in(start, client):
    assert WRONG in refusal(client, start("authentication.file=missing.json"), Login())
