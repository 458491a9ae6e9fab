"""Few values of each type, so that rows often match, and among them those at the edges."""

from answers.tree import Form, Type
from routing.generate.dice import Dice

NUMBERS = (Type.INTEGER, Type.LARGE, Type.DECIMAL, Type.DOUBLE, Type.RATIO)
TIMES = (Type.DATE, Type.TIMESTAMP)

_DOUBLES = ["0e0", "0.5e0", "1e0", "1.5e0", "2e0", "-2.25e0", "3e0"]
_ODD_DOUBLES = [f"CAST('{it}' AS DOUBLE)" for it in ("NaN", "-0.0", "-0.0", "Infinity", "-Infinity")]
_DAYS = ["2023-12-31", "2024-01-29", "2024-01-31", "2024-02-01", "2024-02-29", "2024-03-01"]
_MOMENTS = [
    "2023-12-31 23:59:59.999999",
    "2024-01-29 23:30:00",
    "2024-01-31 00:00:00",
    "2024-01-31 01:15:00",
    "2024-01-31 01:15:00.5",
    "2024-02-01 12:00:00",
    "2024-02-29 00:00:00",
]
_VALUES = {
    Type.BOOLEAN: ["TRUE", "FALSE"],
    Type.INTEGER: ["1", "1", "1", "2", "2", "2", "3", "3", "4", "5", "0", "0", "-1", "7", "10", "200"],
    Type.LARGE: ["1", "2", "3000000000", "-2147483649", "9007199254740992", "9007199254740993"],
    Type.DECIMAL: ["1.0", "2.00", "2.5", "-2.345", "0.005", "10.12", "10.124", "10.125", "99.999"],
    Type.DOUBLE: _DOUBLES * 2 + _ODD_DOUBLES,
    Type.RATIO: [*_DOUBLES, "1e-1"],
    Type.STRING: ["'a'", "'a'", "'b'", "'A'", "'ab'", "''", "'2'", "'007'", "'-1'"],
    Type.DATE: [f"DATE '{it}'" for it in _DAYS],
    Type.TIMESTAMP: [f"TIMESTAMP '{it}'" for it in _MOMENTS],
    Type.SPAN: [
        f"INTERVAL '{it}" for it in ("0' DAY", "1' DAY", "2' DAY", "30' DAY", "36' HOUR", "75' MINUTE")
    ],
}
_NAMES = {Type.INTEGER: "INT", Type.LARGE: "BIGINT", Type.DECIMAL: "DECIMAL(8,3)", Type.RATIO: "DOUBLE"}


def value(dice: Dice, type_: Type) -> str:
    return dice.choice(_VALUES[type_])


def _constant(text: str, type_: Type) -> Form:
    # An integer is a BIGINT for us, while DuckDB would give it the type of what it stands beside.
    is_integer = type_ in (Type.INTEGER, Type.LARGE)
    return Form(text, kind=type_, duckdb_template=f"CAST({text} AS BIGINT)" if is_integer else "")


def literal(dice: Dice, type_: Type) -> Form:
    if type_ is not Type.SPAN and dice.chance(0.04):
        return Form(f"CAST(NULL AS {_NAMES.get(type_, type_.name)})", kind=type_)
    return _constant(value(dice, type_), type_)


def null(type_: Type) -> Form:
    """A NULL that takes its type from what it stands beside, and so can stand in for nothing else."""
    return Form("NULL", duckdb_template=f"CAST(NULL AS {_NAMES.get(type_, type_.name)})")


def simplest(type_: Type) -> list[Form]:
    return [_constant(it, type_) for it in _VALUES[type_][: 2 if type_ is Type.BOOLEAN else 1]]


def comparable(dice: Dice, type_: Type) -> Type:
    """Mostly the same type, and otherwise one that needs a conversion."""
    for family in (NUMBERS, TIMES):
        if type_ in family and dice.chance(0.12):
            return dice.choice(family)
    return type_


def narrower(dice: Dice, type_: Type) -> Type:
    """Mostly the same type, and otherwise one that a CASE or a UNION widens to it."""
    widened = {
        Type.LARGE: Type.INTEGER,
        Type.DECIMAL: Type.INTEGER,
        Type.DOUBLE: Type.INTEGER,
        Type.RATIO: Type.DECIMAL,
        Type.TIMESTAMP: Type.DATE,
    }
    return widened.get(type_, type_) if dice.chance(0.2) else type_
