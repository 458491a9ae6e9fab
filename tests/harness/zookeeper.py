"""A real ZooKeeper server, or several."""

import io
import random
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

from harness.certificates import Authority
from harness.daemon import Daemon, free_ports

_SCRIPT = Path(__file__).parents[1] / "zookeeper"
_GET_CHILDREN, _CLOSE_SESSION = 8, -11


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
        self.process = subprocess.Popen([str(_SCRIPT), str(folder), str(port), "1", *settings])
        self._await_port(port, folder / "log", _serves)


def _lasting_ports() -> Iterator[int]:
    """Below the range from which the system hands out ports, so that none is taken while its node is down."""
    for port in random.sample(range(12_000, 32_000), 1000):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


class Node(Daemon):
    """A member of an ensemble. It can be started again after `stop`."""

    def __init__(self, folder: Path, number: int, port: int, peers: list[str]) -> None:
        self.port, self._log = port, folder / "log"
        self._command = [str(_SCRIPT), str(folder), str(port), str(number), *peers]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self._command)

    def await_quorum(self) -> None:
        self._await_port(self.port, self._log, _serves)


class Ensemble:
    def __init__(self, folder: Path, size: int = 3) -> None:
        ports, numbers = islice(_lasting_ports(), 3 * size), range(1, size + 1)
        peers = [f"server.{it}=127.0.0.1:{next(ports)}:{next(ports)}" for it in numbers]
        self.nodes = [Node(folder / str(it), it, next(ports), peers) for it in numbers]
        self.address = ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.stop()

    def await_quorum(self) -> None:
        """Until every node serves."""
        for node in self.nodes:
            node.await_quorum()

    def paths(self) -> list[str]:
        """Of all znodes but ZooKeeper's own."""
        with socket.create_connection(("127.0.0.1", self.nodes[0].port), timeout=30) as connection:
            replies = connection.makefile("rb")

            def call(request: bytes) -> io.BytesIO:
                connection.sendall(len(request).to_bytes(4) + request)
                if not (size := replies.read(4)):
                    raise ConnectionError("ZooKeeper has hung up")
                return io.BytesIO(replies.read(int.from_bytes(size)))

            def below(path: str) -> Iterator[str]:
                name = (path or "/").encode()
                reply = call(struct.pack(f">iii{len(name)}s?", 1, _GET_CHILDREN, len(name), name, False))
                # After the header. A node that has gone meanwhile has nothing there.
                reply.seek(16)
                for _ in range(int.from_bytes(reply.read(4))):
                    child = f"{path}/{reply.read(int.from_bytes(reply.read(4))).decode()}"
                    if child != "/zookeeper":
                        yield child
                        yield from below(child)

            call(struct.pack(">iqiqi16x", 0, 0, 30_000, 0, 16))
            found = list(below(""))
            call(struct.pack(">ii", 1, _CLOSE_SESSION))
            return found
