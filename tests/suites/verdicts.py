"""Decides what an answer counts as.

Rows that differ from the file's are put down to the dialect only if DuckDB gives ours under our rules,
and gives the file's once a rule that docs/sql.md names is exchanged for another dialect's.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations
from typing import Any

from suites.client import DIVISION_BY_ZERO, OVERFLOW, TIMED_OUT, Answer
from suites.records import Flavour, Record
from suites.referee import Referee, Rules, Unanswered
from suites.results import Row, are_among, is_hash, listed_rows, matches, same_rows, texts_of, value_of


class Kind(StrEnum):
    RIGHT = "right"
    DIALECT = "dialect"
    WRONG = "wrong"
    INTERNAL = "internal error"
    REFUSED = "refused"
    REFUSED_BY_BOTH = "refused, as by DuckDB"
    ACCEPTED = "accepted"
    TIMED_OUT = "timed out"
    SET_UP_REFUSED = "set-up refused"
    LEFT_OUT = "left out"


@dataclass
class Verdict:
    kind: Kind
    reason: str = ""
    # These help where the file has only a hash.
    duckdb_rows: list[Row] | None = None


_OPEN_ORDER = "in an order that the query leaves open"
_OTHER_RULES: list[tuple[str, dict[str, Any]]] = [
    ("7 / 2 is 3.5", {"integer_division": True}),
    ("NULLs come first ascending", {"null_order": "nulls_last"}),
    ("NULLs come first ascending", {"null_order": "nulls_last_on_asc_first_on_desc"}),
    ("NULLs come last descending", {"null_order": "nulls_first"}),
    ("a cast to an integer truncates", {"truncating_casts": False}),
    ("COALESCE gives the common type of its arguments", {"common_types": False}),
]
# Each of our errors has its rule, and DuckDB's words for it.
_ERRORS_BY_RULE = {
    DIVISION_BY_ZERO: ("dividing by zero is an error", "Division by zero"),
    OVERFLOW: ("overflow is an error", "Overflow in|out of range"),
}


def gist(message: str) -> str:
    """A message without the names and numbers that set it apart from its kind. A function's name stays."""
    message = re.split(r"\n|\.? (?:Valid fields|Did you mean|Candidate functions)", message.strip())[0]
    message = re.sub(r"""(?<!\w)(?<!function )('[^']*'|"[^"]*"|`[^`]*`)|\b\w+\.\w+\b""", "_", message)
    return re.sub(r"\b([a-z]*)\d+\b", r"\1N", message)[:120]


def of_error(answer: Answer, refusal: Kind) -> Verdict:
    if answer.error_number == TIMED_OUT:
        return Verdict(Kind.TIMED_OUT, gist(answer.error))
    return Verdict(Kind.INTERNAL if answer.is_breakdown else refusal, gist(answer.error))


def _other_dialects() -> Iterator[tuple[str, Rules]]:
    """Those that differ in the fewest rules come first."""
    for count in (1, 2):
        for chosen in combinations(_OTHER_RULES, count):
            changes = {key: value for _, change in chosen for key, value in change.items()}
            if len(changes) == count:
                yield ", and ".join(name for name, _ in chosen), replace(Rules(), **changes)


def _is_an_allowed_order(rows: list[Row], query: Record, referee: Referee) -> bool:
    """ORDER BY says nothing of rows that tie, nor of which of them a LIMIT keeps."""
    try:
        runs, offset = referee.ties(query.sql, len(query.types), Rules())
    except Unanswered:
        return False
    start = -offset
    for run in runs:
        ours = rows[max(start, 0) : max(start + len(run), 0)]
        if ours and not are_among(ours, texts_of(run)):
            return False
        start += len(run)
    return start >= len(rows)


def _lists_an_allowed_order(query: Record, count: int, referee: Referee) -> bool:
    results = query.results or []
    listed = [tuple(map(value_of, it)) for it in listed_rows(results, len(query.types))]
    return not is_hash(results) and len(listed) == count and _is_an_allowed_order(listed, query, referee)


def _of_refusal(answer: Answer, query: Record, referee: Referee) -> Verdict:
    verdict = of_error(answer, Kind.REFUSED)
    if verdict.kind is Kind.REFUSED:
        rule, words = _ERRORS_BY_RULE.get(answer.error_number, ("", ""))
        try:
            referee.rows(query.sql, Rules(zero_divisor_fails=answer.error_number == DIVISION_BY_ZERO))
        except Unanswered as error:
            if rule and re.search(words, str(error)):
                return Verdict(Kind.DIALECT, rule)
            verdict.kind = Kind.REFUSED_BY_BOTH
    return verdict


def _of_mismatch(rows: list[Row], query: Record, flavour: Flavour, referee: Referee) -> Verdict:
    try:
        theirs = referee.rows(query.sql, Rules())
    except Unanswered:
        return Verdict(Kind.WRONG, "DuckDB cannot run it")
    agrees = same_rows(rows, texts_of(theirs), query.sort)
    tied = not agrees and len(rows) == len(theirs) and _is_an_allowed_order(rows, query, referee)
    if matches(theirs, query, flavour):
        if agrees or tied:
            return Verdict(Kind.RIGHT, _OPEN_ORDER if tied else "but for rounding")
        return Verdict(Kind.WRONG, "DuckDB agrees with the file", theirs)
    if not (agrees or tied):
        return Verdict(Kind.WRONG, "DuckDB, under our rules, agrees with neither", theirs)
    for name, rules in _other_dialects():
        with contextlib.suppress(Unanswered):
            if matches(referee.rows(query.sql, rules), query, flavour):
                return Verdict(Kind.DIALECT, name)
    if _lists_an_allowed_order(query, len(rows), referee):
        return Verdict(Kind.RIGHT, _OPEN_ORDER)
    return Verdict(Kind.WRONG, "DuckDB agrees with us, but no rule of the dialect explains the file's rows")


def judge(answer: Answer, record: Record, flavour: Flavour, referee: Referee) -> Verdict:
    if record.expects in ("error", "maybe"):
        if answer.error_number:
            verdict = of_error(answer, Kind.RIGHT)
            return Verdict(Kind.RIGHT, "an error, as expected") if verdict.kind is Kind.RIGHT else verdict
        if record.expects == "error":
            return Verdict(
                Kind.ACCEPTED, "the file expects an error: " + gist(" ".join(record.results or []))
            )
    if answer.error_number:
        return _of_refusal(answer, record, referee)
    if record.expects != "rows" or record.results is None:
        return Verdict(Kind.LEFT_OUT, "it ran, but there are no rows to compare with")
    if matches(answer.rows, record, flavour):
        return Verdict(Kind.RIGHT)
    return _of_mismatch(answer.rows, record, flavour, referee)
