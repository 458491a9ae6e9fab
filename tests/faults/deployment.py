"""Gateways on one home, and the means to kill and freeze their engines."""

import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self, TypeVar

import pymysql

from harness.server import Gateway

PATIENCE = 120
# MySQL's number for a statement that did nothing, and can be tried again.
CONFLICT = 1213

Rows = list[tuple[Any, ...]]
T = TypeVar("T")


def wait_until(find: Callable[[], T | None], pause: float = 0.02) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return found


class Refusal(Exception):
    def __init__(self, statement: str, number: int, message: str) -> None:
        super().__init__(f"{message} ({number})\nin: {statement}")
        self.number, self.message = number, message


@dataclass
class Engine:
    id: str
    pid: int

    def is_running(self) -> bool:
        """The pid alone could have been used again."""
        try:
            return f"--id={self.id}".encode() in Path(f"/proc/{self.pid}/cmdline").read_bytes()
        except OSError:
            return False

    def kill(self) -> None:
        if self.is_running():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        wait_until(lambda: not self.is_running(), pause=0.002)

    def processor_seconds(self) -> float:
        return int(Path(f"/proc/{self.pid}/stat").read_text().split()[13]) / os.sysconf("SC_CLK_TCK")

    def freeze(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        wait_until(self._stands_still, pause=0.002)

    def wake(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def _stands_still(self) -> bool:
        """A thread first finishes the system call that it is in."""
        with suppress(FileNotFoundError, ProcessLookupError):
            threads = Path(f"/proc/{self.pid}/task").glob("*/stat")
            return all(thread.read_text().rpartition(") ")[2].startswith("T") for thread in threads)
        return False

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.freeze()
        try:
            yield
        finally:
            self.wake()


@dataclass
class Job:
    state: str
    engine: str
    attempts: int
    error: str | None
    log: str


class Session:
    """On the MySQL port, so that it lasts and each statement costs the client little."""

    def __init__(self, gateway: Gateway, user: str) -> None:
        self._connection = pymysql.connect(
            host=gateway.host,
            port=gateway.mysql_port,
            user=user,
            ssl_disabled=True,
            autocommit=True,
            read_timeout=PATIENCE,
        )
        self.engine = Engine(*self.run("SET sql.dialect = hive", "SELECT id, pid FROM system.engine")[0])

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()

    def run(self, *statements: str) -> Rows:
        """Gives the rows of the last statement."""
        with self._connection.cursor() as cursor:
            for statement in statements:
                try:
                    cursor.execute(statement)
                except pymysql.MySQLError as error:
                    raise Refusal(statement, *error.args) from None
            return list(cursor.fetchall())

    def submit(self, statement: str) -> str:
        return str(self.run(f"{statement} ASYNC")[0][0])

    def job(self, job: str) -> Job:
        return Job(
            *self.run(f"SELECT state, engine, attempts, error, log FROM system.jobs WHERE id = '{job}'")[0]
        )

    def ended(self, job: str) -> Job:
        wait_until(lambda: self.job(job).state not in ("pending", "running"), pause=0.05)
        return self.job(job)


class Deployment:
    # One step for each file's month. No gateway may kill a frozen engine, and none is left behind for long.
    SETTINGS = ("job.step.rows=1", "session.engine.alive.timeout=10m", "session.engine.idle.timeout=2m")

    def __init__(self, home: Path, *registry: str) -> None:
        self.home, self.warehouse, self._registry = home, home / "warehouse", registry
        self._parts = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()
        # With ZooKeeper they outlive the gateways.
        for engine in self.engines():
            engine.kill()

    def start(self, *settings: str) -> None:
        """Starts a gateway, which takes the sessions from now on."""
        self.gateway = self._parts.enter_context(
            Gateway(self.home, *self._registry, *self.SETTINGS, *settings)
        )

    def session(self, user: str) -> Session:
        session = Session(self.gateway, user)
        self._parts.callback(session.close)
        return session

    def engines(self, share_level: str = r"\w+") -> list[Engine]:
        """Those that run. They come from their logs, since the registry may be behind, or gone."""
        logs = "".join(file.read_text() for file in (self.home / "logs").glob("engine-*.log"))
        launched = re.findall(rf"Launching engine (\S+) for {share_level} \S+ as process (\d+)\n", logs)
        return list(filter(Engine.is_running, (Engine(name, int(pid)) for name, pid in launched)))

    def job_engine(self) -> Engine:
        return wait_until(lambda: self.engines("JOB"))[0]

    def log(self, job: str) -> list[str]:
        """From the file, since a query would take longer than a step."""
        try:
            return (self.warehouse / "jobs" / f"{job}.log").read_text().splitlines()
        except FileNotFoundError:
            return []

    def await_log(self, job: str, holds: Callable[[list[str]], bool]) -> None:
        wait_until(lambda: holds(self.log(job)), pause=0.001)

    def await_step(self, job: str, engine: Engine) -> None:
        """Until this engine has finished one."""
        self.await_log(job, lambda log: "committed" in "".join(log).partition(f"in engine {engine.id}")[2])

    def await_readiness(self, status: int, reason: str = "") -> None:
        def holds() -> bool:
            with closing(HTTPConnection(self.gateway.host, self.gateway.http_port)) as connection:
                connection.request("GET", "/ready")
                answer = connection.getresponse()
                return answer.status == status and reason in answer.read().decode()

        wait_until(holds, pause=0.1)

    def commits(self) -> list[int]:
        names = (file.stem for file in (self.warehouse / "catalog").glob("*.json"))
        return sorted(int(name) for name in names if name.isdigit())

    def files(self, area: str) -> set[Path]:
        """Those of `tables` or `cubes`."""
        return {Path(folder, name) for folder, _, names in os.walk(self.warehouse / area) for name in names}
