from contextlib import ExitStack

import pytest

from upkeep.site import SALES, Site


@pytest.fixture
def start(tmp_path):
    """Starts a gateway with these settings. Another `home` is another deployment."""
    with ExitStack() as sites:
        yield lambda *settings, home="home": sites.enter_context(Site(tmp_path / home, *settings))


@pytest.fixture
def site(start):
    return start()


@pytest.fixture
def shop(site):
    """With SALES, built."""
    site.run(*SALES, "BUILD CUBE c")
    return site
