"""Aims a SELECT at one cuboid. Some are meant to miss it narrowly."""

from dataclasses import replace

from routing.generate import joins
from routing.generate.aggregates import Call, draw_call, lookalike, served
from routing.generate.cubes import Cube
from routing.generate.dice import Dice
from routing.generate.expressions import REFERENCE, Expr, comparison, condition, fallible, scalar
from routing.generate.periods import Periods
from routing.generate.schema import Schema, Table
from routing.generate.sources import Source, roles_in

_MISSES = {"key": 2, "filter": 3, "aggregate": 4, "omission": 4, "join": 4, "model filter": 2, "facts": 2}


def _not_the_facts(dice: Dice, fact: Table) -> str:
    """A subquery with the columns of the fact table, but other rows."""
    changed = (f"NULLIF({it.name}, {dice.choice(it.values)}) AS {it.name}" for it in fact.columns)
    return dice.choice(
        [
            "(SELECT * FROM fact ORDER BY id LIMIT 5)",
            "(SELECT * FROM fact UNION ALL SELECT * FROM fact)",
            "(SELECT fact.* FROM fact, other)",
            "(SELECT one.* FROM fact one JOIN fact two ON one.code = two.id)",
            "(SELECT * FROM (SELECT *, rank() OVER (ORDER BY id) AS n FROM fact) w WHERE n < 9)",
            f"(SELECT {', '.join(changed)} FROM fact)",
        ]
    )


def _usable(cube: Cube, cuboid: list[str]) -> list[Expr]:
    """The dimensions, and what follows from them."""
    found = [cube.dimensions[it] for it in cuboid] + [
        cube.extended[it] for it in cuboid if it in cube.extended
    ]
    for join in cube.joins:
        if any(all(sides[at] in found for sides in join.keys) for at in (0, 1)):
            found += join.role.columns()
    for month in [it.sql for it in found if it.sql.startswith("date_trunc('month', @")]:
        day = month.removeprefix("date_trunc('month', ").removesuffix(")")
        found += [Expr(f"year({day})", "int", ("2023", "2024")), Expr(f"quarter({day})", "int")]
    return found


class Aim:
    """If `is_strict`, no output is a float or can fail, so more can be computed from the outputs."""

    def __init__(self, dice: Dice, schema: Schema, cube: Cube, periods: Periods, is_strict: bool) -> None:
        self.dice, self.schema, self.cube, self.is_strict = dice, schema, cube, is_strict
        self._periods = periods
        self.cuboid = dice.choice(cube.cuboids)
        self.dimensions = _usable(cube, self.cuboid)
        self.miss = dice.weighted(_MISSES) if dice.chance(0.2) else None

    def _allows(self, expr: Expr) -> bool:
        return not self.is_strict or not (expr.can_fail or expr.kind in ("float", "array"))

    def _fallible(self) -> list[Expr]:
        numbers = [it for it in self.dimensions if it.kind == "int"]
        if self.is_strict or not numbers or not self.dice.chance(0.05):
            return []
        return [fallible(self.dice.choice(numbers), self.schema.has_extremes)]

    def keys(self, least: int, most: int) -> list[Expr]:
        dice = self.dice
        drawn = dice.some(self.dimensions, least, most)
        drawn += [dice.choice(self.cube.columns)] * (self.miss == "key")
        drawn = [scalar(dice, it) if dice.chance(0.2) else it for it in drawn] + self._fallible()
        return list({it.sql: it for it in drawn if self._allows(it)}.values())

    def aggregates(self, least: int, most: int) -> list[Expr]:
        dice, measures = self.dice, self.cube.measures
        drawn = [served(dice, measures, self.dimensions) for _ in range(dice.randint(least, most))]
        drawn += [Call(dice.choice(["SUM", "MAX"]), (it,)).output() for it in self._fallible()]
        if self.miss == "aggregate":
            call = dice.choice(measures)
            tested = replace(call, filter=condition(dice, self.cube.columns))
            others = [lookalike(dice, call), tested.output(), draw_call(dice, self.cube.columns).output()]
            drawn.append(dice.choices(others, [3, 1, 1])[0])
        return [it for it in drawn if self._allows(it)] or [Expr("COUNT(*)", "int")] * least

    def _subquery_filter(self, on: Expr) -> str:
        dice, x, column = self.dice, on.sql, f"o_{on.kind}"
        where = dice.choice(["", f" WHERE {column} IS NOT NULL", " WHERE o_int > 0"])
        return dice.choice(
            [
                f"{x} IN (SELECT {column} FROM other{where})",
                f"{x} IN (SELECT {column} FROM other{where})",
                f"{x} NOT IN (SELECT {column} FROM other{where})",
                f"{x} <= (SELECT MAX({column}) FROM other{where})",
                f"EXISTS (SELECT 1 FROM other{where})",
                f"{dice.choice(['', 'NOT '])}EXISTS (SELECT 1 FROM other WHERE {column} = {x})",
            ]
        )

    def model_filters(self) -> list[str]:
        model = self.cube.filter
        if not model:
            return []
        if self.miss == "model filter" or self.dice.chance(0.1):
            return self.dice.some([*model.wider, comparison(self.dice, model.on)], 0, 1)
        is_narrower = self.dice.chance(0.5 if model.on in self.dimensions else 0.05)
        return [self.dice.choice(model.narrower) if is_narrower else model.sql]

    def filters(self) -> list[str]:
        dice = self.dice
        filters = [condition(dice, self.dimensions) for _ in range(dice.weighted({0: 5, 1: 4, 2: 1}))]
        over = self.cube.columns if self.miss == "filter" else self.dimensions
        if over and dice.chance(0.1):
            filters.append(self._subquery_filter(dice.choice(over)))
        elif self.miss == "filter":
            filters.append(condition(dice, over))
        return filters + self.model_filters()

    def outside_join(self) -> str | None:
        """A join that may drop or multiply facts, and that gives them a column `o.o_text`."""
        columns = [it for it in self.dimensions if REFERENCE.fullmatch(it.sql)]
        if not columns:
            return None
        on = self.dice.choice(columns)
        column = f"o_{on.kind}"
        listed = ", ".join(dict.fromkeys([column, "o_text"]))
        tables = ["other", "other", f"(SELECT DISTINCT {listed} FROM other)"]
        if on.kind != "text":
            tables.append(f"(SELECT {column}, MIN(o_text) AS o_text FROM other GROUP BY {column})")
        kind = self.dice.weighted({"JOIN": 6, "LEFT JOIN": 4, "RIGHT JOIN": 1, "FULL JOIN": 1})
        operator = self.dice.weighted({"=": 6, "<=>": 1, ">": 1})
        return f"{kind} {self.dice.choice(tables)} o ON {on.sql} {operator} o.{column}"

    def source(self, filters: list[str], *users: str) -> Source:
        """The tables that the filters and the other parts of a SELECT need."""
        dice = self.dice
        chosen = joins.choose(dice, self.cube.joins, roles_in(*filters, *users), self.miss == "omission")
        if chosen and self.miss == "join":
            at = dice.randrange(len(chosen))
            chosen[at] = joins.distort(dice, chosen[at])
        fact = _not_the_facts(dice, self.schema.fact.table) if self.miss == "facts" else "fact"
        return Source(chosen, filters, fact, periods=self._periods.filters(self.cube, self.dimensions))
