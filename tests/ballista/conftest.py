import pytest

from ballista.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    """It has no executor yet, and soon gives up on one that is gone."""
    with Cluster(tmp_path, "cluster.timeout=6s") as started:
        yield started
