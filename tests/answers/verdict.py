"""Decides from all the answers to a statement whether ours are right."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum

from answers.generate.scenario import Statement
from routing.difference import difference
from routing.session import Outcome

PLAIN, UNOPTIMIZED, ROUTED = "Cubegate", "Cubegate without its optimizer", "Cubegate with cubes"
DUCKDB, DUCKDB_UNOPTIMIZED = "DuckDB", "DuckDB without its optimizer"


class Grade(Enum):
    WRONG = "Wrong rows"
    BROKEN = "Panics and internal errors"
    REFUSED = "Refused although DuckDB answers"
    REPLANNED = "Right by a second plan, after an internal error"
    DISPUTED = "DuckDB disagrees with itself, and once agrees with us"
    UNJUDGED = "DuckDB refused"
    RIGHT = "Right"


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    # Verdicts with the same grade and cause are likely to show the same fault.
    cause: str = ""
    outcomes: dict[str, Outcome] = field(default_factory=dict, compare=False)


def _by_value(value: object) -> object:
    """MySQL's protocol has no booleans, and the two databases give decimals different scales."""
    if isinstance(value, bool) or isinstance(value, Decimal) and value == int(value):
        return int(value)
    return value.normalize() if isinstance(value, Decimal) else value


def _values_of(outcome: Outcome) -> Outcome:
    rows = [tuple(map(_by_value, it)) for it in outcome.rows]
    return Outcome([("", None)] * len(rows[0]) if rows else [], rows)


def _agree(statement: Statement, ours: Outcome, theirs: Outcome) -> bool:
    return not theirs.error_number and not difference(statement.sql, _values_of(ours), _values_of(theirs))


def _gist(error: str) -> str:
    """A message without the names, values and positions that differ from query to query."""
    error = re.sub(r"'[^']*'|\"[^\"]*\"|`[^`]*`|\w+\.\w+|\d+", "_", error.partition("\n")[0])
    return re.split(r"[({\[]|(?<=\.) ", error)[0][:70].strip()


def _failure(grade: Grade, name: str, outcomes: dict[str, Outcome]) -> Verdict:
    return Verdict(grade, f"{name}: {_gist(outcomes[name].error)}", outcomes)


def decide(
    statement: Statement, ours: dict[str, Outcome], theirs: Outcome, ask_again: Callable[[], Outcome]
) -> Verdict:
    """`ask_again` gives DuckDB's answer without its optimizer."""
    outcomes = {DUCKDB: theirs, **ours}
    for name, outcome in ours.items():
        if outcome.is_breakdown:
            return _failure(Grade.BROKEN, name, outcomes)
    answers = {name: it for name, it in ours.items() if not it.error_number}
    if answers:
        (first_name, first), *others = answers.items()
        for name, other in others:
            if found := difference(statement.sql, first, other):
                return Verdict(Grade.WRONG, f"{name} has other {found.kind} than {first_name}", outcomes)
        if statement.is_strict and "More than one row" in theirs.error:
            return Verdict(Grade.WRONG, "a scalar subquery with two rows is no error", outcomes)
        if not theirs.error_number and not _agree(statement, first, theirs):
            outcomes[DUCKDB_UNOPTIMIZED] = again = ask_again()
            if not _agree(statement, first, again):
                is_sure = again.error_number or _agree(statement, theirs, again)
                cause = "DuckDB has other rows" + (
                    "" if is_sure else ", and yet others without its optimizer"
                )
                return Verdict(Grade.WRONG, cause, outcomes)
            if len(answers) == len(ours):
                return Verdict(Grade.DISPUTED, outcomes=outcomes)
    if statement.is_strict and "More than one row" in theirs.error:
        return Verdict(Grade.RIGHT)
    if theirs.error_number:
        return _failure(Grade.UNJUDGED, DUCKDB, outcomes)
    refusers = [it for it in ours if it not in answers]
    return _failure(Grade.REFUSED, refusers[0], outcomes) if refusers else Verdict(Grade.RIGHT)
