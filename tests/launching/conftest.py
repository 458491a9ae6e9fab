import pytest

from launching.site import Site


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path / "home") as made:
        yield made
