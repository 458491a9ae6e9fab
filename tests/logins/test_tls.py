"""TLS on the ports that clients use."""

import re

import pytest

from logins.clients import CLIENTS, each_front, shown
from logins.hive_clients import cubegate_sql
from logins.login import Login, refusal
from logins.mysql_clients import py_mysql

each_client = pytest.mark.parametrize("name", CLIENTS)


@pytest.fixture(scope="module")
def strict(launch):
    with launch(tls=True) as started:
        yield started


@pytest.fixture(scope="module")
def lenient(launch):
    with launch("frontend.ssl.required=false", tls=True) as started:
        yield started


@each_client
def test_plain_text_is_refused(strict, name):
    assert shown(name, "takes only connections with TLS") in refusal(CLIENTS[name], strict, Login())


@each_client
def test_clients_refuse_a_certificate_of_another_authority(strict, other_authority, name):
    reason = refusal(CLIENTS[name], strict, Login(trusts=other_authority))
    assert re.search("certificate verify failed|unable to get local issuer|PKIX path|UnknownIssuer", reason)


@each_front
def test_tls_can_be_optional(lenient, authority, client):
    assert client(lenient, Login()) == "ann"
    assert client(lenient, Login(trusts=authority)) == "ann"


def test_ldap_on_the_mysql_port_needs_tls_even_where_it_is_optional(start, authority):
    gateway = start("frontend.ssl.required=false", authentication="LDAP", tls=True)
    assert "the MySQL port needs TLS" in refusal(py_mysql, gateway, Login())
    assert py_mysql(gateway, Login(trusts=authority)) == "ann"


def test_cubegate_sql_refuses_the_certificate_of_another_host(start, authority):
    identity = authority.issue("elsewhere", "DNS:elsewhere.invalid")
    gateway = start(f"frontend.ssl.certificate={identity.certificate}", f"frontend.ssl.key={identity.key}")
    assert "not valid for name" in refusal(cubegate_sql, gateway, Login(trusts=authority))


def test_an_identity_as_a_windows_editor_saves_it(start, authority):
    identity = authority.issue("edited")
    for file in (identity.certificate, identity.key):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    gateway = start(f"frontend.ssl.certificate={identity.certificate}", f"frontend.ssl.key={identity.key}")
    assert cubegate_sql(gateway, Login(trusts=authority)) == "ann"


def test_cubegate_sql_does_not_fall_back_to_plain_text(start, authority):
    gateway = start()
    assert "TLS" in refusal(cubegate_sql, gateway, Login(trusts=authority))
    assert cubegate_sql(gateway, Login()) == "ann"


def test_a_gateway_does_not_start_with_half_an_identity(start, authority):
    one, other = authority.issue("one"), authority.issue("other")
    certificate = f"frontend.ssl.certificate={one.certificate}"
    with pytest.raises(RuntimeError, match="needs both frontend.ssl.certificate and frontend.ssl.key"):
        start(certificate)
    for key in [other.key, one.certificate, one.key.with_name("missing.key")]:
        with pytest.raises(RuntimeError, match=re.escape(f"cannot use {key} for TLS")):
            start(certificate, f"frontend.ssl.key={key}")
