import bz2
import gzip
import lzma
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pytest

from harness.certificates import Authority
from harness.server import Gateway, quote
from routing.session import Session
from sources.remote import RemoteMySql, RemotePostgres
from sources.shop import ATTACH

COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


class Lake:
    """A folder of files, and the table `t` on it."""

    def __init__(self, session: Session, root: Path) -> None:
        self.session, self.root, self.run = session, root, session.run

    def write(self, name, content):
        """Compresses as the name says."""
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        file.write_bytes(COMPRESSORS.get(file.suffix, bytes)(data))
        return file

    def creation(self, kind, columns="", **options):
        listed = ", ".join(f"{key} = {quote(value)}" for key, value in options.items())
        table = f"CREATE EXTERNAL TABLE t {columns} STORED AS {kind} LOCATION {quote(self.root)}"
        return f"{table} OPTIONS ({listed})" if options else table

    def create(self, kind, columns="", **options):
        self.run("DROP TABLE IF EXISTS t CASCADE", self.creation(kind, columns, **options))

    def rows(self):
        return self.run("SELECT * FROM t ORDER BY 1")

    def read(self, kind, columns="", **options):
        self.create(kind, columns, **options)
        return self.rows()

    def columns(self):
        """As in a column list."""
        described = [row[:2] for row in self.run("DESCRIBE t")]
        return ", ".join(
            dict.fromkeys(f"{name} {kind}" for name, kind in described if name and name[0] != "#")
        )

    def error(self, *statements):
        """Of the first statement that fails."""
        for statement in statements:
            outcome = self.session.attempt(statement)
            assert not outcome.is_breakdown, outcome.error
            if outcome.error_number:
                return outcome.error
        raise AssertionError(f"{statements} gave {outcome.rows}")

    def refusal(self, kind, columns="", **options):
        """Files may be refused when the table is made or when it is read."""
        self.run("DROP TABLE IF EXISTS t CASCADE")
        return self.error(self.creation(kind, columns, **options), "SELECT * FROM t")

    def recreate(self):
        """Makes the table anew from SHOW CREATE TABLE, which must change nothing, and gives that text."""
        before = (self.run("SHOW CREATE TABLE t"), self.columns(), self.rows())
        ((shown,),) = before[0]
        self.run("DROP TABLE t", shown)
        assert (self.run("SHOW CREATE TABLE t"), self.columns(), self.rows()) == before
        return shown

    def build(self):
        """The cube `c`, with a segment for each month."""
        self.run("CREATE CUBE c FROM t DIMENSIONS (day) MEASURES (SUM(q)) PARTITION BY day", "BUILD CUBE c")

    def standing(self):
        """The route and answer of SUM(q), and the months whose segments are stale."""
        query = "SELECT day, SUM(q) FROM t GROUP BY day ORDER BY day"
        answer = self.run(query)
        ((route,),) = self.run("SELECT route FROM system.queries ORDER BY started DESC LIMIT 1")
        assert answer == self.run("SET cube.routing = off", query)
        self.run("SET cube.routing = auto")
        shown = self.session.attempt("SHOW SEGMENTS FROM c")
        names = [column[0] for column in shown.columns]
        segments = [dict(zip(names, row, strict=True)) for row in shown.rows]
        stale = sorted({it["range_start"].month for it in segments if it["status"] != "ready"})
        return route, sum(total for _, total in answer), stale


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("home"), "engine.threads=2") as started:
        yield started


@pytest.fixture(scope="module")
def session(gateway):
    with Session(gateway, "auto") as session:
        yield session


@pytest.fixture
def lake(session, tmp_path):
    root = tmp_path / "data"
    root.mkdir()
    yield Lake(session, root)
    session.run("SET cube.routing = auto", "DROP TABLE IF EXISTS t CASCADE")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def remotes(tmp_path_factory, authority, session):
    """By the names of their connections. Their certificate is for 127.0.0.1 but not for localhost."""
    identity = authority.issue("server", "IP:127.0.0.1")
    with ExitStack() as started:
        found = {
            name: started.enter_context(kind(tmp_path_factory.mktemp(name), identity))
            for name, kind in (("pg", RemotePostgres), ("my", RemoteMySql))
        }
        for name, remote in found.items():
            remote.name = name
            session.run(remote.connection(name))
        yield found


@pytest.fixture(params=["pg", "my"])
def remote(request, remotes, session):
    yield remotes[request.param]
    session.run("SET cube.routing = auto", "SET query.cache.enabled = false", "SET TIME ZONE 'UTC'")
    session.run("USE default", "DROP DATABASE IF EXISTS shop CASCADE", "DROP DATABASE IF EXISTS own CASCADE")
    for each in remotes.values():
        each.clear()


@pytest.fixture
def attach(remote, session):
    """Runs statements on the server, and then uses its database. The database `own` is for other tables."""

    def run(*statements):
        remote.run(*statements)
        session.run("CREATE DATABASE own", ATTACH.format(remote.name), "USE shop")

    return run
