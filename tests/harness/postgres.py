"""A real PostgreSQL server."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness.certificates import Identity
from harness.daemon import Daemon, free_ports

# Where tests/setup.sh unpacks it, unless it is installed.
_UNPACKED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cubegate/postgresql"
_SERVERS = "usr/lib/postgresql/*/bin/postgres"


class Postgres(Daemon):
    """On a free loopback port, where every user needs a password. With an identity it also takes TLS."""

    def __init__(self, identity: Identity | None = None) -> None:
        # PostgreSQL does not run as root, and no other account can enter pytest's folders.
        self._folder = Path(tempfile.mkdtemp(prefix="cubegate-postgres-"))
        (self.port,), data, log = free_ports(1), self._folder / "data", self._folder / "log"
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "timezone=UTC", "fsync=off", "jit=off"]
        settings += [f"unix_socket_directories={self._folder}", "log_statement=all"]
        if identity:
            certificate, key = (shutil.copy(it, self._folder) for it in (identity.certificate, identity.key))
            settings += ["ssl=on", f"ssl_cert_file={certificate}", f"ssl_key_file={key}"]

        root = Path("/")
        if not any(root.glob(_SERVERS)):
            # The cache may be closed to that account too.
            root = shutil.copytree(_UNPACKED, self._folder / "programs", symlinks=True)
        self._programs = max(root.glob(_SERVERS)).parent
        self.psql = self._programs / "psql"

        account: dict[str, Any] = {"cwd": self._folder, "env": {}}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            account |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._folder, *self._folder.iterdir()):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)

        install = [str(self._programs / "initdb"), str(data), "--username=postgres", "--no-sync"]
        install += ["--encoding=UTF8", "--locale=C", "--auth-local=trust", "--auth-host=scram-sha-256"]
        installed = subprocess.run(install, capture_output=True, text=True, **account)
        if installed.returncode:
            shutil.rmtree(self._folder)
            raise RuntimeError(f"PostgreSQL's data folder was not made: {installed.stderr}")

        command = [str(self._programs / "postgres"), "-D", str(data), *(f"--{it}" for it in settings)]
        with log.open("a") as output:
            self.process = subprocess.Popen(command, stderr=output, **account)
        self._await_port(self.port, log, lambda _: "ready to accept connections" in self.log())

    def stop(self) -> None:
        # Unlike SIGKILL, this also ends the sessions' processes and frees the shared memory.
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def run(self, *statements: str, database: str = "postgres") -> str:
        """Runs statements or psql's commands in one session, and gives their rows as lines."""
        command = [str(self.psql), f"--host={self._folder}", f"--port={self.port}"]
        command += ["--username=postgres", f"--dbname={database}", "--set=ON_ERROR_STOP=1", "--no-psqlrc"]
        command += ["--quiet", "--no-align", "--tuples-only"]
        script = "\n;\n".join(statements)
        return subprocess.check_output(
            command, input=script, encoding="utf-8", env={"PGCLIENTENCODING": "UTF8"}
        )

    def log(self) -> str:
        """It has every statement."""
        return (self._folder / "log").read_text()
