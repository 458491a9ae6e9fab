"""A login that acts as another user."""

from contextlib import closing, suppress

import pytest
from pyhive.exc import OperationalError

from logins.clients import CLIENTS, each_front
from logins.hive_clients import connect_pyhive, is_administrator, pyhive
from logins.login import PROXY_USER, WRONG, Login, first_value, refusal
from logins.mysql_clients import py_mysql
from logins.people import PASSWORDS, edit_users

RULES = {
    "for_bob": "bob",
    "for_finance": "@finance",
    "for_all": "*",
    "for_admins": "@admins",
    "for_eve": "eve",
}


@pytest.fixture(scope="module")
def gateway(launch):
    with launch("server.administrators=eve", *(f"___{a}___.proxy.users={b}" for a, b in RULES.items())) as it:
        for name in RULES:
            edit_users(it.home, "add", name, password="own")
        yield it


def acting(name, other):
    return Login(name, "own", acts_as=other)


@pytest.mark.parametrize("name", [it for it in CLIENTS if "impyla" not in it])
def test_a_rule_lets_a_login_act_as_another(gateway, name):
    assert CLIENTS[name](gateway, acting("for_bob", "bob")) == "bob"


@each_front
def test_a_rule_covers_names_groups_or_everybody(gateway, client):
    for name, other in [("for_finance", "ann"), ("for_all", "ann"), ("for_eve", "eve")]:
        assert client(gateway, acting(name, other)) == other
    for name, other in [("for_bob", "ann"), ("for_finance", "for_bob"), ("for_all", "unknown")]:
        assert f"user {name} may not act as {other}" in refusal(client, gateway, acting(name, other))


@each_front
def test_an_administrator_must_be_named(gateway, client):
    for name, other in [("for_all", "eve"), ("for_admins", "eve"), ("for_all", "(operator)")]:
        assert "may not act as" in refusal(client, gateway, acting(name, other))


@each_front
def test_without_a_rule_everybody_acts_only_as_themselves(gateway, client):
    assert client(gateway, Login("ann", acts_as="ann")) == "ann"
    for name in ["ann", "eve"]:
        assert "may not act as bob" in refusal(client, gateway, Login(name, acts_as="bob"))


@each_front
def test_the_password_is_that_of_the_login(gateway, client):
    assert client(gateway, acting("for_bob", "bob")) == "bob"
    assert WRONG in refusal(client, gateway, Login("for_bob", PASSWORDS["bob"], acts_as="bob"))


def test_the_session_has_the_others_engine_and_rights(gateway):
    engine = "SELECT id FROM system.engine"
    assert pyhive(gateway, acting("for_bob", "bob"), engine) == pyhive(gateway, Login("bob"), engine)
    assert is_administrator(gateway, acting("for_eve", "eve"))
    assert not is_administrator(gateway, acting("for_eve", None))


def test_a_session_cannot_change_its_user_or_its_rule(gateway):
    with closing(connect_pyhive(gateway, Login())) as session:
        with pytest.raises(OperationalError, match="proxy.users"):
            first_value(session, "SET proxy.users = bob")
        # Keys that start with "hive." may be accepted without effect.
        with suppress(OperationalError):
            first_value(session, f"SET {PROXY_USER} = bob")
        assert first_value(session) == "ann"
    assert "may not act as" in refusal(py_mysql, gateway, Login(acts_as="bob;proxy.users=*"))
