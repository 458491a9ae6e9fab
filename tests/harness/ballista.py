"""Ballista's scheduler and executors, as `cubegate cluster` runs them."""

import re
import subprocess
from pathlib import Path

from harness.daemon import Daemon
from harness.server import PROGRAM


class _Node(Daemon):
    def __init__(self, role: str, home: Path, *settings: str) -> None:
        home.mkdir(parents=True, exist_ok=True)
        options = [part for it in (f"cluster.{role}.bind.port=0", *settings) for part in ("-c", it)]
        self.home, self.log = home, home / f"{role}.log"
        with self.log.open("a") as log:
            command = [PROGRAM, "cluster", role, "--home", str(home), *options]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        assert self.process.stdout
        line = self.process.stdout.readline().decode()
        listening = re.fullmatch(rf"The {role} is listening on (.*:(\d+))\n", line)
        if not listening:
            self.stop()
            raise RuntimeError(f"the {role} did not start: {line}{self.log.read_text()}")
        self.address, self.port = listening[1], int(listening[2])

    def stop(self) -> None:
        """As kill -9."""
        self.process.kill()
        self.process.wait()
        assert self.process.stdout
        self.process.stdout.close()


class Scheduler(_Node):
    """On a free loopback port. `settings` send even the smallest plans to it."""

    def __init__(self, home: Path, *settings: str) -> None:
        super().__init__("scheduler", home, *settings)
        self.settings = [f"cluster.scheduler={self.address}", "cluster.minimum.size=0"]


class Executor(_Node):
    def __init__(self, home: Path, scheduler: Scheduler, *settings: str) -> None:
        super().__init__("executor", home, f"cluster.scheduler={scheduler.address}", *settings)
