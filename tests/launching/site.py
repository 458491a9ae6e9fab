"""Gateways on one home folder, and the processes that they launch."""

import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness.server import PROGRAM, Gateway
from upkeep.site import wait_until


def refusal(gateway, user="tester"):
    with pytest.raises(RuntimeError) as refused:
        gateway.run("SELECT 1", user=user)
    return str(refused.value)


class Site:
    """When it ends, whatever was launched must end with the gateways."""

    def __init__(self, home):
        self.home, self._gateways = home, ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._gateways.close()
        try:
            self.await_no_process()
        finally:
            for pid in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def start(self, *settings):
        gateway = Gateway(self.home, "engine.threads=2", "job.engine.enabled=false", *settings)
        return self._gateways.enter_context(gateway)

    def processes(self):
        """The arguments of each engine, wrapper and server, by pid. They all name the home folder."""
        found = {}
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                arguments = file.read_text(errors="replace").split("\0")
                if any(f"{self.home}/" in f"{it}/" for it in arguments) and arguments[1] != "serve":
                    found[int(file.parent.name)] = arguments
        return found

    def await_no_process(self):
        wait_until(lambda: not self.processes())

    def engine_pid(self, owner="tester"):
        """As this host knows it, whatever wraps the engine."""
        (pid,) = (
            pid
            for pid, arguments in self.processes().items()
            if arguments[1] == "engine" and f"--owner={owner}" in arguments
        )
        return pid

    def delete_engine(self, engine, *options):
        subprocess.run(
            [PROGRAM, "ctl", "--home", self.home, "delete", "engine", engine["id"], *options], check=True
        )
