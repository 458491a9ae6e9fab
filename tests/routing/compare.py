"""Runs generated queries on generated cubes with routing on and off. Rows, types and errors must agree."""

import argparse
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.server import Gateway
from routing.difference import INTENDED_ERRORS, Difference, difference
from routing.generate.scenario import draw_scenario
from routing.session import Session
from routing.shares import shares_of
from routing.trial import Trial

SCENARIO_LENGTH = 100


@dataclass(eq=False)
class Finding:
    seed: int
    statements: list[str]
    query: str
    difference: Difference

    def __str__(self) -> str:
        heading = [f"Seed {self.seed}: {self.difference.kind}", *self.difference.detail.splitlines()]
        script = [*self.statements, self.query]
        return "\n".join([*(f"-- {it}" for it in heading), *(f"{it};" for it in script if it)])


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    # An example of each error that comes with routing off too, and was not meant to.
    rejected: dict[str, str] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.counts += other.counts
        self.reasons += other.reasons
        self.findings += other.findings
        self.rejected |= other.rejected


def _run_scenario(trial: Trial, seed: int, length: int, tally: Tally) -> None:
    trial.clear()
    done: list[str] = []
    for phase in draw_scenario(seed, length):
        if failure := trial.apply(phase.statements):
            statement, outcome = failure
            done += phase.statements[: phase.statements.index(statement) + 1]
            tally.findings.append(Finding(seed, done, "", Difference("a statement failed", outcome.error)))
            return
        done = done + phase.statements
        answered = {}
        for tag, query in enumerate(phase.queries, tally.counts["queries"]):
            on, off = trial.on.attempt(query, tag), trial.off.attempt(query)
            if found := difference(query, on, off):
                tally.findings.append(Finding(seed, done, query, found))
            if not on.error_number:
                answered[tag] = bool(on.rows)
            elif off.error_number in INTENDED_ERRORS:
                tally.counts["failed"] += 1
            elif off.error_number:
                tally.counts["rejected"] += 1
                tally.rejected[re.sub(r"\d+", "0", off.error)[:16]] = (
                    f"seed {seed}, error {off.error_number}: {off.error}\n  {query}"
                )
        tally.counts["queries"] += len(phase.queries)
        routes = trial.on.routes()
        for tag, has_rows in answered.items():
            if routes[tag].name == "cube":
                tally.counts.update(["routed", "routed with rows"] if has_rows else ["routed"])
            else:
                tally.counts[routes[tag].name] += 1
                tally.reasons[routes[tag].kind_of_reason] += 1


def _shrink(trial: Trial, findings: list[Finding], seconds: float) -> None:
    """Findings of one scenario often have one cause, so each scenario's first goes before the rest."""
    deadline = time.monotonic() + seconds
    firsts = {(it.seed, it.difference.kind): it for it in reversed(findings)}.values()
    for it in sorted(findings, key=lambda it: it not in firsts):
        if it.query and (left := deadline - time.monotonic()) > 0:
            share = min(left, max(10, seconds / len(findings)))
            it.statements, it.query, it.difference = trial.shrink(
                it.statements, it.query, it.difference, share
            )


def _work(scenarios: list[tuple[int, int]], shrink_seconds: float) -> Tally:
    tally = Tally()
    with (
        tempfile.TemporaryDirectory() as home,
        Gateway(Path(home)) as gateway,
        Session(gateway, "auto") as on,
        Session(gateway, "off") as off,
    ):
        trial = Trial(on, off)
        for seed, length in scenarios:
            _run_scenario(trial, seed, length, tally)
        _shrink(trial, tally.findings, shrink_seconds)
    return tally


def compare(
    queries: int, seed: int, length: int = SCENARIO_LENGTH, workers: int = 2, shrink_seconds: float = 60
) -> Tally:
    shares = shares_of(queries, seed, length, workers)
    total = Tally()
    with ProcessPoolExecutor(workers) as pool:
        for tally in pool.map(partial(_work, shrink_seconds=shrink_seconds), shares):
            total.add(tally)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/compare", description=__doc__)
    parser.add_argument("--queries", type=int, default=10_000, help="(default: 10000)")
    parser.add_argument(
        "--seed", type=int, default=0, help=f"each {SCENARIO_LENGTH} queries take the next one"
    )
    parser.add_argument("--workers", type=int, default=2, help="each has its own gateway (default: 2)")
    parser.add_argument(
        "--shrink",
        type=float,
        default=60,
        metavar="SECONDS",
        help="time to spend on making reproductions small (default: 60)",
    )
    parser.add_argument("--reasons", type=int, default=10, help="how many reasons for not routing to list")
    options = parser.parse_args()
    if min(options.queries, options.workers) < 1:
        parser.error("--queries and --workers must be at least 1")

    started = time.monotonic()
    tally = compare(options.queries, options.seed, SCENARIO_LENGTH, options.workers, options.shrink)
    for finding in tally.findings:
        print(f"{finding}\n")
    for example in tally.rejected.values():
        print(f"Rejected with routing off too, {example}\n")
    for reason, count in tally.reasons.most_common(options.reasons):
        print(f"{count:6} not routed: {reason}")
    counts = tally.counts
    share = counts["routed"] / max(1, counts["queries"])
    print(f"\n{counts['queries']} queries in {time.monotonic() - started:.0f} s")
    print(f"Failed both ways: {counts['failed']} as intended, {counts['rejected']} otherwise")
    print(
        f"Routed: {counts['routed']}, {share:.1%} (target: over 50%), {counts['routed with rows']} with rows"
    )
    print(f"Hybrid: {counts['hybrid']}")
    print(f"Differences: {len(tally.findings)} (target: 0)")
    raise SystemExit(1 if tally.findings or share <= 0.5 else 0)


if __name__ == "__main__":
    main()
