"""Gateways with a mount namespace of their own, in which a test changes files but not the machine."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from harness import server


@contextmanager
def mounted(folder: Path, *arguments: object) -> Iterator[None]:
    """Gateways that start meanwhile first run `mount` with these arguments, from a launcher in `folder`."""
    mount = shlex.join(["mount", *map(str, arguments)])
    inside = shlex.join(["unshare", "-rm", "sh", "-c", f'{mount} && exec "$0" "$@"', server.PROGRAM])
    launcher = folder / "launcher"
    launcher.write_text(f'#!/bin/sh\nexec {inside} "$@"\n')
    launcher.chmod(0o755)
    with patch.object(server, "PROGRAM", str(launcher)):
        yield


def seen_by(gateway: server.Gateway, path: Path) -> Path:
    return Path(f"/proc/{gateway.process.pid}/root{path}")
