"""What the servers of other makers have in common."""

import random
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Self

_claims = ExitStack()


def free_ports(count: int) -> list[int]:
    """Ports that stay free while their server is starting or down.

    They lie below the range that the system hands out. This process holds the UDP port of each number, so
    that other tests pass it over.
    """
    candidates = random.SystemRandom().sample(range(12_000, 32_000), 1000)
    return list(islice(filter(_claim, candidates), count))


def _claim(port: int) -> bool:
    with suppress(OSError):
        _claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()
        return True
    return False


class Daemon:
    process: subprocess.Popen[bytes]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def _await_port(self, port: int, log: Path, serves: Callable[[socket.socket], bool]) -> None:
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1) as connection:
                if serves(connection):
                    return
            time.sleep(0.02)
        self.stop()
        raise RuntimeError(f"{type(self).__name__} did not start: {log.read_text()}")
