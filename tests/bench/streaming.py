"""The gateway's memory while a long result passes through it."""

import math
import subprocess
import time

from bench.report import verdict
from harness.server import Gateway, peak_megabytes

ROWS = 50_000_000


def measure(gateway: Gateway) -> None:
    facts = int(str(gateway.run("SELECT COUNT(*) FROM lineorder")[0].rows[0][0]))
    copies = f"generate_series(1, {math.ceil(ROWS / facts)})"
    query = f"SELECT lo_orderkey, lo_orderdate, lo_revenue, lo_shipmode FROM {copies}, lineorder LIMIT {ROWS}"
    started, lines = time.perf_counter(), 0
    with subprocess.Popen(
        gateway.client("tester", "-q", "--format", "csv", "-e", query), stdout=subprocess.PIPE
    ) as client:
        assert client.stdout
        while chunk := client.stdout.read(1 << 20):
            lines += chunk.count(b"\n")
    if client.returncode or lines != ROWS + 1:
        raise SystemExit(f"Expected {ROWS} rows and a header, but {lines} lines came.")
    seconds, peak = time.perf_counter() - started, peak_megabytes(gateway.process.pid)
    verdict(
        f"\n{ROWS:,} rows stream in {seconds:.1f} s, with the gateway at {peak:.0f} MB",
        "under 200 MB",
        peak < 200,
    )
