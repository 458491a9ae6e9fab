"""A real PgBouncer, which gives PostgreSQL's sessions to its clients one transaction at a time."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.daemon import Daemon, free_ports

# Where tests/setup.sh unpacks it.
_PROGRAM = (
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cubegate/pgbouncer/usr/sbin/pgbouncer"
)


class PgBouncer(Daemon):
    """On a free loopback port, in front of the database `postgres`."""

    def __init__(self, server_port: int, user: str, password: str) -> None:
        # It does not run as root, and no other account can enter pytest's folders.
        self._folder, (self.port,) = Path(tempfile.mkdtemp(prefix="cubegate-pgbouncer-")), free_ports(1)
        lines = ["[databases]", f"postgres = host=127.0.0.1 port={server_port}", "[pgbouncer]"]
        lines += ["listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="]
        lines += ["pool_mode = transaction", "auth_type = scram-sha-256", "auth_file = users"]
        if os.geteuid() == 0:
            lines.append("user = nobody")
            os.chown(self._folder, pwd.getpwnam("nobody").pw_uid, -1)
        (self._folder / "users").write_text(f'"{user}" "{password}"\n')
        (self._folder / "settings").write_text("\n".join(lines) + "\n")
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen([_PROGRAM, "settings"], cwd=self._folder, stderr=log)
        self._await_port(self.port, self._folder / "log", lambda _: True)

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)
