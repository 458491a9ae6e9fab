"""Whole queries: the places where an aggregating SELECT can stand."""

from collections.abc import Callable

from routing.generate.aim import Aim
from routing.generate.blocks import Block, draw_block, grouped
from routing.generate.cubes import Cube
from routing.generate.dice import Dice
from routing.generate.expressions import Expr, condition
from routing.generate.periods import Periods
from routing.generate.schema import Schema
from routing.generate.sources import select


class Queries:
    def __init__(self, dice: Dice, schema: Schema, cubes: list[Cube], periods: Periods) -> None:
        self._dice, self._schema, self._cubes, self._periods = dice, schema, cubes, periods
        self.views = {f"view_{at}": draw_block(self._aim()) for at in range(2)}

    def draw(self) -> str:
        shapes: dict[Callable[[], str], float] = {
            self._plain: 45,
            self._ordered: 10,
            self._nested: 10,
            self._set_operation: 6,
            self._join: 4,
            self._window: 4,
            self._in_condition: 3,
            self._top: 12 if any(it.top for it in self._cubes) else 0,
            self._lookup_only: 1,
            self._single_rows: 10 if any("TABLE INDEX" in it.sql for it in self._cubes) else 0,
        }
        return self._dice.weighted(shapes)()

    def _aim(self, is_strict: bool = True) -> Aim:
        return Aim(self._dice, self._schema, self._dice.choice(self._cubes), self._periods, is_strict)

    def _order(self, outputs: list[Expr]) -> str:
        directions = ["", "", " DESC", " DESC NULLS FIRST", " NULLS LAST"]
        return "ORDER BY " + ", ".join(
            it.sql + self._dice.choice(directions) for it in self._dice.shuffled(outputs)
        )

    def _limited(self, block: Block) -> str:
        limit = self._dice.choice(["", " LIMIT 1", " LIMIT 3", " LIMIT 3", " LIMIT 2 OFFSET 1"])
        return f"{block.sql} {self._order(block.outputs)}{limit}"

    def _plain(self) -> str:
        return draw_block(self._aim(is_strict=False)).sql

    def _ordered(self) -> str:
        return self._limited(draw_block(self._aim()))

    def _nested(self) -> str:
        dice, head = self._dice, ""
        if dice.chance(0.25):
            table, block = dice.choice(list(self.views.items()))
        else:
            block = draw_block(self._aim())
            table = f"({self._limited(block) if dice.chance(0.2) else block.sql})"
            if dice.chance(0.4):
                head, table = f"WITH common AS {table} ", "common"
        rest = f"FROM {table} q" + (f" WHERE {condition(dice, block.outputs)}" if dice.chance(0.6) else "")
        key, of = dice.choice(block.outputs).sql, block.outputs[-1]
        total = "SUM" if of.kind in ("int", "decimal") and not of.is_extreme else "MAX"
        return head + dice.choice(
            [
                f"SELECT * {rest}",
                f"SELECT {key} {rest}",
                f"SELECT COUNT(*) AS n {rest}",
                f"SELECT {key}, COUNT(*) AS n, {total}({of.sql}) AS total {rest} GROUP BY {key}",
                f"SELECT COUNT(DISTINCT {key}) AS n, {total}({of.sql}) AS total {rest}",
            ]
        )

    def _twins(self) -> tuple[Block, Block]:
        """They have the same outputs, but their own joins and filters."""
        aim = self._aim()
        keys, aggregates = aim.keys(0, 2), aim.aggregates(1, 2)
        return grouped(aim, keys, aggregates), grouped(aim, keys, aggregates)

    def _set_operation(self) -> str:
        operator = self._dice.weighted({"UNION ALL": 4, "UNION": 3, "INTERSECT": 1, "EXCEPT": 1})
        if self._dice.chance(0.7):
            return f" {operator} ".join(it.sql for it in self._twins())
        aim = self._aim()
        columns = ", ".join(f"{it.sql} AS k{at}" for at, it in enumerate(aim.keys(1, 2))) or "1 AS k0"
        sides = (select(self._dice, columns, aim.source(aim.filters(), columns), "") for _ in range(2))
        return f" {operator} ".join(sides)

    def _join(self) -> str:
        left, right = self._twins()
        equal = self._dice.choice(["=", "<=>"])
        on = " AND ".join(f"(l.{it.sql} {equal} r.{it.sql})" for it in left.keys) or "true"
        kind = self._dice.choice(["JOIN", "LEFT JOIN", "FULL JOIN"])
        outputs = "l.*, " + ", ".join(f"r.{it.sql} AS r_{it.sql}" for it in right.aggregates)
        if self._dice.chance(0.3):
            return f"WITH common AS ({left.sql}) SELECT {outputs} FROM common l {kind} common r ON {on}"
        return f"SELECT {outputs} FROM ({left.sql}) l {kind} ({right.sql}) r ON {on}"

    def _window(self) -> str:
        aim = self._aim()
        keys, aggregates = aim.keys(1, 2), aim.aggregates(1, 2)
        of = aggregates[0]
        within = f"PARTITION BY {keys[0].sql}" if keys and self._dice.chance(0.5) else ""
        windows = [
            Expr(f"rank() OVER ({within} {self._order([of])})", "int"),
            Expr(f"SUM(COUNT(*)) OVER ({within})", "int"),
            Expr(f"lag({of.sql}) OVER ({self._order([*keys, of])})", of.kind),
        ]
        return grouped(aim, keys, aggregates, self._dice.choice(windows)).sql

    def _in_condition(self) -> str:
        aim = self._aim()
        if self._dice.chance(0.5):
            total = grouped(aim, [], aim.aggregates(1, 1)[:1])
            return f"SELECT o_int, ({total.sql}) AS total FROM other"
        block = draw_block(aim)
        of, operator = block.outputs[0], self._dice.choice(["IN", "NOT IN"])
        return f"SELECT * FROM other WHERE o_{of.kind} {operator} (SELECT {of.sql} FROM ({block.sql}) q)"

    def _top(self) -> str:
        """About half break a rule: they ask for too many rows or the smallest, or roll lists up."""
        dice = self._dice
        cube = dice.choice([it for it in self._cubes if it.top])
        aim = Aim(dice, self._schema, cube, self._periods, is_strict=True)
        top = aim.cube.top
        assert top
        keys, filters = [top.key], aim.model_filters()
        for dimension in (aim.cube.dimensions[it] for it in aim.cuboid):
            if dice.chance(0.05):
                filters += dice.some([condition(dice, [dimension, top.key])], 0, 1)
            elif dimension.kind == "float" or dice.chance(0.25):
                filters.append(f"{dimension.sql} = {dimension.literal(dice)}")
            else:
                keys.insert(0, dimension)
        outputs, order = (
            [f"SUM({top.of.sql}) AS total"],
            ["total" + dice.weighted({" DESC": 12, "": 1, " DESC NULLS FIRST": 1})],
        )
        # Without the keys, it does not show which of two equal sums was taken.
        if dice.chance(0.7):
            outputs += [f"{it.sql} AS k{at}" for at, it in enumerate(keys)]
            order += [f"k{at}{dice.choice(['', ' DESC'])}" for at in dice.shuffled(range(len(keys)))]
        tail = f" GROUP BY {', '.join(it.sql for it in keys)}" + " HAVING COUNT(*) > 1" * dice.chance(0.04)
        limit = dice.randint(1, top.length) + top.length * dice.chance(0.1)
        tail += f" ORDER BY {', '.join(order)} LIMIT {limit}" + " OFFSET 1" * dice.chance(0.1)
        return select(dice, ", ".join(outputs), aim.source(filters, tail, *outputs), tail)

    def _single_rows(self) -> str:
        aim = self._aim()
        columns = ", ".join(f"{it.sql} AS k{at}" for at, it in enumerate(aim.keys(1, 3))) or "1 AS k0"
        return select(self._dice, columns, aim.source(aim.filters(), columns), "")

    def _lookup_only(self) -> str:
        table = self._schema.roles[-1].table
        column = self._dice.choice(table.columns).name
        return f"SELECT {column}, COUNT(*) AS n FROM {table.name} GROUP BY {column}"
