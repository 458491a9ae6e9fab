"""A statement that did not get the right answer, as a script that shows it."""

from dataclasses import dataclass

from answers.generate.data import Data
from answers.generate.scenario import Statement
from answers.tree import Sorted
from answers.verdict import DUCKDB, DUCKDB_UNOPTIMIZED, PLAIN, ROUTED, UNOPTIMIZED, Verdict
from routing.session import Outcome

_MOST_ROWS = 16
_SETTINGS = {
    UNOPTIMIZED: ["SET cube.routing = off", "SET sql.optimizer = off"],
    ROUTED: [],
    PLAIN: ["SET cube.routing = off"],
}


def _shown(outcome: Outcome, is_ordered: bool) -> str:
    if outcome.error_number:
        return "error: " + " ".join(outcome.error.split())[:400]
    rows = [
        "("
        + ", ".join("NULL" if it is None else repr(it) if isinstance(it, str) else str(it) for it in row)
        + ")"
        for row in outcome.rows
    ]
    rows = rows if is_ordered else sorted(rows)
    rest = [f"and {len(rows) - _MOST_ROWS} more"] if len(rows) > _MOST_ROWS else []
    return " ".join(rows[:_MOST_ROWS] + rest) or "no rows"


@dataclass(frozen=True)
class Finding:
    seed: int
    data: Data
    statement: Statement
    verdict: Verdict

    def __str__(self) -> str:
        statement, verdict = self.statement, self.verdict
        settings = next((it for name, it in _SETTINGS.items() if verdict.cause.startswith(name)), [])
        script = [*self.data.statements(), *settings, statement.sql]
        script += [f"SELECT * FROM {statement.target}"] if statement.target else []
        lines = [f"-- Seed {self.seed}. {verdict.grade.value}. {verdict.cause}", *(f"{it};" for it in script)]
        for name, outcome in verdict.outcomes.items():
            role = "Expected by" if name in (DUCKDB, DUCKDB_UNOPTIMIZED) else "Got from"
            lines.append(f"-- {role} {name}: {_shown(outcome, isinstance(statement.node, Sorted))}")
        if statement.duckdb_sql != statement.sql:
            lines.append(f"-- In DuckDB's dialect: {statement.duckdb_sql}")
        return "\n".join(lines)
