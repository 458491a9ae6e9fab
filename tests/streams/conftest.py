from contextlib import ExitStack

import pytest

from harness.kafka import Mock
from streams.clicks import Clicks
from upkeep.site import Site


@pytest.fixture
def broker():
    with Mock() as mock:
        yield mock


@pytest.fixture
def start(tmp_path, broker):
    """Starts a gateway with these settings. It ends before the broker does."""
    with ExitStack() as sites:
        yield lambda *settings, home="home": sites.enter_context(Site(tmp_path / home, *settings))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("shared")) as site:
        yield site


@pytest.fixture
def site(shared, broker):
    """An empty database."""
    shared.run("CREATE DATABASE web")
    shared.session.use("web")
    yield shared
    shared.session.use("default")
    shared.run("DROP DATABASE web CASCADE")


@pytest.fixture
def clicks(site, broker):
    """An empty stream, whose windows stay open."""
    clicks = Clicks(site, broker.create("clicks"))
    clicks.create(brokers=broker.address, grace="1h")
    return clicks
