"""What engines learn of a login, and who may talk to them."""

from pathlib import Path

import pytest

from harness.server import Server
from logins.clients import FRONTS
from logins.hive_clients import pyhive
from logins.login import Login
from logins.people import PASSWORDS, READER_PASSWORD
from logins.relay import relay
from logins.web import token_of

PASSWORD = PASSWORDS["ann"]


def test_neither_a_password_nor_a_token_opens_an_engine(start):
    gateway = start()
    assert pyhive(gateway, Login()) == "ann"
    (engine,) = gateway.listed("engine")
    for password in [PASSWORD, token_of(gateway, Login()), ""]:
        with pytest.raises(RuntimeError, match="only callers that hold the deployment's secret"):
            Server(engine["address"], password).run("SELECT 1", user="ann")


@pytest.mark.parametrize("authentication", ["FILE", "LDAP"])
def test_no_password_is_in_an_engines_arguments_or_environment_or_in_any_file(
    start, authority, authentication
):
    gateway = start(authentication=authentication, tls=True)
    for client in FRONTS.values():
        assert client(gateway, Login(trusts=authority)) == "ann"
    (engine,) = gateway.listed("engine")
    files = [Path(f"/proc/{engine['pid']}/{it}") for it in ["cmdline", "environ"]]
    files += [*gateway.home.glob("logs/*"), gateway.home / "gateway.log"]
    assert any(engine["id"] in it.name for it in files)
    assert not [it for it in files if READER_PASSWORD.encode() in it.read_bytes()]
    files += [it for it in gateway.home.rglob("*") if it.is_file()]
    assert not [it for it in files if PASSWORD.encode() in it.read_bytes()]


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_certificate_turns_on_tls_to_engines(start, authority, tls):
    first, login = start(tls=tls), Login(trusts=authority if tls else None)
    assert pyhive(first, login) == "ann"
    (engine,) = first.listed("engine")
    with relay(engine["address"]) as (address, conversations):
        # A second gateway then finds the relay in the engine's place.
        for file in filter(Path.is_file, (first.home / "registry").rglob("*")):
            if engine["address"] in (text := file.read_text()):
                file.write_text(text.replace(engine["address"], address))
        assert pyhive(start(tls=tls, home=first.home), login, "SELECT 'for your eyes'") == "for your eyes"

    assert {it.startswith(b"\x16\x03") for it in conversations if it} == {tls}
    assert any(b"for your eyes" in it for it in conversations) != tls
    assert not any(PASSWORD.encode() in it for it in conversations)
