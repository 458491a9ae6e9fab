"""engine.type, with `cubegate engine` for the other server, since it starts much faster than Spark."""

import os
import signal
import socket
from pathlib import Path

import pymysql
import pytest

from harness.server import PROGRAM, Gateway, Server
from launching.site import refusal
from logins.people import edit_users
from rest.api import Api
from upkeep.site import ENDLESS, wait_until

SERVER = f"{PROGRAM} engine --home {{home}}/other --port {{port}} -c engine.threads=1"
OTHER = f"engine.type.other.command={SERVER}"
ADMINISTRATOR = "server.administrators=tester"


@pytest.fixture
def closed_address():
    """Held, but not listened on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def typed(gateway, options="engine.type=other"):
    return Server(f"{gateway.address}/?{options}")


def server_pid(gateway, user="tester"):
    """The other server answers this query itself."""
    return typed(gateway).run("SELECT pid FROM system.engine", user=user)[0].rows[0][0]


def test_each_engine_runs_a_server_in_its_scratch_folder(site):
    words = "env 'KEY={id} {share_level} {owner} {subdomain} {memory}'"
    gateway = site.start(f"engine.type.other.command={words} {SERVER}", "engine.memory=64MiB")
    pid = server_pid(gateway)
    (engine,) = gateway.listed("engine")
    assert engine["subdomain"] == "TYPE.other.default"
    assert Path(f"/proc/{pid}/cwd").resolve().is_relative_to(site.home / "scratch" / engine["id"])
    key = f"KEY={engine['id']} USER tester TYPE.other.default {64 << 20}"
    assert key in Path(f"/proc/{pid}/environ").read_text().split("\0")
    assert server_pid(gateway) == pid
    assert len({pid, server_pid(gateway, "bob"), gateway.engine_pid()}) == 3


def test_the_engine_and_its_server_end_together(site):
    # The server is a script's child, and the script passes no signal on.
    gateway = site.start(f"""engine.type.other.command=sh -c '"$@"; exit' - {SERVER}""")
    for end in (
        lambda _: site.delete_engine(*gateway.listed("engine")),
        lambda _: site.delete_engine(*gateway.listed("engine"), "--kill"),
        lambda _: os.kill(site.engine_pid(), signal.SIGKILL),
        lambda server: os.kill(server, signal.SIGKILL),
        lambda _: gateway.process.terminate(),
    ):
        end(server_pid(gateway))
        site.await_no_process()


def test_a_connection_s_server_ends_with_its_session(site):
    gateway = site.start(OTHER, "engine.share.level=CONNECTION")
    assert server_pid(gateway) != server_pid(gateway)
    site.await_no_process()


def test_a_statement_that_times_out_is_stopped_on_the_server(site):
    api = Api(site.start(OTHER), "tester")
    session = api.open({"engine.type": "other"})
    endless = {"sql": ENDLESS, "session": session, "settings": {"operation.query.timeout": "200"}}

    def states():
        return api.run("SELECT state FROM system.queries WHERE statement LIKE 'SELECT MAX%'", session=session)

    # On a busy machine the time can be up before the server has begun.
    wait_until(lambda: "timed out" in api.refused(422, "POST", "sql", endless) and states())
    wait_until(lambda: all(state == ["canceled"] for state in states()))


def test_a_server_that_does_not_come_up_fails_the_login(site, closed_address):
    gateway = site.start(
        "engine.type.missing.command=no-such-server {port}",
        "engine.type.failing.command=sh -c 'exit 3' {port}",
        f"engine.type.down.address={closed_address}",
        "engine.type.silent.command=sh -c 'while sleep 1; do :; done' {home} {port}",
        "___bob___.session.engine.initialize.timeout=1s",
    )
    assert "no-such-server" in refusal(typed(gateway, "engine.type=missing"))
    assert "exit status: 3" in refusal(typed(gateway, "engine.type=failing"))
    assert " 1s" in refusal(typed(gateway, "engine.type=silent"), "bob")
    site.await_no_process()
    assert "refused" in refusal(typed(gateway, "engine.type=down"))


def test_a_server_by_address_gets_the_user_s_name_and_the_type_s_password(site):
    edit_users(site.home / "other", "add", "tester", password="the type's own")
    with Gateway(site.home / "other", "authentication=FILE", "job.engine.enabled=false") as other:
        gateway = site.start(
            *(f"engine.type.{name}.address={other.address}" for name in ("right", "wrong")),
            "engine.type.right.password=the type's own",
            "engine.type.wrong.password=not this one",
        )
        assert typed(gateway, "engine.type=right").run("SELECT current_user()")[0].rows == [("tester",)]
        message = refusal(typed(gateway, "engine.type=wrong"))
        assert "password" in message and "not this one" not in message
        assert "the type's own" not in str(gateway.run("SET -v")[0].rows)


def test_a_type_is_only_for_administrators_and_its_users(site):
    gateway = site.start(
        OTHER, "engine.type.other.users=ann", f"engine.type.closed.command={SERVER}", ADMINISTRATOR
    )
    assert "other" in refusal(typed(gateway), "eve")
    assert "closed" in refusal(typed(gateway, "engine.type=closed"), "ann")
    assert site.processes() == {}
    for user in ("tester", "ann"):
        assert typed(gateway).run("SELECT current_user()", user=user)[0].rows == [(user,)]


def test_a_subdomain_is_no_way_into_a_type(site):
    gateway = site.start(OTHER, ADMINISTRATOR, "engine.share.level=SERVER")
    lookalike = typed(gateway, "engine.share.level.subdomain=TYPE.other.default")
    assert lookalike.run("SELECT subdomain FROM system.engine", user="eve")[0].rows == [
        ("type.other.default",)
    ]


def test_an_unknown_type_is_an_error_but_not_under_kyuubi_s_key(site):
    gateway = site.start(OTHER)
    assert "flink_sql" in refusal(typed(gateway, "engine.type=FLINK_SQL")).lower()
    for options in ("kyuubi.engine.type=FLINK_SQL", "engine.type=cubegate"):
        assert typed(gateway, options).run("SELECT owner FROM system.engine")[0].rows == [("tester",)]


def test_the_mysql_port_is_refused(site):
    gateway = site.start(OTHER, "___bob___.engine.type=other")
    for user in ("ann?engine.type=other", "bob"):
        with pytest.raises(pymysql.MySQLError, match="MySQL"):
            pymysql.connect(host=gateway.host, port=gateway.mysql_port, user=user, ssl_disabled=True)


def test_a_type_that_is_set_up_wrongly_fails_the_login(site, closed_address):
    gateway = site.start(
        "engine.type.neither.users=*",
        f"engine.type.both.command={SERVER}",
        f"engine.type.both.address={closed_address}",
        "engine.type.whole.command=nice {command} {port}",
        "engine.type.part.command=nice {arguments} {port}",
    )
    for name in ("neither", "both", "whole", "part"):
        assert f"engine.type.{name}" in refusal(typed(gateway, f"engine.type={name}"))
