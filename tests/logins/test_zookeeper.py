"""TLS to a real ZooKeeper, which asks for the client's certificate too."""

import pytest

from faults.deployment import Deployment
from harness.zookeeper import ZooKeeper
from logins.hive_clients import pyhive
from logins.login import Login


@pytest.fixture(scope="module")
def settings(tmp_path_factory, authority):
    identity = authority.issue("client-of-zookeeper")
    with ZooKeeper(tmp_path_factory.mktemp("zookeeper"), authority) as zookeeper:
        yield [
            f"ha.addresses={zookeeper.address}",
            "ha.zookeeper.ssl.enabled=true",
            f"ha.zookeeper.ssl.certificate={identity.certificate}",
            f"ha.zookeeper.ssl.key={identity.key}",
            f"ssl.trusted.certificates={authority.certificate}",
        ]


def test_gateways_and_engines_find_each_other(launch, settings, tmp_path):
    engine, options = "SELECT id FROM system.engine", {"authentication": "NONE", "home": tmp_path}
    # The deployment ends the engine, which outlives its gateways.
    with Deployment(tmp_path), launch(*settings, **options) as one, launch(*settings, **options) as other:
        assert pyhive(one, Login(), engine) == pyhive(other, Login(), engine)
        assert not (tmp_path / "registry").exists()


@pytest.mark.parametrize(
    "change",
    [
        "ssl.trusted.certificates={other}",
        "ha.zookeeper.ssl.certificate=",
        "ha.zookeeper.ssl.enabled=false",
    ],
    ids=["untrusted", "no-certificate", "plain"],
)
def test_a_gateway_does_not_start_unless_both_sides_trust(start, settings, other_authority, change):
    with pytest.raises(RuntimeError, match="ZooKeeper"):
        start(
            *settings, "ha.zookeeper.connection.timeout=1s", change.format(other=other_authority.certificate)
        )


def test_tls_needs_authorities(start, settings):
    with pytest.raises(RuntimeError, match="TLS to ZooKeeper needs ssl.trusted.certificates"):
        start(*settings, "ssl.trusted.certificates=")
