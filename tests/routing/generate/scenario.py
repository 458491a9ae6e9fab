"""All that one seed stands for."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from routing.generate.cubes import draw_cube
from routing.generate.dice import Dice
from routing.generate.history import History, Step
from routing.generate.periods import Periods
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


def _spread(steps: list[Step], queries: list[str]) -> list[Phase]:
    totals = list(accumulate((it.weight for it in steps), initial=0))
    spans = pairwise(len(queries) * it // totals[-1] for it in totals)
    return [
        Phase(step.statements, queries[start:end]) for step, (start, end) in zip(steps, spans, strict=True)
    ]


def draw_scenario(seed: int, length: int) -> list[Phase]:
    """It has `length` queries. About half have a history. Some end with stale cubes, built again."""
    # What the other dice draw changes nothing that the first do.
    dice, history_dice, period_dice = Dice(seed), Dice(f"history {seed}"), Dice(f"periods {seed}")
    schema = draw_schema(dice)
    cubes = [draw_cube(dice, schema, f"cube_{at}") for at in range(dice.weighted({1: 3, 2: 1}))]
    # More can happen to a partitioned cube.
    has_history = history_dice.chance(0.7 if any(it.partition for it in cubes) else 0.35)
    history = History(history_dice, schema, cubes) if has_history else None
    queries = Queries(dice, schema, cubes, Periods(period_dice, history.widened if history else []))
    builds = [f"BUILD CUBE {it.name}" for it in cubes]
    views = [f"CREATE VIEW {name} AS {block.sql}" for name, block in queries.views.items()]
    setup = [*_load(dice, schema), *views, *(it.sql for it in cubes)]
    change = _change(dice, schema) if dice.chance(0.25) else []
    drawn = [queries.draw() for _ in range(length)]
    stale, rebuilt = (length * 7 // 10, length * 8 // 10) if change else (length, length)
    phases = _spread(history.steps if history else [Step(builds, 1)], drawn[:stale])
    phases[0].statements = setup + phases[0].statements
    return (
        [*phases, Phase(change, drawn[stale:rebuilt]), Phase(builds, drawn[rebuilt:])] if change else phases
    )
