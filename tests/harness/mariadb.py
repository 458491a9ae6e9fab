"""A real MariaDB server, to compare values and speed with."""

import getpass
import socket
import subprocess
from pathlib import Path
from typing import Self


def client(port: int, user: str, *options: str) -> list[str]:
    """The command line of `mariadb`, for this server or for a gateway."""
    login = ["--host=127.0.0.1", f"--port={port}", f"--user={user}"]
    return ["mariadb", "--no-defaults", *login, "--default-character-set=utf8mb4", *options]


class MariaDb:
    """A server on a free loopback port. Its user root has no password. It reads files only in `folder`."""

    def __init__(self, folder: Path, *options: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        common = ["--no-defaults", f"--datadir={folder / 'data'}", "--skip-name-resolve"]
        common += [f"--user={getpass.getuser()}", f"--tmpdir={folder}"]
        install = [
            "mariadb-install-db",
            *common,
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ]
        installed = subprocess.run(install, capture_output=True, text=True)
        if installed.returncode:
            raise RuntimeError(f"MariaDB's data folder was not made: {installed.stdout}{installed.stderr}")

        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port: int = free.getsockname()[1]
        # The socket's path is relative to the data folder, since a long one is refused.
        listen = ["--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket"]
        # Text compares by its bytes, as in Cubegate.
        text = ["--character-set-server=utf8mb4", "--collation-server=utf8mb4_nopad_bin"]
        # Nobody reads the log once the server is ready, so it has to stay shorter than a pipe.
        command = ["mariadbd", *common, *listen, *text, "--log-warnings=0", f"--secure-file-priv={folder}"]
        self.process = subprocess.Popen(
            [*command, "--default-time-zone=+00:00", *options], stderr=subprocess.PIPE, text=True
        )
        assert self.process.stderr
        log = ""
        while "ready for connections" not in log:
            if not (line := self.process.stderr.readline()):
                raise RuntimeError(f"MariaDB did not start: {log}")
            log += line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def run(self, *statements: str) -> str:
        """Runs statements in one session, and gives their rows as lines."""
        command = client(self.port, "root", "--batch", "--skip-column-names")
        return subprocess.check_output(command, input=";\n".join(statements), encoding="utf-8")

    def load_time_zones(self, *names: str) -> None:
        for name in names:
            command = ["mariadb-tzinfo-to-sql", f"/usr/share/zoneinfo/{name}", name]
            self.run("USE mysql", subprocess.check_output(command, text=True))
