"""The audit log."""

import json
import stat
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from faults.deployment import wait_until
from logins.clients import FRONTS
from logins.hive_clients import cubegate_sql, pyhive
from logins.login import WRONG, Login, Refused, refusal
from logins.people import PASSWORDS
from logins.web import by_token, token_of


def files(gateway):
    return sorted(gateway.home.glob("logs/audit-*.jsonl"))


def whole_text(gateway):
    return "".join(file.read_text() for file in files(gateway))


def records(gateway, event, **facts):
    # The last part is empty, or a line that is being written.
    lines = map(json.loads, whole_text(gateway).split("\n")[:-1])
    return [it for it in lines if (facts | {"event": event}).items() <= it.items()]


def outcome(gateway, statement):
    """A client can have its answer before the line is written."""
    (found,) = wait_until(lambda: records(gateway, "outcome", id=statement["id"]))
    return found


@pytest.mark.parametrize("front", FRONTS)
def test_a_statement_can_be_traced_to_its_login(start, authority, front):
    gateway, client, began = start(tls=True), FRONTS[front], datetime.now(UTC)
    refusal(client, gateway, Login("ann", "my guess", authority))
    assert client(gateway, Login(trusts=authority), "SELECT 41 + 1") == "42"

    failed, passed, *_ = records(gateway, "login", user="ann", front=front, method="password", tls=True)
    assert failed["error"] == WRONG and "error" not in passed
    assert passed["address"].startswith("127.0.0.1:")
    (session,) = records(gateway, "session", user="ann", front=front, address=passed["address"])
    (statement,) = records(gateway, "statement", user="ann", statement="SELECT 41 + 1")
    assert statement["session"] == session["session"]
    ended = outcome(gateway, statement)
    assert ended["rows"] == 1 and "error" not in ended
    times = [datetime.fromisoformat(it["time"]) for it in [failed, passed, session, statement, ended]]
    assert [began, *times] == sorted([began, *times])

    assert files(gateway)[0].name == f"audit-{times[0].date()}.jsonl"
    assert stat.S_IMODE(files(gateway)[0].stat().st_mode) == 0o600
    assert "my guess" not in whole_text(gateway) and PASSWORDS["ann"] not in whole_text(gateway)


def test_outcomes_name_objects_and_errors(start):
    gateway = start()
    pyhive(gateway, Login(), "CREATE TABLE notes AS SELECT 1 AS id")
    pyhive(gateway, Login(), read := "SELECT id FROM notes")
    (statement,) = records(gateway, "statement", statement=read)
    assert outcome(gateway, statement)["objects"] == ["table default.notes"]
    for sql in [read, "SELEKT\n1"]:
        reason = refusal(cubegate_sql, gateway, Login("bob"), sql)
        (statement,) = records(gateway, "statement", user="bob", statement=sql)
        assert outcome(gateway, statement)["error"] in reason


def test_a_proxy_is_recorded_with_both_names(start):
    gateway = start("___ann___.proxy.users=bob")
    pyhive(gateway, Login(acts_as="bob"), "SELECT 1")
    refusal(pyhive, gateway, Login(acts_as="eve"))
    allowed, refused = records(gateway, "session", user="ann")
    assert (allowed["acts_as"], refused["acts_as"]) == ("bob", "eve")
    assert "may not act as" in refused["error"]
    assert records(
        gateway, "statement", user="bob", login="ann", session=allowed["session"], statement="SELECT 1"
    )


def test_tokens_are_recorded_but_not_shown(start):
    gateway = start()
    assert by_token(gateway, token := token_of(gateway, Login())) == "ann"
    assert len(records(gateway, "token", user="ann")) == 1
    assert records(gateway, "login", user="ann", method="token")
    assert token.rpartition(".")[2] not in whole_text(gateway)


@pytest.fixture(scope="module")
def gateway(launch):
    with launch() as started:
        yield started


@pytest.mark.parametrize(
    "sql",
    [
        "SET spark.my.password = hunter2",
        "SET spark.hadoop.fs.s3a.secret.key='it\\'s hunter2'",
        "SET spark.my.password = two hunter2",
        "SET hivevar:token=hunter2",
        "SET authentication.ldap.bindpw = hunter2",
        "CREATE USER zoe IDENTIFIED BY 'hunter2'",
        "CREATE TABLE keyed (id INT) TBLPROPERTIES ('password' = 'hunter2')",
        "CREATE TABLE optioned (id INT) OPTIONS (password 'hunter2')",
        "SELECT 'mysql://ann:hunter2@localhost/shop'",
        "SELECT id FROM nowhere WHERE password = 'hunter2'",
    ],
)
def test_secrets_in_statements_are_masked(gateway, sql):
    earlier = len(whole_text(gateway))
    # Whether the statement works does not matter.
    with suppress(Refused):
        pyhive(gateway, Login(), sql)
    statement = records(gateway, "statement")[-1]
    outcome(gateway, statement)
    assert "hunter2" not in whole_text(gateway)[earlier:]
    assert statement["statement"].startswith(sql[:10]) and "***" in statement["statement"]


def test_it_can_be_turned_off(start):
    gateway = start("audit.enabled=false")
    assert pyhive(gateway, Login()) == "ann"
    assert not files(gateway)
