"""Scalar expressions and conditions. A column is written `@role.name` until the FROM clause is chosen."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from routing.generate.dice import Dice
from routing.generate.values import NUMBERS, OF_KIND, Kind

REFERENCE = re.compile(r"@(\w+)\.(\w+)")
_YEARS = ("2022", "2023", "2024")


@dataclass(frozen=True)
class Expr:
    sql: str
    kind: Kind
    # Literals that it is likely to equal.
    values: tuple[str, ...] = ()
    is_extreme: bool = False
    can_fail: bool = False

    def literal(self, dice: Dice) -> str:
        return dice.choice(self.values if self.values and dice.chance(0.85) else OF_KIND[self.kind].plain)


def _of_calendar(dice: Dice, of: Expr) -> Expr:
    x, unit = of.sql, dice.choice(["year", "quarter", "month", "month", "week", "day"])
    return dice.choice(
        [
            Expr(f"year({x})", "int", _YEARS),
            Expr(f"EXTRACT(YEAR FROM {x})", "int", _YEARS),
            Expr(f"{dice.choice(['quarter', 'month', 'day', 'dayofweek', 'weekofyear'])}({x})", "int"),
            Expr(f"date_trunc('{unit}', {x})", "time", is_extreme=of.is_extreme),
            Expr(f"date_trunc('month', {x})", "time", is_extreme=of.is_extreme),
            Expr(f"date_format({x}, '{dice.choice(['yyyy-MM', 'yyyy-MM-dd'])}')", "text", ("'2024-01'",)),
            Expr(f"CAST({x} AS DATE)", "date", is_extreme=of.is_extreme),
        ]
    )


def scalar(dice: Dice, of: Expr) -> Expr:
    """A function of `of` that never fails. Some turn NULL into a value, and some tell 0 from -0."""
    x, value = of.sql, of.literal(dice)
    if of.kind in ("date", "time") and dice.chance(0.75):
        return _of_calendar(dice, of)
    choices = [
        Expr(f"COALESCE({x}, {value})", of.kind, of.values, of.is_extreme),
        Expr(f"NULLIF({x}, {value})", of.kind, of.values, of.is_extreme),
        Expr(f"({x} IS NULL)", "bool"),
        Expr(f"({x} > {value})", "bool"),
        Expr(f"CASE WHEN {comparison(dice, of)} THEN 'a' ELSE 'b' END", "text", ("'a'", "'b'")),
        Expr(f"CAST({x} AS STRING)", "text"),
    ]
    if of.kind == "text":
        choices += [Expr(it, "text") for it in (f"upper({x})", f"substring({x}, 1, 1)", f"concat({x}, 'b')")]
        choices += [Expr(f"length({x})", "int")]
    if of.kind in NUMBERS and not of.is_extreme:
        choices += [Expr(it, of.kind) for it in (f"({x} + 1)", f"({x} * 2)", f"abs({x})")]
    if of.kind == "int":
        choices += [Expr(f"({x} % 2)", "int", ("0", "1"))]
    return dice.choice(choices)


def fallible(of: Expr, by_overflow: bool) -> Expr:
    """A scenario has only one way to fail, since it is open which of two errors comes first."""
    if by_overflow:
        return Expr(f"({of.sql} * 2)", "int", is_extreme=True, can_fail=True)
    return Expr(f"(100 DIV {of.sql})", "int", can_fail=True)


def comparison(dice: Dice, of: Expr) -> str:
    x, a, b = of.sql, of.literal(dice), of.literal(dice)
    choices = [f"{x} {operator} {a}" for operator in ("=", "<>", "<>", "<", "<=", ">", ">=", "<=>")]
    choices += [f"{x} IS NULL", f"{x} IS NOT NULL", f"({x} IS DISTINCT FROM {a})"]
    choices += [f"{x} IN ({a}, {b}{dice.choice(['', '', ', NULL'])})", f"{x} NOT IN ({a}, {b})"]
    choices += [f"({x} {dice.choice(['', 'NOT '])}BETWEEN {a} AND {b})"]
    if of.kind == "text":
        choices += [f"{x} LIKE 'a%'", f"{x} NOT LIKE '%b%'"]
    if of.kind == "bool":
        choices += [x, f"NOT {x}", f"({x} IS NOT TRUE)"]
    if of.kind == "int" and not of.is_extreme:
        choices += [f"({x} <> 0 AND 10 / {x} > 2)", f"{x} < 1.5"]
    if of.kind in ("date", "time"):
        choices += [f"{x} >= '2024-01-01'", f"{x} < TIMESTAMP '2024-01-01 00:15:00'"]
    return dice.choice(choices)


def condition(dice: Dice, over: Sequence[Expr]) -> str:
    if not over or dice.chance(0.02):
        return dice.choice(["1 = 1", "1 = 1", "1 = 0"])
    first, second = dice.choice(over), dice.choice(over)
    match dice.weighted({"plain": 12, "function": 3, "or": 3, "not": 1, "pair": 1}):
        case "function":
            return comparison(dice, scalar(dice, first))
        case "or":
            return f"({condition(dice, over)} OR {condition(dice, over)})"
        case "not":
            return f"NOT ({condition(dice, over)} AND {condition(dice, over)})"
        case "pair" if first.kind == second.kind:
            return f"{first.sql} {dice.choice(['=', '<=', '<>'])} {second.sql}"
    return comparison(dice, first)
