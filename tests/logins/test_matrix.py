"""Every client with every kind of authentication, with TLS and without."""

import pytest

from logins.clients import CLIENTS, shown
from logins.hive_clients import beeline, pyhive_no_sasl
from logins.login import WRONG, Login, refusal
from logins.mysql_clients import MYSQL_CLIENTS
from logins.people import PASSWORDS

each_transport = pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"], scope="module")
CHECKED = [
    pytest.param(authentication, tls, id=f"{authentication}-{'tls' if tls else 'plain'}")
    for authentication in ("FILE", "LDAP")
    for tls in (False, True)
]


@pytest.fixture(scope="module")
def open_gateway(launch, tls):
    with launch(authentication="NONE", tls=tls) as started:
        yield started


@pytest.fixture(scope="module")
def gateway(launch, authentication, tls):
    with launch(authentication=authentication, tls=tls) as started:
        yield started


def needs_tls(name, authentication, tls):
    return name in MYSQL_CLIENTS and authentication == "LDAP" and not tls


@pytest.mark.parametrize("name", CLIENTS)
@each_transport
def test_without_authentication_any_password_gets_in(open_gateway, authority, tls, name):
    assert CLIENTS[name](open_gateway, Login("zoe", "any", authority if tls else None)) == "zoe"


@pytest.mark.parametrize("name", CLIENTS)
@pytest.mark.parametrize(("authentication", "tls"), CHECKED, scope="module")
def test_only_the_right_password_gets_in(gateway, authority, authentication, tls, name):
    client, trusts = CLIENTS[name], authority if tls else None
    if needs_tls(name, authentication, tls):
        assert "the MySQL port needs TLS" in refusal(client, gateway, Login())
        return
    # A right one between the wrong ones keeps them from being slowed.
    for wrong in [PASSWORDS["bob"], ""]:
        assert client(gateway, Login(trusts=trusts)) == "ann"
        assert shown(name, WRONG) in refusal(client, gateway, Login("ann", wrong, trusts))


@pytest.mark.parametrize(("authentication", "tls"), CHECKED)
def test_unknown_users_stay_out(start, authority, authentication, tls):
    # Its own gateway, since one that has seen many failures slows every new name.
    gateway = start(authentication=authentication, tls=tls)
    for name, client in CLIENTS.items():
        reason = "needs TLS" if needs_tls(name, authentication, tls) else shown(name, WRONG)
        login = Login(f"user-of-{name}", PASSWORDS["ann"], authority if tls else None)
        assert reason in refusal(client, gateway, login), name


@pytest.mark.parametrize("authentication", ["FILE", "LDAP"])
def test_a_client_that_sends_no_password_stays_out(start, authentication):
    assert WRONG in refusal(pyhive_no_sasl, start(authentication=authentication), Login())


def test_a_client_that_sends_no_password_gets_in_without_authentication(start):
    assert pyhive_no_sasl(start(authentication="NONE"), Login()) == "ann"


def test_beeline(start, authority):
    gateway = start(authentication="LDAP", tls=True)
    assert beeline(gateway, Login(trusts=authority)) == "ann"
    assert WRONG in refusal(beeline, gateway, Login("ann", "guess", authority))
