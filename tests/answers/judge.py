"""Judges generated queries by DuckDB, by Cubegate without its optimizer, and with cubes against without."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

from answers.court import Court, open_court
from answers.finding import Finding
from answers.generate.scenario import draw_scenario
from answers.shrink import shrink
from answers.tally import Tally
from answers.verdict import Grade, Verdict
from routing.shares import Share, shares_of

# All of a scenario's queries, three times over, must fit into what the engine remembers.
SCENARIO_LENGTH = 200
_PROGRESS_SECONDS = 30
_SHRINK_SECONDS = 20


@dataclass(frozen=True)
class Options:
    queries: int
    seed: int = 0
    workers: int = 2
    shrink: int = 20
    with_unoptimized: bool = True
    scenario_length: int = SCENARIO_LENGTH


def _run_scenario(court: Court, seed: int, length: int, tally: Tally) -> None:
    scenario = draw_scenario(seed, length)
    if error := court.load(scenario.data):
        verdict = Verdict(Grade.BROKEN, f"the tables and cubes could not be made: {error}")
        tally.verdicts[verdict] += length
        tally.keep(Finding(seed, scenario.data, scenario.statements[0], verdict))
        return
    first_tag = tally.verdicts.total()
    for tag, statement in enumerate(scenario.statements, first_tag):
        verdict = court.judge(statement, tag)
        tally.verdicts[verdict] += 1
        tally.with_subqueries += statement.has_subquery_or_set_operation
        if verdict.grade is not Grade.RIGHT:
            tally.keep(Finding(seed, scenario.data, statement, verdict))
        if verdict.grade in (Grade.WRONG, Grade.BROKEN, Grade.REPLANNED):
            print(f"Seed {seed}. {verdict.grade.value}. {verdict.cause}", file=sys.stderr)
    tally.routes.update(route for tag, route in court.routes().items() if tag >= first_tag)


def _work(options: Options, share: Share) -> Tally:
    tally, reported = Tally(), time.monotonic()
    with open_court(options.with_unoptimized) as court:
        for seed, length in share:
            _run_scenario(court, seed, length, tally)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                reported = time.monotonic()
                print(
                    f"Up to seed {seed}: {tally.verdicts.total()} of {sum(it for _, it in share)} queries,"
                    f" {tally.count(Grade.WRONG)} wrong, {tally.count(Grade.BROKEN)} internal errors,"
                    f" {tally.count(Grade.REFUSED)} refused",
                    file=sys.stderr,
                )
    return tally


def _shrink_all(options: Options, findings: list[Finding]) -> list[Finding]:
    with open_court(options.with_unoptimized) as court:
        return [shrink(court, it, _SHRINK_SECONDS) for it in findings]


def judge(options: Options) -> Tally:
    total = Tally()
    scenarios = shares_of(options.queries, options.seed, options.scenario_length, options.workers)
    with ProcessPoolExecutor(options.workers) as pool:
        for tally in pool.map(partial(_work, options), scenarios):
            total.add(tally)
        chosen = total.worth_shrinking(options.shrink)
        shares = [chosen[at :: options.workers] for at in range(min(options.workers, len(chosen)))]
        for findings in pool.map(partial(_shrink_all, options), shares):
            total.shrunk += findings
    return total


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/judge", description=__doc__)
    parser.add_argument("--queries", type=int, default=10_000, help="(default: 10000)")
    parser.add_argument(
        "--seed", type=int, default=0, help=f"each {SCENARIO_LENGTH} queries take the next one"
    )
    parser.add_argument("--workers", type=int, default=2, help="each has its own gateway (default: 2)")
    parser.add_argument(
        "--shrink",
        type=int,
        default=20,
        metavar="COUNT",
        help="how many findings to shrink and print (default: 20)",
    )
    parser.add_argument(
        "--skip-unoptimized",
        action="store_false",
        dest="with_unoptimized",
        help="do not run queries with sql.optimizer off",
    )
    options = Options(**vars(parser.parse_args()))
    if min(options.queries, options.workers) < 1 or options.shrink < 0:
        parser.error("--queries and --workers must be at least 1, and --shrink at least 0")

    started = time.monotonic()
    tally = judge(options)
    print(tally.report())
    print(f"Time: {time.monotonic() - started:.0f} s")
    print("Target: no wrong rows, no internal errors, and fewer than 1 in 1,000 refused")
    raise SystemExit(0 if tally.passes else 1)


if __name__ == "__main__":
    main()
