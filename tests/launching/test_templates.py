"""What engine.launch.command may say, and what its command is given."""

import os
import resource
from pathlib import Path
from unittest.mock import patch

import pytest

from harness.server import PROGRAM, Server
from launching.site import refusal
from rest.api import Api

PASSED_ON = "PATH HOME JAVA_HOME XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS HADOOP_CONF_DIR HADOOP_USER_NAME"


def environment_of(pid):
    return dict(it.split("=", 1) for it in Path(f"/proc/{pid}/environ").read_text().split("\0") if it)


def test_each_user_s_engine_runs_under_their_command(site):
    gateway = site.start(
        "engine.launch.command=prlimit --cpu=1000 {command}",
        "___bob___.engine.launch.command=prlimit --cpu=2000 --rss={memory} {command}",
        "___bob___.engine.memory=64MiB",
    )
    ann, bob = gateway.engine_pid("ann"), gateway.engine_pid("bob")
    assert resource.prlimit(ann, resource.RLIMIT_CPU) == (1000, 1000)
    assert resource.prlimit(bob, resource.RLIMIT_CPU) == (2000, 2000)
    assert resource.prlimit(bob, resource.RLIMIT_RSS) == (64 << 20, 64 << 20)


def test_no_share_level_leads_out_of_a_user_s_command(site):
    gateway = site.start(
        "engine.launch.command=env {command}",
        "___bob___.engine.launch.command=prlimit --cpu=2000 {command}",
    )
    login = {"sql": "SELECT 1", "settings": {"engine.share.level": "SERVER"}}
    assert "engine.launch.command" in Api(gateway, "bob").refused(400, "POST", "sql", login)
    for user, level in (("ann", "SERVER"), ("bob", "CONNECTION")):
        assert Server(f"{gateway.address}/?engine.share.level={level}").run("SELECT 1", user=user)[
            0
        ].rows == [(1,)]


def test_placeholders_are_filled_in_and_no_shell_runs(site):
    words = """ID=cube-{id} 'KEY={share_level} {owner} {subdomain}' FOLDER={home} "TEXT=a; $HOME *" B=c\\ d"""
    gateway = site.start(f"engine.launch.command=env {words} {{command}}")
    Server(f"{gateway.address}/?engine.share.level.subdomain=night").run("SELECT 1", user="a_1.b-c@d")
    (engine,) = gateway.listed("engine")
    expected = {"ID": f"cube-{engine['id']}", "KEY": "USER a_1.b-c@d night", "FOLDER": str(site.home)}
    expected |= {"TEXT": "a; $HOME *", "B": "c d"}
    assert environment_of(engine["pid"]).items() >= expected.items()


def test_a_home_folder_with_a_space_and_braces_stays_one_word(site):
    site.home = site.home / "it's {id}"
    gateway = site.start("engine.launch.command=env FOLDER={home} {command}")
    assert environment_of(gateway.engine_pid())["FOLDER"] == str(site.home)


def test_the_command_gets_only_the_listed_variables(site):
    listed = {name: os.environ.get(name, str(site.home)) for name in PASSED_ON.split()}
    with patch.dict(os.environ, listed, PRIVATE="1"):
        gateway = site.start("engine.launch.command=env {command}")
    assert environment_of(gateway.engine_pid()) == listed


def test_settings_come_by_standard_input_and_output_goes_to_the_log(site):
    template = """sh -c 'echo to output; echo to errors >&2; exec "$@"' -""" + f" {PROGRAM} {{arguments}}"
    gateway = site.start(f"engine.launch.command={template}", "sql.time.zone=Asia/Tokyo")
    assert "Asia/Tokyo" in gateway.run("SET sql.time.zone")[0].rows[0]
    assert "Asia/Tokyo" not in str(site.processes())
    (engine,) = gateway.listed("engine")
    assert (site.home / f"logs/engine-{engine['id']}.log").read_text().startswith("to output\nto errors\n")


def test_odd_names_are_refused_only_where_the_template_uses_them(site):
    gateway = site.start(
        "engine.launch.command=env OWNER={owner} SUBDOMAIN={subdomain} {command}",
        "___ann b___.engine.launch.command=env {command}",
    )
    for name in ("-u", ".hidden", "..", "a b", "a/b", "a;b", "$HOME", "it's", "a=b", "{id}"):
        odd_subdomain = {"engine.share.level.subdomain": name}
        for user, settings in ((name, {}), ("tester", odd_subdomain)):
            login = {"sql": "SELECT 1", "settings": settings}
            assert "letters, digits" in Api(gateway, user).refused(400, "POST", "sql", login)
    assert site.processes() == {}
    assert gateway.run("SELECT owner FROM system.engine", user="ann b")[0].rows == [("ann b",)]


@pytest.mark.parametrize("template", ["nice '{command}", "nice {command} {nope}"])
def test_a_gateway_does_not_start_with_a_malformed_template(site, template):
    with pytest.raises(RuntimeError, match="did not start.*engine.launch.command"):
        site.start(f"engine.launch.command={template}")


def test_a_template_that_cannot_start_an_engine_is_not_run(site):
    templates = {"ann": "nice", "bob": "sh -c 'exec {command}'", "eve": "nice {port} {command}"}
    gateway = site.start(*(f"___{user}___.engine.launch.command={it}" for user, it in templates.items()))
    for user in templates:
        assert "engine.launch.command" in refusal(gateway, user)
    assert list(site.home.glob("logs/engine-*")) == []


def test_a_client_cannot_set_the_command(site):
    gateway = site.start()
    assert "engine.launch.command" in refusal(
        Server(f"{gateway.address}/?engine.launch.command=nice {{command}}")
    )
    assert site.processes() == {}


def test_a_command_that_fails_fails_only_its_user_s_login(site):
    gateway = site.start(
        "___ann___.engine.launch.command=no-such-wrapper {command}",
        "___bob___.engine.launch.command=prlimit --no-such-limit {command}",
        "___eve___.engine.launch.command=true {command}",
    )
    assert "no-such-wrapper" in refusal(gateway, "ann")
    assert "--no-such-limit" in refusal(gateway, "bob")
    assert "did not start" in refusal(gateway, "eve")
    assert gateway.run("SELECT 1")[0].rows == [(1,)]


def test_a_command_that_hangs_is_ended_with_its_children(site):
    never_starts = """sh -c 'sh -c "while sleep 1; do :; done" "$@"; exit' - {command}"""
    gateway = site.start(f"engine.launch.command={never_starts}", "session.engine.initialize.timeout=500")
    assert "not ready after" in refusal(gateway)
    site.await_no_process()
