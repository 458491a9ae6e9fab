"""Locations on HDFS, as far as they can be tried without a name node."""

import socket
import time

import pytest

from rights.tenants import FORBIDDEN, Tenants


def table(location, kind="PARQUET"):
    return f"CREATE EXTERNAL TABLE t STORED AS {kind} LOCATION '{location}'"


@pytest.fixture(scope="module")
def address():
    """A port that is bound but does not listen refuses connections, and nobody else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="module")
def site(tmp_path_factory, address):
    allowed = f"___bob___.source.allowed.locations=hdfs://{address}/open"
    with Tenants(tmp_path_factory.mktemp("home"), allowed) as tenants:
        yield tenants


@pytest.mark.parametrize("kind", ["PARQUET", "CSV", "DELTA"])
def test_an_unreachable_name_node_is_named_promptly(site, address, kind):
    started = time.monotonic()
    site.root.refused(table(f"hdfs://{address}/sales", kind), address)
    assert time.monotonic() - started < 15
    assert site.root.run("SHOW TABLES") == []


def test_others_than_administrators_need_the_address_allowed(site, address):
    site.eve.refused(table(f"hdfs://{address}/open"), number=FORBIDDEN)
    for path in ("", "closed", "open-not", "open/../closed"):
        site.bob.refused(table(f"hdfs://{address}/{path}"), "source.allowed.locations", FORBIDDEN)
    assert "source.allowed.locations" not in site.bob.refused(table(f"hdfs://{address}/open/sales"), address)


def test_a_name_node_that_never_answers_is_given_up(site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address, started = f"127.0.0.1:{silent.getsockname()[1]}", time.monotonic()
        site.root.refused(table(f"hdfs://{address}/sales"), address)
    assert 9 < time.monotonic() - started < 19
