"""Compares rows with those that a corpus expects, which DuckDB computed and JSON holds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal

Row = Sequence[object]
_FLOATS = ("DOUBLE", "FLOAT")
# A quotient of decimals keeps at least six digits after the point.
_QUOTIENT_ROUNDING = 5e-7


def _exact(value: object, kind: str) -> object:
    """The same for values that are equal, whatever their types."""
    if value is None:
        return None
    if kind in ("DATE", "TIMESTAMP"):
        if isinstance(value, str):
            return datetime.fromisoformat(value)
        if isinstance(value, date) and not isinstance(value, datetime):
            return datetime.combine(value, time())
    elif kind.startswith("DECIMAL") or kind.endswith(("INT", "INTEGER")):
        return Decimal(str(value))
    return value


def _is_near(ours: object, theirs: object, kind: str) -> bool:
    if not isinstance(ours, int | float | Decimal) or theirs is None:
        return ours == theirs
    wanted = float(str(theirs))
    if math.isnan(wanted):
        return math.isnan(ours)
    # A decimal may have been rounded or cut to its scale, or be computed from quotients that were.
    exponent = ours.as_tuple().exponent if isinstance(ours, Decimal) else 0
    last_digit = max(10.0**exponent, _QUOTIENT_ROUNDING) if isinstance(exponent, int) and exponent < 0 else 0
    return math.isclose(ours, wanted, rel_tol=1e-6 if kind == "FLOAT" else 1e-9, abs_tol=last_digit)


def difference(ours: Sequence[Row], theirs: Sequence[Row], kinds: list[str], ordered: bool) -> str | None:
    """`kinds` are DuckDB's types. Only its floats may differ, in their last digits."""
    if len(ours) != len(theirs):
        return f"{len(ours)} rows, not {len(theirs)}"
    if ours and len(ours[0]) != len(kinds):
        return f"{len(ours[0])} columns, not {len(kinds)}"
    floats = [at for at, kind in enumerate(kinds) if kind in _FLOATS]

    def key(position: int, row: Row) -> object:
        exact = [_exact(value, kind) for value, kind in zip(row, kinds, strict=True) if kind not in _FLOATS]
        return position if ordered else 0, *exact

    unmatched = defaultdict(list)
    for position, row in enumerate(theirs):
        unmatched[key(position, row)].append(row)
    for position, row in enumerate(ours):
        try:
            candidates = unmatched[key(position, row)]
        except (ValueError, ArithmeticError):
            return f"{row} does not have the types {kinds}"
        near = (it for it in candidates if all(_is_near(row[at], it[at], kinds[at]) for at in floats))
        if (match := next(near, None)) is None:
            return f"{row} is not expected" + (f", but {theirs[position]}" if ordered else "")
        candidates.remove(match)
    return None
