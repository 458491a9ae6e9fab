"""The memory that many sessions take in a gateway, and many users in their engines."""

import resource
import time
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from duckdb import DuckDBPyConnection
from pyhive import hive  # type: ignore[import-untyped]

from bench.gateway import REQUIRE, uncached_gateway
from bench.report import require_equal, verdict
from harness import ssb
from harness.server import Gateway, Rows, peak_megabytes, private_megabytes

SESSIONS = 2_000
SESSION_USERS = 20
ENGINES = 100
IDLE_SECONDS = 5


def _queries_in_turn(reference: DuckDBPyConnection, count: int) -> list[tuple[str, str, Rows]]:
    """Each with its name and DuckDB's rows."""
    queries = [(name, query, reference.execute(query).fetchall()) for name, query in ssb.QUERIES.items()]
    return list(islice(cycle(queries), count))


def measure_sessions(home: Path, reference: DuckDBPyConnection) -> None:
    """Each has its own connection and has run a cube query. A new gateway has no other part's peak."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with uncached_gateway(home) as gateway, ExitStack() as connections:
        for number, (name, query, expected) in enumerate(_queries_in_turn(reference, SESSIONS)):
            user, settings = f"busy-{number % SESSION_USERS}", {"cube.routing": "require"}
            connection = hive.connect(gateway.host, gateway.port, username=user, configuration=settings)
            cursor = connections.enter_context(closing(connection)).cursor()
            cursor.execute(query)
            require_equal(name, cursor.fetchall(), expected)
        if (found := len(gateway.listed("session"))) != SESSIONS:
            raise SystemExit(f"Expected {SESSIONS} open sessions, but there are {found}.")
        peak = peak_megabytes(gateway.process.pid)
    figure = f"\n{SESSIONS:,} open sessions of {SESSION_USERS} users take the gateway to {peak:.0f} MB"
    verdict(figure, "under 300 MB", peak < 300)


def measure_idle_engines(gateway: Gateway, reference: DuckDBPyConnection) -> None:
    """Each has answered one cube query, and has had no session for a few seconds."""
    pids = set()
    for number, (name, query, expected) in enumerate(_queries_in_turn(reference, ENGINES)):
        user = f"idle-{number}"
        require_equal(name, gateway.run(REQUIRE, query, user=user)[1].rows, expected)
        pids.add(gateway.engine_pid(user))
    if len(pids) != ENGINES:
        raise SystemExit(f"Expected {ENGINES} engines, but there are {len(pids)}.")
    time.sleep(IDLE_SECONDS)
    sizes = [private_megabytes(pid) for pid in pids]
    figure = f"\n{ENGINES} idle engines hold {median(sizes):.1f} MB of private memory each"
    verdict(f"{figure}, at worst {max(sizes):.1f} MB", "under 40 MB", max(sizes) < 40)
