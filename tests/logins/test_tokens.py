"""Bearer tokens on the HTTP port."""

import base64
from datetime import UTC, datetime, timedelta

import pytest

from faults.deployment import wait_until
from logins.hive_clients import basic, pyhive
from logins.login import WRONG, Login, refusal
from logins.people import edit_users
from logins.web import ask_for_token, by_token, show_token, token_of

INVALID = "401 the token is not valid"


@pytest.fixture(scope="module")
def gateway(launch):
    with launch() as started:
        yield started


@pytest.mark.parametrize("authentication", ["FILE", "LDAP"])
def test_a_token_logs_in_as_its_user_for_an_hour(start, authentication):
    gateway, before = start(authentication=authentication), datetime.now(UTC)
    granted = ask_for_token(gateway, basic(Login("bob")))
    assert before <= datetime.fromisoformat(granted["expires"]) - timedelta(hours=1) <= datetime.now(UTC)
    assert by_token(gateway, granted["token"]) == "bob"


def test_only_the_right_password_gets_a_token(gateway):
    assert refusal(ask_for_token, gateway, basic(Login("ann", "guess"))) == f"401 {WRONG}"
    assert refusal(ask_for_token, gateway, None) == "401 this server needs a password or a token"
    assert "must be Basic" in refusal(ask_for_token, gateway, f"Bearer {token_of(gateway, Login())}")


def test_a_token_is_no_password(gateway):
    token = token_of(gateway, Login())
    assert WRONG in refusal(ask_for_token, gateway, basic(Login("ann", token)))
    assert WRONG in refusal(pyhive, gateway, Login("ann", token))


def test_a_changed_token_is_refused(gateway):
    name, expiry, signature = token_of(gateway, Login()).split(".")
    for parts in [
        [base64.urlsafe_b64encode(b"eve").decode(), expiry, signature],
        [name, str(int(expiry) + 1), signature],
        [name, "9" * 30, signature],
        [name, expiry, ("B" if signature[0] == "A" else "A") + signature[1:]],
        [name, expiry, signature[:-1]],
        [name, expiry, ""],
        [name, expiry, signature, "more"],
        [name, expiry],
        ["nonsense"],
    ]:
        assert refusal(show_token, gateway, ".".join(parts)) == INVALID, parts
    assert by_token(gateway, f"{name}.{expiry}.{signature}") == "ann"


def test_a_token_expires(start):
    gateway = start("authentication.token.lifetime=200")
    granted = ask_for_token(gateway, basic(Login()))
    wait_until(lambda: datetime.now(UTC) > datetime.fromisoformat(granted["expires"]))
    assert refusal(show_token, gateway, granted["token"]) == "401 the token has expired"


def test_a_token_is_good_at_each_gateway_of_its_deployment_and_at_no_other(gateway, start):
    token = token_of(gateway, Login())
    assert by_token(start(home=gateway.home), token) == "ann"
    assert refusal(show_token, start(), token) == INVALID


def test_a_token_ends_with_its_password_or_its_user(start):
    gateway = start()
    tokens = {name: token_of(gateway, Login(name)) for name in ["ann", "bob", "eve"]}
    edit_users(gateway.home, "passwd", "ann", password="another")
    edit_users(gateway.home, "remove", "bob")
    assert refusal(show_token, gateway, tokens["ann"]) == INVALID
    assert refusal(show_token, gateway, tokens["bob"]) == INVALID
    edit_users(gateway.home, "add", "bob", password=Login("bob").password)
    assert refusal(show_token, gateway, tokens["bob"]) == INVALID
    assert by_token(gateway, tokens["eve"]) == "eve"
