import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import pytest

from faults.deployment import Deployment, wait_until


@pytest.fixture(scope="session")
def zookeeper(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def serves() -> bool:
        assert process.poll() is None, "ZooKeeper has ended"
        try:
            with socket.create_connection(("127.0.0.1", port), timeout=1) as connection:
                connection.sendall(b"srvr")
                return b"Mode:" in connection.makefile("rb").read()
        except OSError:
            return False

    script = Path(__file__).parents[1] / "zookeeper"
    process = subprocess.Popen([script, tmp_path_factory.mktemp("zookeeper"), str(port)])
    try:
        wait_until(serves)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(params=["local", "zookeeper"])
def deployment(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Deployment]:
    """One with each registry. The test starts its gateways."""
    registry = []
    if request.param == "zookeeper":
        registry = [f"ha.addresses={request.getfixturevalue('zookeeper')}", f"ha.namespace=n{uuid4().hex}"]
    with Deployment(tmp_path / "home", *registry) as made:
        yield made
