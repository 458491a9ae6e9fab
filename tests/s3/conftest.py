from contextlib import ExitStack

import pytest

from harness.s3 import Proxy, shared_store
from upkeep.site import SALES, Site


@pytest.fixture
def store():
    return shared_store()


@pytest.fixture
def bucket(store):
    return store.create_bucket()


@pytest.fixture
def warehouse(bucket):
    return f"{bucket}/warehouse"


@pytest.fixture
def proxy(store):
    with Proxy(store) as started:
        yield started


@pytest.fixture
def start(tmp_path, proxy, warehouse):
    """Starts a gateway whose warehouse is behind the proxy. Another `home` is another machine."""
    common = (*proxy.settings, f"warehouse={warehouse}", "job.engine.enabled=false")
    with ExitStack() as sites:
        yield lambda *settings, home="home": sites.enter_context(Site(tmp_path / home, *common, *settings))


@pytest.fixture
def site(start):
    return start()


@pytest.fixture
def shop(site):
    """With SALES, built."""
    site.run(*SALES, "BUILD CUBE c")
    return site
