"""Compares what a query gave with routing on and with routing off."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass

from pymysql.constants import FIELD_TYPE

from routing.generate.blocks import ESTIMATE
from routing.session import Outcome

Row = tuple[object, ...]
# Overflow and division by zero. No other error is meant to happen.
INTENDED_ERRORS = (1690, 1365)


@dataclass
class Difference:
    kind: str
    detail: str


def _is_ordered(query: str) -> bool:
    while (outer := re.sub(r"\([^()]*\)", "", query)) != query:
        query = outer
    return "ORDER BY" in query


def _split(row: Row, columns: list[tuple[object, ...]]) -> tuple[Row, list[float]]:
    """The values that must be equal, and the finite floats, which must be close."""
    exact: list[object] = []
    floats = []
    for value, (name, kind, *_) in zip(row, columns, strict=True):
        if str(name).startswith(ESTIMATE):
            exact.append(value is None)
        elif isinstance(value, float) and math.isfinite(value):
            exact.append("finite")
            floats.append(value)
        elif kind == FIELD_TYPE.JSON and isinstance(value, str):
            # 0 and -0 are one value, and either may stand for both.
            exact.append(repr(json.loads(re.sub(r"-(0(\.0)?[,\]])", r"\1", value), parse_float=str)))
        else:
            exact.append(repr(value))
    return tuple(exact), floats


def _are_close(ours: list[float], theirs: list[float]) -> bool:
    return all(math.isclose(a, b, rel_tol=1e-11, abs_tol=1e-11) for a, b in zip(ours, theirs, strict=True))


def _unmatched(on: Outcome, off: Outcome, is_ordered: bool) -> tuple[list[Row], list[Row]]:
    """The rows that only the one has, and those that only the other has."""
    waiting = defaultdict(list)
    for at, row in enumerate(off.rows):
        exact, floats = _split(row, off.columns)
        waiting[at * is_ordered, exact].append((floats, row))
    extra = []
    for at, row in enumerate(on.rows):
        exact, floats = _split(row, on.columns)
        candidates = waiting[at * is_ordered, exact]
        if match := next((it for it in candidates if _are_close(floats, it[0])), None):
            candidates.remove(match)
        else:
            extra.append(row)
    return extra, [row for candidates in waiting.values() for _, row in candidates]


def _outline(outcome: Outcome) -> str:
    return (
        f"error {outcome.error_number}: {outcome.error}"
        if outcome.error_number
        else f"{len(outcome.rows)} rows"
    )


def difference(query: str, on: Outcome, off: Outcome) -> Difference | None:
    """Errors are compared by number, since a message may quote whichever value failed first."""
    if {on.error_number, off.error_number} == set(INTENDED_ERRORS):
        # It has both faults, and either can be met first.
        return None
    outlines = f"on:  {_outline(on)}\noff: {_outline(off)}"
    if on.error_number != off.error_number or on.is_breakdown:
        return Difference(f"error {on.error_number or 'none'} for {off.error_number or 'none'}", outlines)
    if on.columns != off.columns:
        return Difference("columns", f"on:  {on.columns}\noff: {off.columns}")
    if repr(on.rows) == repr(off.rows):
        return None
    extra, missing = _unmatched(on, off, _is_ordered(query))
    if extra or missing:
        return Difference("rows", f"{outlines}\nonly on:  {extra[:4]}\nonly off: {missing[:4]}")
    return None
