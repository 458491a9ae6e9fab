"""Reads what gateways and engines have logged."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from chaos.client import Client
from chaos.site import Site
from chaos.tally import Tally

_BUG = re.compile(
    r"panicked|internal error|a bug in|overflowed its stack|SIGSEGV|SIGABRT|SIGBUS", re.IGNORECASE
)


def bugs_in_logs(site: Site) -> Iterator[str]:
    """The first of each log. The audit logs have every error that a statement has had."""
    for home in site.homes.values():
        for log in (home / "gateway.log", *home.glob("logs/*")):
            with log.open(errors="replace") as lines:
                if line := next(filter(_BUG.search, lines), None):
                    yield f"{log} has: {line.strip()[:500]}"


def review_jobs(administrator: Client, tally: Tally) -> None:
    """Those of the stream, and those whose statement was lost, tell their errors to nobody."""
    for job, state, attempts, log in administrator.insist("SELECT id, state, attempts, log FROM system.jobs"):
        tally.count("The last 500 jobs", state)
        tally.count("The last 500 jobs", "taken over", int(attempts) > 1)
        if _BUG.search(log or ""):
            tally.find(f"the log of job {job} has: {log}")


class Routes:
    """Counts the routes of the judged answers, from the audit log, since only REST tells its clients."""

    def __init__(self, site: Site, tally: Tally) -> None:
        self._site, self._tally = site, tally
        self._read: dict[Path, int] = {}
        self._tags: dict[str, int] = {}
        self._routes: dict[int, str] = {}

    def _new_lines(self, log: Path) -> list[bytes]:
        with log.open("rb") as file:
            file.seek(self._read.get(log, 0))
            *lines, unfinished = file.read().split(b"\n")
            self._read[log] = file.tell() - len(unfinished)
        return lines

    def count(self) -> None:
        for log in (it for home in self._site.homes.values() for it in sorted(home.glob("logs/audit-*"))):
            for entry in map(json.loads, self._new_lines(log)):
                if tag := re.match(r"/\* (\d+) ", entry.get("statement", "")):
                    self._tags[entry["id"]] = int(tag[1])
                elif entry.get("route") and entry["id"] in self._tags:
                    self._routes[self._tags.pop(entry["id"])] = entry["route"]
        for judged in [it for it in self._routes if it in self._tally.answered]:
            self._tally.count("Answers by route", self._routes.pop(judged))
