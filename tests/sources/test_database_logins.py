"""TLS, passwords and lost sessions with MariaDB and PostgreSQL."""

import re

from harness.certificates import Authority
from sources.remote import (
    PASSWORD,
    error,
)
from sources.shop import (
    ATTACH,
    SALES,
    TOTAL,
)


def test_tls(remote, session, authority, tmp_path):
    encrypted = {
        "pg": "ssl::int AS encrypted FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "my": "sign(length(variable_value)) AS encrypted FROM information_schema.session_status"
        " WHERE variable_name = 'Ssl_cipher'",
    }[remote.name]
    remote.run(f"CREATE VIEW link AS SELECT {encrypted}")
    session.run(remote.connection("secure"), ATTACH.format("secure"))
    query, stranger = "SELECT encrypted FROM shop.link", Authority(tmp_path).certificate
    for changes, expected in (
        ({}, 1),
        ({"tls": "disabled"}, 0),
        ({"tls": "required", "host": "localhost"}, 1),
        ({"tls": "verified", "ca_file": authority.certificate}, 1),
    ):
        assert session.run(remote.connection("secure", **changes), query) == [(expected,)], changes
    for changes in ({}, {"ca_file": stranger}, {"ca_file": authority.certificate, "host": "localhost"}):
        session.run(remote.connection("secure", tls="verified", **changes))
        refusal = error(session, query)
        assert "secure" in refusal and "certificate" in refusal.lower(), changes


def test_a_server_without_tls_is_refused_if_it_is_required(remote, session, tmp_path):
    listing = "SHOW DATABASES FROM CONNECTION plain"
    with type(remote)(tmp_path) as plain:
        assert ("shop",) in session.run(plain.connection("plain"), listing)
        for mode in ("required", "verified"):
            session.run(plain.connection("plain", tls=mode))
            assert re.search("TLS|SSL", error(session, listing))


def test_passwords(remote, session, tmp_path):
    listing, file = "SHOW DATABASES FROM CONNECTION login", tmp_path / "password"
    for password in ("a wrong guess", None):
        session.run(remote.connection("login", password=password))
        refusal = error(session, listing)
        assert "login" in refusal and "password" in refusal.lower() and "guess" not in refusal

    session.run(remote.connection("login", password=None, password_file=file))
    assert str(file) in error(session, listing)
    file.write_text(f"{PASSWORD}\n")
    assert ("shop",) in session.run(listing)

    odd = "ö '\\\"@:/%20 "
    create = {"pg": "CREATE USER odd IN ROLE app PASSWORD", "my": "GRANT ALL ON shop.* TO odd IDENTIFIED BY"}
    remote.run(create[remote.name] + " '" + odd.replace("'", "''") + "'")
    assert ("shop",) in session.run(remote.connection("login", user="odd", password=odd), listing)


def test_a_session_that_the_server_has_ended_is_replaced(remote, attach, session):
    attach(*SALES)
    assert session.run(TOTAL) == [(7,)]
    end = {
        "pg": "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'",
        "my": "KILL USER app",
    }
    remote.run(end[remote.name])
    assert session.run(TOTAL) == [(7,)]
