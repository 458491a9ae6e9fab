"""Rows and cubes for the tables."""

from dataclasses import dataclass

from answers.generate.schema import SALES, TABLES, Table
from answers.generate.values import value
from answers.tree import Type
from routing.generate.dice import Dice


@dataclass(frozen=True)
class Row:
    table: str
    values: tuple[str, ...]
    # It is inserted after the cubes are built.
    is_late: bool = False


@dataclass(frozen=True)
class Data:
    tables: tuple[Table, ...]
    rows: tuple[Row, ...]
    # What follows the name in each CREATE CUBE.
    cubes: tuple[str, ...]

    def inserts(self, table: str, is_late: bool = False) -> list[str]:
        rows = [f"({', '.join(it.values)})" for it in self.rows if (it.table, it.is_late) == (table, is_late)]
        return [f"INSERT INTO {table} VALUES {', '.join(rows)}"] if rows else []

    def statements(self, with_cubes: bool = True) -> list[str]:
        statements = []
        for table in self.tables:
            statements += [table.definition, *self.inserts(table.name)]
        for at, cube in enumerate(self.cubes if with_cubes else ()):
            statements += [f"CREATE CUBE cube{at} {cube}", f"BUILD CUBE cube{at}"]
        return statements + self.inserts(SALES.name, is_late=True)


def _rows(dice: Dice, table: Table, late: int) -> list[Row]:
    count = 0 if dice.chance(0.02) else dice.randint(table.most_rows // 2, table.most_rows)
    # NOT IN finds nothing in a column with a NULL, so some columns must have none.
    null_shares = [dice.choice([0, 0.15, 0.3]) for _ in table.fields]
    rows: list[Row] = []
    for at, key in enumerate(dice.shuffled(range(1, count + 1))):
        values = tuple(
            str(key) if it.name == table.key else "NULL" if dice.chance(share) else value(dice, it.type)
            for it, share in zip(table.fields, null_shares, strict=True)
        )
        is_repeated = rows and not table.key and dice.chance(0.3)
        rows.append(dice.choice(rows) if is_repeated else Row(table.name, values, at >= count - late))
    return rows


def _cube(dice: Dice, least_dimensions: int) -> str:
    join = dice.weighted({"": 2, " LEFT JOIN": 2, " JOIN": 0.5 if least_dimensions > 3 else 2})
    fields = [it for it in SALES.fields if it.name != "shop"]
    dimensions = dice.some(fields, least_dimensions, least_dimensions + 2)
    measures = []
    for it in fields:
        calls = ["MIN({})", "MAX({})", "COUNT({})", "COUNT(DISTINCT {})"]
        calls += ["SUM({})"] if it.type in (Type.INTEGER, Type.DECIMAL, Type.DOUBLE) else []
        measures += [call.format(it.name) for call in calls if dice.chance(0.2 if it in dimensions else 0.9)]
    names = ["sales.shop", *(it.name for it in dimensions)]
    return (
        f"FROM sales{join and f'{join} shops ON sales.shop = shops.shop'} DIMENSIONS ({', '.join(names)})"
        f" MEASURES ({', '.join(measures or ['SUM(qty)'])}) CUBOIDS (BASE, ({dice.choice(names)}), ())"
    )


def draw_data(dice: Dice) -> Data:
    late = dice.choice([0, 0, 0, 1, 2])
    rows = [row for it in TABLES for row in _rows(dice, it, late if it is SALES else 0)]
    return Data(TABLES, tuple(rows), (_cube(dice, 6), _cube(dice, 1)))
