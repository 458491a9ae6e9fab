from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import pytest

from faults.deployment import Deployment
from harness.zookeeper import ZooKeeper


@pytest.fixture(scope="session")
def zookeeper(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with ZooKeeper(tmp_path_factory.mktemp("zookeeper")) as started:
        yield started.address


@pytest.fixture(params=["local", "zookeeper"])
def deployment(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Deployment]:
    """One with each registry. The test starts its gateways."""
    registry = []
    if request.param == "zookeeper":
        registry = [f"ha.addresses={request.getfixturevalue('zookeeper')}", f"ha.namespace=n{uuid4().hex}"]
    with Deployment(tmp_path / "home", *registry) as made:
        yield made
