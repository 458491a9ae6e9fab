"""Sends a suite in the sqllogictest format through Cubegate, and counts what becomes of its queries.

Set-up loses its constraints and indexes. Queries are sent as they are written. A mismatch counts as
"dialect" only if DuckDB, on the same tables, gives our answer under our rules. "Accepted" means that
the file expects an error. The exit status is 1 after a wrong row or an internal error.
"""

import argparse
import contextlib
import multiprocessing
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.queues import SimpleQueue
from pathlib import Path

from harness.server import Gateway
from suites.client import Client
from suites.records import Flavour
from suites.report import FileReport, Tally, full_report
from suites.runner import Job, run_file
from suites.verdicts import Kind

_REASONS_PRINTED = 10
# Each worker process has its own.
_client: Client


def _start_worker(ports: "SimpleQueue[int]", timeout: float) -> None:
    global _client
    _client = Client(ports.get(), timeout)


def _work(job: Job) -> FileReport:
    return run_file(job, _client)


def _run(jobs: list[Job], workers: int, timeout: float, settings: list[str]) -> Iterator[FileReport]:
    """Each worker has a gateway of its own, so that a crash is blamed on the query that caused it."""
    context = multiprocessing.get_context("fork")
    ports: SimpleQueue[int] = context.SimpleQueue()
    with contextlib.ExitStack() as stack:
        for _ in range(workers):
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            ports.put(stack.enter_context(Gateway(home, *settings)).mysql_port)
        pool = ProcessPoolExecutor(workers, context, _start_worker, (ports, timeout))
        stack.callback(pool.shutdown, cancel_futures=True)
        yield from pool.map(_work, jobs)


def _shares(files: list[Path], sample: int, seed: int) -> Counter[Path]:
    """Divides a sample among the files by their numbers of queries, without parsing them."""
    counts = [(b"\n" + it.read_bytes()).count(b"\nquery ") for it in files]
    size = min(sample, sum(counts))
    return Counter(random.Random(seed).sample(files, size, counts=counts) if size else [])


def _jobs(options: argparse.Namespace) -> list[Job]:
    folder: Path = options.folder
    found = sorted(it for it in folder.rglob("*") if it.suffix in (".test", ".slt") and it.is_file())
    names = {it: str(it.relative_to(folder)) for it in found}
    files = [it for it in found if re.search(options.only, names[it])]
    shares: dict[Path, int | None] = dict.fromkeys(files)
    if options.sample is not None:
        shares = dict(sorted(_shares(files, options.sample, options.seed).items()))
    return [
        Job(it, names[it], options.flavour, options.engine, options.timeout, share, options.seed)
        for it, share in shares.items()
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tests/suite", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="it has .test or .slt files, at any depth")
    add("--only", default="", metavar="REGEX", help="run just the files with such a path")
    add("--flavour", type=Flavour, choices=list(Flavour), default=Flavour.SQLITE, help="of the results")
    add("--engine", default="cubegate", metavar="NAME", help="the name that skipif and onlyif test")
    add("--sample", type=int, metavar="N", help="run N of the queries that are meant for this engine")
    add("--seed", type=int, default=0, metavar="S")
    add("--workers", type=int, default=1)
    add("--timeout", type=float, default=10, metavar="SECONDS", help="for each statement (default: 10)")
    add("--report", type=Path, metavar="FILE", help="write every reason and failure to it, as SQL")
    add("-c", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="a setting")
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.workers < 1 or options.timeout <= 0 or (options.sample or 0) < 0:
        parser.error("--workers, --timeout and --sample must be positive")
    jobs = _jobs(options)
    if not jobs:
        parser.error("there are no such queries")
    tally, files = Tally(), []
    try:
        for file in _run(jobs, min(options.workers, len(jobs)), options.timeout, options.settings):
            tally.add(file.tally)
            files.append(file)
            print(
                f"{len(files)}/{len(jobs)} {file.name}: {file.tally.total(Kind.WRONG)} wrong", file=sys.stderr
            )
    finally:
        # A long run that is interrupted still tells what it found.
        if options.report:
            options.report.write_text(full_report(tally, options.settings, files))
        print(tally.summary(_REASONS_PRINTED))
    raise SystemExit(1 if tally.total(Kind.WRONG) or tally.total(Kind.INTERNAL) else 0)


if __name__ == "__main__":
    main()
