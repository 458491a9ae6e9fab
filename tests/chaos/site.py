"""Two gateways, each with a home of its own as on two hosts, and the engines that they launch."""

import json
import os
import secrets
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Self

from chaos.failures import LOST, Failure
from chaos.waiting import PATIENCE
from faults.deployment import Engine
from harness.server import PROGRAM, Gateway

TENANTS, ADMINISTRATOR = ["ann", "bob", "cyd"], "eve"
PASSWORDS = {user: secrets.token_hex(8) for user in (*TENANTS, ADMINISTRATOR)}
HOSTS = ["a", "b"]
# The campaign only freezes this gateway and this tenant's engine, so that they live long enough to leak.
LASTING_HOST, LASTING_TENANT = "a", "ann"
ENGINE_MEGABYTES = 256
# The timeouts are shorter than the longest faults, so that each of them runs out now and then.
SETTINGS = [
    "authentication=FILE",
    f"server.administrators={ADMINISTRATOR}",
    f"engine.memory={ENGINE_MEGABYTES}MB",
    "engine.threads=2",
    "___cyd___.engine.mode=query",
    "job.step.rows=100",
    "job.max.parallel=4",
    "job.lease.timeout=4s",
    "ha.zookeeper.session.timeout=4s",
    "ha.zookeeper.connection.timeout=5s",
    "session.engine.alive.probe.interval=1s",
    "session.engine.alive.timeout=7s",
    "session.idle.timeout=8s",
    "operation.idle.timeout=8s",
    "cleanup.interval=10s",
    "cleanup.grace=6s",
]


@dataclass
class Launched(Engine):
    share_level: str
    owner: str


class Site:
    def __init__(self, folder: Path, *settings: str) -> None:
        self.homes = {host: folder / host for host in HOSTS}
        self.gateways: dict[str, Gateway] = {}
        self._random = Random()
        users, secret = folder / "users.json", folder / "secret"
        secret.touch(0o600)
        secret.write_text(secrets.token_hex(16))
        lines = [*SETTINGS, f"authentication.file={users}", f"secret.file={secret}", *settings]
        for home in self.homes.values():
            home.mkdir()
            (home / "cubegate-defaults.conf").write_text("\n".join(lines) + "\n")
        for user, password in PASSWORDS.items():
            self._command("user", "add", user, "--password-stdin", text=password)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for gateway in self.gateways.values():
            gateway.process.kill()
            gateway.process.communicate()
        for engine in self.engines():
            engine.kill()

    def _command(self, name: str, *arguments: str, text: str = "") -> str:
        command = [PROGRAM, name, "--home", str(self.homes[LASTING_HOST]), *arguments]
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE)
        if done.returncode:
            raise RuntimeError(f"cubegate {name} {' '.join(arguments)}: {done.stderr}")
        return done.stdout

    def listed(self, kind: str) -> list[dict[str, str]]:
        return list(json.loads(self._command("ctl", "list", kind, "--format", "json")))

    def drain_engine(self, engine: str) -> None:
        self._command("ctl", "delete", "engine", engine)

    def start(self, host: str) -> None:
        """As a service manager would, it tries again while ZooKeeper or the store is away."""
        deadline = time.monotonic() + PATIENCE
        while host not in self.gateways:
            try:
                self.gateways[host] = Gateway(self.homes[host])
            except RuntimeError as error:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"gateway {host} does not start: {str(error)[-500:]}") from None
                time.sleep(1)

    def kill(self, host: str) -> None:
        process = self.gateways.pop(host).process
        process.kill()
        process.communicate()
        if process.returncode != -signal.SIGKILL:
            raise RuntimeError(f"gateway {host} had ended by itself, with status {process.returncode}")

    def running_hosts(self) -> list[str]:
        return [host for host, it in list(self.gateways.items()) if it.process.poll() is None]

    def any_gateway(self) -> Gateway:
        """Never one that has ended, whose ports may be somebody else's by now."""
        if running := [it for it in list(self.gateways.values()) if it.process.poll() is None]:
            return self._random.choice(running)
        raise Failure(LOST, "no gateway runs")

    def engines(self) -> list[Launched]:
        """By the homes in their command lines, since they outlive gateways, and the registry can err."""
        homes, found = {str(home) for home in self.homes.values()}, []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
                if words[0] == "cube-engine" and homes.intersection(words):
                    named = {key: value for key, _, value in (word.partition("=") for word in words)}
                    found.append(Launched(named["--id"], int(pid), named["--share-level"], named["--owner"]))
        return sorted(found, key=lambda it: (it.owner, it.pid))
