"""Runs the executable that the variable CUBEGATE names."""

import json
import os
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

PROGRAM = os.environ["CUBEGATE"]

Rows = list[tuple[object, ...]]


@dataclass
class Answer:
    rows: Rows
    milliseconds: float


def quote(text: object) -> str:
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def _megabytes(file: str, *fields: str) -> float:
    """The sum of these fields of a file in /proc."""
    values = dict(line.split(":", 1) for line in Path(file).read_text().splitlines())
    return sum(int(values[field].split()[0]) for field in fields) * 1024 / 1e6


def peak_megabytes(pid: int) -> float:
    return _megabytes(f"/proc/{pid}/status", "VmHWM")


def anonymous_megabytes(pid: int) -> float:
    return _megabytes(f"/proc/{pid}/status", "RssAnon")


def private_megabytes(pid: int) -> float:
    return _megabytes(f"/proc/{pid}/smaps_rollup", "Private_Clean", "Private_Dirty")


def answers_in(output: str, log: str, count: int) -> list[Answer]:
    """From what `cubegate sql --format json` has printed."""
    results = iter(output.split("]\n"))
    answers = []
    for outcome, time, unit in re.findall(r"^(Done|\d.*) \(([\d.]+) (m?s)\)$", log, re.MULTILINE):
        objects = json.loads(next(results) + "]") if outcome.endswith(("row", "rows")) else []
        answers.append(
            Answer([tuple(it.values()) for it in objects], float(time) * (1000 if unit == "s" else 1))
        )
    if len(answers) != count:
        raise RuntimeError(f"expected {count} outcomes in: {log}")
    return answers


class Server:
    """A gateway or an engine, as `cubegate sql` sees it."""

    def __init__(self, address: str, password: str = "") -> None:
        self.address, self.password = address, password

    def client(self, user: str, *options: str) -> list[str]:
        return [PROGRAM, "sql", "-u", self.address, "-n", user, *options]

    def run(self, *statements: str, user: str = "tester") -> list[Answer]:
        """Runs statements in one session of `cubegate sql`, which times each up to its last row."""
        script = "\n;".join(statements)
        command = self.client(user, "--format", "json")
        environment = {**os.environ, "CUBEGATE_PASSWORD": self.password}
        done = subprocess.run(command, input=script, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return answers_in(done.stdout, done.stderr, len(statements))


class Gateway(Server):
    """A gateway on a free loopback port."""

    def __init__(self, home: Path, *settings: str) -> None:
        home.mkdir(parents=True, exist_ok=True)
        options = [part for it in ("frontend.thrift.binary.bind.port=0", *settings) for part in ("-c", it)]
        self.home, log_file = home, home / "gateway.log"
        with log_file.open("a") as log:
            command = [PROGRAM, "serve", "--home", str(home), *options]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        assert self.process.stdout
        ports: dict[str, int] = {}
        while "HiveServer2" not in ports:
            listening = re.fullmatch(r"(\w+) is listening on .*:(\d+)\n", self.process.stdout.readline())
            if not listening:
                raise RuntimeError(f"the gateway did not start: {log_file.read_text()}")
            ports[listening[1]] = int(listening[2])
        self.host, self.port, self.http_port = "127.0.0.1", ports["HiveServer2"], ports.get("HTTP")
        self.mysql_port = ports.get("MySQL", 0)
        super().__init__(f"{self.host}:{self.port}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGINT)
        self.process.communicate()

    def engine_pid(self, user: str = "tester") -> int:
        return int(str(self.run("SELECT pid FROM system.engine", user=user)[0].rows[0][0]))

    def listed(self, kind: str) -> list[dict[str, str]]:
        """What `cubegate ctl list` finds in the home folder's registry."""
        command = [PROGRAM, "ctl", "--home", str(self.home), "list", kind, "--format", "json"]
        return list(json.loads(subprocess.check_output(command)))

    def engine(self, user: str = "tester") -> Server:
        """The user's engine, reached without the gateway."""
        pid = self.engine_pid(user)
        (address,) = (it["address"] for it in self.listed("engine") if int(it["pid"]) == pid)
        return Server(address, (self.home / "secret").read_text())
