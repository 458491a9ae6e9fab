"""A real ZooKeeper server."""

import socket
import subprocess
from pathlib import Path

from harness.certificates import Authority
from harness.daemon import Daemon, free_ports


def _serves(connection: socket.socket) -> bool:
    connection.sendall(b"srvr")
    return b"Mode:" in connection.makefile("rb").read()


class ZooKeeper(Daemon):
    """On a free loopback port. With an authority, `address` takes only TLS with one of its certificates."""

    def __init__(self, folder: Path, authority: Authority | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        port, tls_port = free_ports(2)
        self.address, settings = f"127.0.0.1:{tls_port if authority else port}", []
        if authority:
            identity, store = authority.issue("zookeeper"), folder / "identity.pem"
            store.write_text(identity.key.read_text() + identity.certificate.read_text())
            settings = [
                "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
                "secureClientPortAddress=127.0.0.1",
                f"secureClientPort={tls_port}",
                f"ssl.keyStore.location={store}",
                f"ssl.trustStore.location={authority.certificate}",
            ]
        script = Path(__file__).parents[1] / "zookeeper"
        self.process = subprocess.Popen([str(script), str(folder), str(port), "1", *settings])
        self._await_port(port, folder / "log", _serves)
