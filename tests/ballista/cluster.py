"""A scheduler, its executors and a gateway, and how to tell where a plan has run."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from pyhive import hive

from harness.ballista import Executor, Scheduler
from harness.server import Gateway, Rows
from upkeep.site import Site

ON_CLUSTER, IN_ENGINE = "On the cluster at ", "In the engine, not on the cluster:"
NO_FILES = "reads no file"


class Cluster:
    """`settings` are for all of its processes."""

    def __init__(self, folder: Path, *settings: str) -> None:
        self._folder, self._settings = folder, ("cluster.partitions=4", *settings)
        self._parts, self.executors = ExitStack(), []
        self.start_scheduler()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()

    def start_scheduler(self, *settings: str) -> None:
        scheduler = Scheduler(self._folder / "scheduler", *self._settings, *settings)
        self.scheduler = self._parts.enter_context(scheduler)

    def add_executor(self, *settings: str) -> Executor:
        home = self._folder / f"executor-{len(self.executors)}"
        executor = Executor(home, self.scheduler, "engine.threads=1", *self._settings, *settings)
        self.executors.append(self._parts.enter_context(executor))
        return executor

    @property
    def settings(self) -> list[str]:
        """For a gateway."""
        return [*self._settings, *self.scheduler.settings, "job.engine.enabled=false"]

    def add_site(self, *settings: str, home: str = "home") -> Site:
        return self._parts.enter_context(Site(self._folder / home, *self.settings, *settings))


def logged(server: Gateway, query: str, user: str = "tester") -> tuple[Rows, str]:
    """The rows and the log of a query that may use the cluster."""
    login = {"auth": "LDAP", "password": server.password} if server.password else {}
    with closing(hive.connect(server.host, server.port, username=user, **login)) as connection:
        cursor = connection.cursor()
        for statement in ("SET compute = cluster", "SET query.cache.enabled = false", query):
            cursor.execute(statement)
        return cursor.fetchall(), "\n".join(cursor.fetch_logs())


def ran_on_cluster(log: str) -> bool:
    """And never fell back to the engine. That keeps only the plans which read no file."""
    return ON_CLUSTER in log and all(NO_FILES in line for line in log.splitlines() if IN_ENGINE in line)


def last_job(site: Site) -> dict:
    return site.job(site.value("SELECT id FROM system.jobs ORDER BY submitted DESC LIMIT 1"))
