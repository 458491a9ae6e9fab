"""All that one seed stands for."""

from dataclasses import dataclass

from routing.generate.cubes import draw_cube
from routing.generate.dice import Dice
from routing.generate.queries import Queries
from routing.generate.schema import Schema, draw_schema


@dataclass
class Phase:
    """The statements follow those of the phases before."""

    statements: list[str]
    queries: list[str]


def _load(dice: Dice, schema: Schema) -> list[str]:
    statements = []
    for table in schema.tables():
        size = dice.choice([200, 200, 25])
        parts = (table.rows[at : at + size] for at in range(0, len(table.rows), size))
        statements += [table.create(), *(table.insert(part) for part in parts)]
    return statements


def _change(dice: Dice, schema: Schema) -> list[str]:
    """Repeats a row of a lookup, or removes rows from any table."""
    table = dice.choice(schema.roles).table
    if not table.rows:
        return []
    if table.key and dice.chance(0.3):
        return [table.insert([dice.choice(table.rows)])]
    return [table.insert(dice.some(table.rows, len(table.rows) // 2 + 1, len(table.rows)), "OVERWRITE")]


def draw_scenario(seed: int, length: int) -> list[Phase]:
    """It has `length` queries. In some, a table changes, so that the cubes are stale until built again."""
    dice = Dice(seed)
    schema = draw_schema(dice)
    cubes = [draw_cube(dice, schema, f"cube_{at}") for at in range(dice.weighted({1: 3, 2: 1}))]
    queries = Queries(dice, schema, cubes)
    builds = [f"BUILD CUBE {it.name}" for it in cubes]
    views = [f"CREATE VIEW {name} AS {block.sql}" for name, block in queries.views.items()]
    setup = [*_load(dice, schema), *views, *(it.sql for it in cubes), *builds]
    change = _change(dice, schema) if dice.chance(0.25) else []
    drawn = [queries.draw() for _ in range(length)]
    if not change:
        return [Phase(setup, drawn)]
    stale, rebuilt = length * 7 // 10, length * 8 // 10
    return [Phase(setup, drawn[:stale]), Phase(change, drawn[stale:rebuilt]), Phase(builds, drawn[rebuilt:])]
