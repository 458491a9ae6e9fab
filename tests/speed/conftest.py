import pytest

from speed.facts import TABLES
from upkeep.site import Site


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path / "home") as started:
        yield started


@pytest.fixture
def large(site):
    """With TABLES."""
    site.run(*TABLES)
    return site
