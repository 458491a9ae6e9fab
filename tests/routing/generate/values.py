"""The types of columns, and their values as literals."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["int", "decimal", "float", "text", "date", "time", "bool", "array"]
NUMBERS: tuple[Kind, ...] = ("int", "decimal", "float")


@dataclass(frozen=True)
class Type:
    name: str
    kind: Kind
    # In ascending order.
    plain: tuple[str, ...]
    extreme: tuple[str, ...] = ()


def _each(template: str, values: str) -> tuple[str, ...]:
    return tuple(template.format(value) for value in values.split(","))


def _integer(name: str, bits: int, *more: int) -> Type:
    limit = 2 ** (bits - 1)
    return Type(name, "int", _each("{}", "-2,-1,0,1,2,3,5,8,11"), tuple(map(str, (-limit, limit - 1, *more))))


def _float(name: str, *more: str) -> Type:
    odd = _each(f"CAST('{{}}' AS {name})", "-0.0,0.0,NaN,Infinity,-Infinity")
    return Type(name, "float", _each("{}e0", "-1.5,0,0.25,1,2.75,100"), (*odd, *more))


_DAYS = "2022-12-31,2023-01-01,2023-01-02,2023-01-31,2023-06-15,2024-01-01,2024-02-29,2024-03-01,2024-12-30"
_TIMES = (
    "2023-12-31 23:59:59.999999,2024-01-01 00:00:00,2024-01-01 00:30:00,2024-01-01 13:00:00,"
    "2024-02-29 12:00:00.5,2024-03-01 00:00:00"
)

INT = _integer("INT", 32)
# Pairs of these have the same low 32 bits, or the same nearest DOUBLE.
BIGINT = _integer("BIGINT", 64, 2**32, 2**32 + 1, 2**53, 2**53 + 1)
DECIMAL = Type(
    "DECIMAL(10,2)", "decimal", _each("{}", "-7.25,-0.01,0.00,0.01,1.00,2.50,33.33"), ("99999999.99",)
)
_WIDEST = "9" * 36 + ".99"
WIDE_DECIMAL = Type("DECIMAL(38,2)", "decimal", DECIMAL.plain, (_WIDEST, f"-{_WIDEST}", f"{2**64}.01"))
DOUBLE = _float("DOUBLE", "1e300")
STRING = Type(
    "STRING",
    "text",
    _each("'{}'", ",1,A,a,ab,abc,b,東京"),
    _each("'{}'", f" ,a ,NULL,it\\'s,%,{'long ' * 20}1,{'long ' * 20}2"),
)
DATE = Type("DATE", "date", _each("DATE '{}'", _DAYS), _each("DATE '{}'", "0001-01-01,1969-12-31,9999-12-31"))
TIMESTAMP = Type(
    "TIMESTAMP",
    "time",
    _each("TIMESTAMP '{}'", _TIMES),
    _each("TIMESTAMP '{}'", "1969-12-31 23:59:59.999999,9999-12-31 23:59:59"),
)
BOOLEAN = Type("BOOLEAN", "bool", ("false", "true"))
_DAY_NUMBERS = _each("{}", _DAYS.replace("-", ""))
# They are too large to multiply, so all count as extreme.
DAY_NUMBER = Type("INT", "int", _DAY_NUMBERS, _DAY_NUMBERS)
DAY_TEXT = Type("STRING", "text", _each("'{}'", _DAYS.replace("-", "")))

KEY_TYPES = [INT, INT, BIGINT, STRING, DATE, DECIMAL]
NUMBER_TYPES = [_integer("TINYINT", 8), INT, BIGINT, BIGINT, DECIMAL, DECIMAL, WIDE_DECIMAL, DOUBLE]
ANY_TYPES = [*NUMBER_TYPES, _float("FLOAT"), INT, *[STRING] * 5, DATE, TIMESTAMP, BOOLEAN]
OF_KIND = {it.kind: it for it in (INT, DECIMAL, DOUBLE, STRING, DATE, TIMESTAMP, BOOLEAN)}
