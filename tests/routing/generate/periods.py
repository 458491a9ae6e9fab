"""Filters on a cube's partition column, by which a query skips segments."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from routing.generate import values
from routing.generate.cubes import Cube
from routing.generate.dice import Dice
from routing.generate.expressions import Expr

_FIELDS = {"YEAR": "%Y-01-01", "MONTH": "%Y-%m-01", "DAY": "%Y-%m-%d", "HOUR": "%Y-%m-%d %H:00:00"}
_LONGEST = {"YEAR": 366 * 24, "MONTH": 31 * 24, "DAY": 24, "HOUR": 1}


def _moment(dice: Dice, column: Expr) -> datetime:
    known = values.TIMESTAMP if column.kind == "time" else values.DATE
    return datetime.fromisoformat(dice.choice(known.plain).split("'")[1])


def edge(dice: Dice, column: Expr, unit: str) -> datetime:
    """The start or the end of a unit that may have rows."""

    def start(moment: datetime) -> datetime:
        return datetime.fromisoformat(moment.strftime(_FIELDS[unit]))

    return start(start(_moment(dice, column)) + timedelta(hours=_LONGEST[unit] * dice.chance(0.4)))


def _bound(dice: Dice, column: Expr, unit: str) -> str:
    tick = timedelta(microseconds=1) if column.kind == "time" else timedelta(days=1)
    at = edge(dice, column, unit) + tick * dice.weighted({0: 4, -1: 2, 1: 1})
    at = _moment(dice, column) if dice.chance(0.25) else at
    # Some are of another type than the column, or no day of the calendar.
    forms = {
        "date": ["DATE '%F'", "DATE '%F'", "'%F'", "TIMESTAMP '%F 00:00:00'", "TIMESTAMP '%F 12:00:00'"],
        "time": ["TIMESTAMP '%F %T.%f'", "TIMESTAMP '%F %T.%f'", "'%F %T.%f'", "DATE '%F'"],
        "int": [*["%Y%m%d"] * 5, "%Y%m00", "%Y%m99", "%Y%m%d.5"],
        "text": [*["'%Y%m%d'"] * 5, "'%Y%m99'", "'%Y%m'", "'%Y'", "'%Y%m%d0'"],
    }
    return at.strftime(dice.choice(forms[column.kind]))


def _filter(dice: Dice, column: Expr, unit: str) -> str:
    x, bounds = column.sql, [_bound(dice, column, unit) for _ in range(2)]
    if column.kind in ("date", "time"):
        match dice.weighted({"plain": 6, "year": 2, "trunc": 1, "date": 1}):
            case "year":
                x, bounds = f"year({x})", [str(dice.randint(2022, 2025)) for _ in range(2)]
            case "trunc":
                x = f"date_trunc('{dice.choice(['year', 'quarter', 'month', 'week', 'day'])}', {x})"
            case "date":
                x = f"CAST({x} AS DATE)"
    low, high = sorted(bounds, key=lambda it: re.sub(r"^\D+", "", it))
    choices = [f"{x} {operator} {bounds[0]}" for operator in ("=", "<>", "<", "<=", ">", ">=")]
    choices += [f"{bounds[0]} {dice.choice(['<', '>='])} {x}", f"({x} >= {low} AND {x} < {high})"]
    choices += [f"({x} {it}BETWEEN {low} AND {high})" for it in ("", "", "NOT ")]
    choices += [f"{x} IN ({low}, {high})", f"({x} < {low} OR {x} {dice.choice(['IS NULL', f'> {high}'])})"]
    return dice.choice(choices)


@dataclass
class Periods:
    """It has dice of its own, so that the rest of a query is the same with and without its filter."""

    dice: Dice
    # The cubes whose history adds the partition column to their cuboids.
    widened: list[Cube]

    def filters(self, cube: Cube, dimensions: list[Expr]) -> list[str]:
        if not cube.partition:
            return []
        column = cube.partition.column
        if cube in self.widened or column in dimensions:
            chance = 0.4
        else:
            chance = 0.15 if any(f"{column.sql})" in it.sql for it in dimensions) else 0.02
        return [_filter(self.dice, column, cube.partition.unit)] if self.dice.chance(chance) else []
