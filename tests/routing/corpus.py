"""Sends Apache Kylin's integration queries through a gateway, without cubes and then with them.

The folder has data/DATABASE/TABLE.parquet, cubes.sql, and cases.jsonl with a line for each case:
its id, sql, columns (DuckDB's names and types), expected rows, and whether those are ordered.
"""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from harness.server import Gateway, quote
from routing import expected, facts
from routing.session import BATCH, Route, Session

FACT_TABLE = "test_kylin_fact"


@dataclass
class Case:
    id: str
    sql: str
    kinds: list[str]
    rows: list[list[object]]
    ordered: bool


@dataclass
class Pass:
    """What became of the cases, by their ids."""

    wrong: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    routes: dict[str, Route] = field(default_factory=dict)


def _read_cases(folder: Path) -> list[Case]:
    lines = map(json.loads, (folder / "cases.jsonl").read_text().splitlines())
    return [
        Case(it["id"], it["sql"], [kind for _, kind in it["columns"]], it["expected"], it["ordered"])
        for it in lines
    ]


def _create_tables(gateway: Gateway, folder: Path) -> None:
    statements = []
    for file in sorted(folder.resolve().glob("data/*/*.parquet")):
        database = f"`{file.parent.name}`"
        statements += [
            f"CREATE DATABASE IF NOT EXISTS {database}",
            f"CREATE EXTERNAL TABLE {database}.`{file.stem}` STORED AS PARQUET LOCATION {quote(file)}",
        ]
    gateway.run(*statements)


def _send(gateway: Gateway, cases: list[Case], routing: str) -> Pass:
    found = Pass()
    with Session(gateway, routing) as session:
        for start in range(0, len(cases), BATCH):
            batch = dict(enumerate(cases[start : start + BATCH], start))
            for tag, case in batch.items():
                outcome = session.attempt(case.sql, tag)
                if outcome.error_number:
                    found.failed[case.id] = outcome.error
                elif difference := expected.difference(outcome.rows, case.rows, case.kinds, case.ordered):
                    found.wrong[case.id] = difference
            routes = session.routes()
            found.routes |= {case.id: routes[tag] for tag, case in batch.items() if tag in routes}
    return found


def _print_by_reason(title: str, reasons: dict[str, str]) -> None:
    groups = defaultdict(list)
    for case, reason in reasons.items():
        groups[re.sub(r"\s+", " ", reason)].append(case)
    if groups:
        print(f"\n{title}")
    for reason, cases in sorted(groups.items(), key=lambda group: -len(group[1])):
        print(f"{len(cases):4}  {reason}\n      {' '.join(cases)}")


def _report(cases: list[Case], off: Pass, on: Pass) -> bool:
    """Tells whether the targets are met."""
    wanted = [case.id for case in cases if facts.aggregates(case.sql, FACT_TABLE)]
    unrouted = {}
    for case in wanted:
        route = on.routes.get(case)
        if case in on.failed or route is None:
            unrouted[case] = "it failed"
        elif route.name != "cube":
            unrouted[case] = f"{route.name}: {route.kind_of_reason}"
    only_with_cubes = {case: error for case, error in on.failed.items() if case not in off.failed}
    only_without = {case: error for case, error in off.failed.items() if case not in on.failed}
    _print_by_reason("Not from a cuboid", unrouted)
    _print_by_reason("Failed", {case: off.failed[case] for case in off.failed if case in on.failed})
    _print_by_reason("Failed only with routing off", only_without)
    _print_by_reason("Failed only with routing on, which counts as wrong", only_with_cubes)
    _print_by_reason("Wrong with routing off", off.wrong)
    _print_by_reason("Wrong with routing on", on.wrong)

    wrong = len(off.wrong | on.wrong | only_with_cubes)
    run, routed = len(cases) - len(off.failed | on.failed), len(wanted) - len(unrouted)
    print(f"\nWrong: {wrong} (target: 0)")
    print(f"Run: {run} of {len(cases)}, {run / len(cases):.1%} (target: 99%)")
    share = f"{routed / len(wanted):.1%}" if wanted else "none"
    print(f"From a cuboid: {routed} of the {len(wanted)} that aggregate {FACT_TABLE}, {share} (target: 90%)")
    return not wrong and run >= 0.99 * len(cases) and routed >= 0.9 * len(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/corpus", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="run just the cases with such an id")
    options = parser.parse_args()

    cases = [case for case in _read_cases(options.folder) if re.search(options.only, case.id)]
    if not cases:
        parser.error("there are no such cases")
    # The expected rows are DuckDB's, whose concat, substring and left are not Spark's.
    with (
        tempfile.TemporaryDirectory() as home,
        Gateway(Path(home), "sql.string.functions=postgres") as gateway,
    ):
        _create_tables(gateway, options.folder)
        off = _send(gateway, cases, "off")
        gateway.run(*filter(str.strip, (options.folder / "cubes.sql").read_text().split(";")))
        on = _send(gateway, cases, "auto")
    raise SystemExit(0 if _report(cases, off, on) else 1)


if __name__ == "__main__":
    main()
