"""Compares rows with the results that a file gives."""

import hashlib
import math
import re
from collections.abc import Sequence
from decimal import Decimal

from suites.records import Flavour, Record

Value = None | int | float | Decimal | str
Row = tuple[Value, ...]
Texts = Sequence[str]

_HASH = re.compile(r"\d+ values hashing to [0-9a-f]{32}")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_CLOCK = re.compile(r"(.*\d\d:\d\d:\d\d)(\.\d+)?(\+00)?")
_WORDS = {"true": "1", "false": "0", "null": "NULL", "infinity": "inf", "-infinity": "-inf"}
# A FLOAT has about seven digits, and sums depend on the order of their terms.
_TOLERANCE = 1e-6
# Pairing rows by search takes quadratic time.
_MOST_ROWS_SEARCHED = 500


def text_of(value: Value) -> str:
    if value is None:
        return "NULL"
    return format(value, "f") if isinstance(value, Decimal) else str(value) or "(empty)"


def value_of(text: str) -> Value:
    word = _WORDS.get(text.lower(), text)
    return None if word == "NULL" else Decimal(word) if _NUMBER.fullmatch(word) else text


def texts_of(rows: Sequence[Row]) -> list[Texts]:
    return [[text_of(value) for value in row] for row in rows]


def _sqlite_text(value: Value, letter: str) -> str:
    if value is None:
        return "NULL"
    if letter == "T":
        return "".join(chr(it) if 32 <= it < 127 else "@" for it in text_of(value).encode())
    if isinstance(value, str):
        start = _NUMBER.match(value.strip())
        value = Decimal(start[0]) if start else 0
    if not math.isfinite(value):
        return str(value)
    # Adding 0 removes the sign of -0.0, which SQLite does not print.
    return str(int(value)) if letter == "I" else f"{value + 0:.3f}"


def _in_order(rows: list[Texts], sort: str) -> list[str]:
    values = [value for row in (sorted(rows, key=list) if sort == "rowsort" else rows) for value in row]
    return sorted(values) if sort == "valuesort" else values


def _hashed(values: list[str]) -> str:
    digest = hashlib.md5("".join(it + "\n" for it in values).encode(), usedforsecurity=False)
    return f"{len(values)} values hashing to {digest.hexdigest()}"


def _plain(text: str) -> str:
    """Leaves out what engines print differently: zeros after the seconds, and the quotes in arrays."""
    if clock := _CLOCK.fullmatch(text):
        return clock[1] + (clock[2] or "").rstrip("0").rstrip(".")
    if text.startswith(("[", "{")):
        parts = (it.strip(" '\"") for it in re.split(r"([][{},]|(?<=['\"]):|=)", text))
        return "".join(":" if it == "=" else _plain_part(it) for it in parts)
    return text.strip()


def _plain_part(text: str) -> str:
    if _NUMBER.fullmatch(text) and not text.lstrip("-").isdigit():
        return f"{float(text):.7g}"
    return _WORDS.get(text.lower(), text if len(text) == 1 else _plain(text))


def _same_value(value: Value, text: str) -> bool:
    if text_of(value) == text:
        return True
    if value is None:
        return False
    if isinstance(value, str):
        return _plain(value) == _plain(text)
    text = _WORDS.get(text.strip().lower(), text.strip().lower())
    if not _NUMBER.fullmatch(text) or not math.isfinite(value):
        return str(value) == text
    number = Decimal(text)
    if not isinstance(value, float) and value == int(value) and number == int(number):
        return value == number
    # Files round long fractions, so a number with several decimals is only as exact as it is written.
    decimals = -int(number.as_tuple().exponent)
    rounding = 10.0**-decimals / 2 if decimals >= 3 else 1e-12
    return math.isclose(value, number, rel_tol=_TOLERANCE, abs_tol=rounding)


def _same_row(row: Row, texts: Texts) -> bool:
    return len(row) == len(texts) and all(map(_same_value, row, texts))


def _sort_key(texts: Texts) -> list[tuple[float, str]]:
    words = (_WORDS.get(it.lower(), it) for it in texts)
    return [(float(it), "") if _NUMBER.fullmatch(it) else (math.inf, _plain(it)) for it in words]


def are_among(rows: Sequence[Row], others: Sequence[Texts]) -> bool:
    """Whether each row has a partner of its own."""
    rows = sorted(rows, key=lambda row: _sort_key([text_of(it) for it in row]))
    unpaired = sorted(others, key=_sort_key)
    if len(rows) == len(unpaired) and all(map(_same_row, rows, unpaired)):
        return True
    if len(rows) > _MOST_ROWS_SEARCHED:
        return False
    for row in rows:
        partner = next((it for it in unpaired if _same_row(row, it)), None)
        if partner is None:
            return False
        unpaired.remove(partner)
    return True


def same_rows(rows: Sequence[Row], others: Sequence[Texts], sort: str) -> bool:
    """Compares numbers by value, and so does not depend on how either side prints them."""
    if sort == "valuesort":
        rows, others = [(it,) for row in rows for it in row], [[it] for row in others for it in row]
    if len(rows) != len(others):
        return False
    return all(map(_same_row, rows, others)) if sort == "nosort" else are_among(rows, others)


def is_hash(results: list[str]) -> bool:
    return len(results) == 1 and bool(_HASH.fullmatch(results[0]))


def listed_rows(results: list[str], width: int) -> list[Texts]:
    """A line has either a row, with tabs between its values, or one value."""
    if width > 1 and results and all("\t" in it for it in results):
        return [re.split("\t+", it.strip("\t")) for it in results]
    return [results[start : start + width] for start in range(0, len(results), width)]


def as_results(rows: Sequence[Row], query: Record, flavour: Flavour) -> list[str]:
    """The lines that a file would have for these rows. DuckDB's letters only count the columns."""
    if flavour is Flavour.DUCKDB:
        return _in_order(texts_of(rows), query.sort)
    return _in_order([list(map(_sqlite_text, row, query.types)) for row in rows], query.sort)


def matches(rows: Sequence[Row], query: Record, flavour: Flavour) -> bool:
    results, width = query.results or [], len(query.types)
    if rows and len(rows[0]) != width:
        return False
    if is_hash(results):
        return results == [_hashed(as_results(rows, query, flavour))]
    if flavour is Flavour.SQLITE:
        return results == as_results(rows, query, flavour)
    return same_rows(rows, listed_rows(results, width), query.sort)
