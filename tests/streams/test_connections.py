"""Reaching the brokers, and who may."""

import socket
import ssl

import pytest

from harness.certificates import Authority
from harness.kafka_front import PASSWORD, USER, Front
from harness.mounts import mounted
from harness.server import Gateway
from rights.tenants import FORBIDDEN, Tenants
from streams.clicks import COLUMNS, TOTAL, Clicks, listed


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


def serving(identity, trusts=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.certificate, identity.key)
    if trusts:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(trusts.certificate)
    return context


@pytest.fixture
def unread(site, broker):
    """Events, and no stream yet."""
    clicks = Clicks(site, broker.create("clicks"))
    clicks.send(10)
    return clicks


def refusal(site, **options):
    options = {"topic": "clicks", "timestamp": "ts", "timeout": "1s", **options}
    return site.error(f"CREATE STREAM clicks {COLUMNS} FROM KAFKA OPTIONS {listed(options)}")


def check_tail_and_receiver(clicks, **options):
    clicks.create(**options)
    clicks.check()
    clicks.await_stored()
    assert clicks.stored() == clicks.total


def test_unreachable_brokers_and_missing_topics_are_named(site, broker):
    # The port is bound, so nobody else gets it, but does not listen.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert address in refusal(site, brokers=address)
    assert "no_such_topic" in refusal(site, brokers=broker.address, topic="no_such_topic")
    assert site.run("SHOW STREAMS") == site.run("SHOW TABLES") == []


def test_without_brokers_only_the_stored_events_can_be_asked_for(site, clicks, broker):
    clicks.alter(timeout="1s")
    clicks.send(10)
    clicks.await_stored()
    site.run("CREATE TABLE other (n INT)")
    with broker.outage():
        assert broker.address in site.error(TOTAL)
        assert clicks.stored() == clicks.total
        assert site.run("SELECT n FROM other") == []
        assert broker.address in clicks.await_state("failing")["error"]
    clicks.alter(timeout="")
    clicks.send(10)
    clicks.await_stored()
    clicks.check()
    assert clicks.await_state("running")["error"] is None


def test_verified_tls_checks_the_authority_and_the_host(site, unread, broker, authority, tmp_path):
    trusting = {"tls": "verified", "ca_file": authority.certificate}
    strangers = [authority.issue("elsewhere", "DNS:kafka.invalid"), Authority(tmp_path).issue("foreign")]
    for stranger in strangers:
        with Front(broker, serving(stranger)) as front:
            assert "certificate" in refusal(site, brokers=front.address, **trusting)
    with Front(broker, serving(authority.issue("broker"))) as front:
        assert front.address in refusal(site, brokers=front.address)
        check_tail_and_receiver(unread, brokers=front.address, **trusting)


def test_verified_tls_trusts_the_authorities_of_the_system(broker, authority, tmp_path):
    # The OpenSSL of a release looks for them only where it was built. These make the tests' own do likewise.
    nowhere = "engine.launch.command=env SSL_CERT_FILE=/nowhere SSL_CERT_DIR=/nowhere {command}"
    broker.create("clicks").send([{"ts": "2024-01-01T00:00:00", "page": 7}])
    with mounted(tmp_path, "--bind", authority.certificate, "/etc/ssl/certs/ca-certificates.crt"):
        gateway = Gateway(tmp_path / "home", nowhere)
    with gateway, Front(broker, serving(authority.issue("broker"))) as front:
        options = {"brokers": front.address, "tls": "verified", "topic": "clicks", "timestamp": "ts"}
        gateway.run(f"CREATE STREAM clicks {COLUMNS} FROM KAFKA OPTIONS {listed(options)}")
        assert gateway.run("SELECT page FROM clicks")[0].rows == [(7,)]


def test_required_tls_takes_any_certificate_and_can_show_one(site, unread, broker, authority, tmp_path):
    own = authority.issue("client")
    with Front(broker, serving(Authority(tmp_path).issue("foreign"), trusts=authority)) as front:
        options = {"brokers": front.address, "tls": "required"}
        assert front.address in refusal(site, **options)
        check_tail_and_receiver(unread, **options, certificate_file=own.certificate, key_file=own.key)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl(site, unread, broker, authority, tmp_path, mechanism):
    (file := tmp_path / "password").write_text(f"{PASSWORD}\n")
    tls = None if mechanism == "SCRAM-SHA-256" else serving(authority.issue("broker"))
    with Front(broker, tls, mechanism) as front:
        options = {"brokers": front.address, "sasl_mechanism": mechanism, "user": USER}
        options |= {"tls": "verified", "ca_file": authority.certificate} if tls else {}
        error = refusal(site, **options, password="a wrong guess")
        assert "authentication" in error.lower() and "a wrong guess" not in error
        check_tail_and_receiver(unread, **options, password_file=file)


def test_a_stream_needs_a_granted_connection_and_shows_no_password(broker, tmp_path):
    topic = broker.create("clicks")
    topic.send([{"ts": "2024-01-01T00:00:00", "page": page} for page in range(3)])
    with Front(broker, mechanism="PLAIN") as front, Tenants(tmp_path / "home") as tenants:
        root, ann, bob = tenants.root, tenants.ann, tenants.bob
        login = {"brokers": front.address, "sasl_mechanism": "PLAIN", "user": USER, "password": PASSWORD}

        def create(name, **options):
            options |= {"topic": "clicks", "timestamp": "ts"}
            return f"CREATE STREAM {name} {COLUMNS} FROM KAFKA OPTIONS {listed(options)}"

        root.run(f"CREATE CONNECTION bus TYPE KAFKA OPTIONS {listed(login)}", create("direct", **login))
        ann.run("CREATE DATABASE web", "USE web")
        ann.refused(create("clicks", **login), number=FORBIDDEN)
        ann.refused(create("clicks", connection="bus"), "bus")
        root.run("GRANT USAGE ON CONNECTION bus TO USER ann")
        ann.refused(create("clicks", connection="bus", brokers=broker.address))
        ann.run(create("clicks", connection="bus"))
        ann.refused(f"ALTER STREAM clicks SET OPTIONS (brokers = '{broker.address}')")
        root.refused("DROP CONNECTION bus", "clicks")

        pages = "SELECT page FROM web.clicks ORDER BY page"
        bob.refused(pages)
        assert bob.run("SELECT * FROM system.streams") == []
        ann.run("GRANT SELECT ON TABLE clicks TO USER bob")
        assert bob.column(pages) == [0, 1, 2]
        ann.run("CREATE ROW FILTER some ON clicks TO USER bob USING (page > 0)")
        assert bob.column(pages) == [1, 2]
        ann.run("INSERT INTO clicks_rejected (event) VALUES ('x')", "GRANT SELECT ON clicks_rejected TO bob")
        assert bob.run("SELECT event FROM web.clicks_rejected") == []
        root.run(
            f"CREATE CONNECTION other TYPE KAFKA OPTIONS {listed(login)}",
            create("web.roots", connection="bus"),
        )
        ann.refused("ALTER STREAM roots SET OPTIONS (connection = 'other')", "other")
        for change in ("PAUSE", "REBALANCE", "RESTART FROM LATEST", "SET OPTIONS (grace = '1s')"):
            bob.refused(f"ALTER STREAM web.clicks {change}", number=FORBIDDEN)
        bob.refused("DROP STREAM web.clicks", number=FORBIDDEN)
        root.run("REVOKE USAGE ON CONNECTION bus FROM USER ann")
        bob.refused(pages, "connection")
        ann.run("DROP STREAM clicks CASCADE")
        assert bob.run("SELECT event FROM web.clicks_rejected") == []
        assert ann.column("SELECT event FROM clicks_rejected") == ["x"]

        for query in (
            "SHOW CONNECTIONS",
            "SHOW STREAMS",
            "SHOW CREATE TABLE direct",
            "EXPLAIN SELECT * FROM direct",
            "SELECT * FROM system.queries",
        ):
            shown = root.run(query)
            assert shown and PASSWORD not in str(shown), query
    logs = list(tenants.home.rglob("*.log"))
    assert logs and not [it for it in logs if PASSWORD in it.read_text()]
