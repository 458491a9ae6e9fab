"""What follows GROUP BY."""

import re
from dataclasses import dataclass, replace

from answers.generate import expressions
from answers.generate.scope import Scope
from answers.tree import Dialect, Form, Items, Key, Node, Type, clause
from routing.generate.dice import Dice


@dataclass(frozen=True)
class Grouping:
    node: Node
    keys: list[Node]
    # The calls of GROUPING, which only grouping sets have.
    marks: list[Node]
    # What the select list and HAVING see.
    scope: Scope


def _sets(dice: Dice, keys: list[Node]) -> Node:
    listed = Items(tuple(keys))
    form = dice.weighted({"ROLLUP": 4, "CUBE": 2, "sets": 3, "suffix": 1, "partial": len(keys) - 1})
    if form == "suffix":
        name = dice.choice(["ROLLUP", "CUBE"])
        return Form(f"{{0}} WITH {name}", (listed,), duckdb_template=f"{name} ({{0}})")
    if form == "partial":
        return Form("{0}, ROLLUP ({1})", (keys[0], Items(tuple(keys[1:]))))
    if form == "sets":
        sets = [keys, *(dice.some(keys, 0, len(keys)) for _ in range(dice.randint(1, 2)))]
        forms = [Form("({0})", (clause("", *it),)) for it in dice.shuffled(sets)]
        return Form("GROUPING SETS ({0})", (Items(tuple(forms)),))
    return Form(f"{form} ({{0}})", (listed,))


def grouping(scope: Scope, count: int, nested: int) -> Grouping:
    """Groups by up to `count` keys."""
    dice, level = scope.dice, scope.levels[0]
    # The keys are repeated in HAVING and ORDER BY, where they must mean the same.
    careful = replace(scope.local(), avoids_aliases=True)
    by_text = {text: it.column for it in careful.near for text in it.spellings}
    # DuckDB alone takes two spellings of a key for two keys, such as `a + 1` and `t.a + 1`, or `a` and `t.a`
    # after USING. So each is drawn only once.
    usual = {text: it.name if it.is_merged else it.full_name for text, it in by_text.items()}
    drawn: dict[str, Node] = {}
    for at in range(count if careful.near else 0):
        key = expressions.on_column(careful, 0 if at else nested)
        drawn.setdefault(
            re.sub(r"[\w.]+", lambda it: usual.get(it[0], it[0]), key.sql(Dialect.CUBEGATE)), key
        )
    keys = {by_text.get(it.sql(Dialect.CUBEGATE), it): it for it in drawn.values()}
    columns = tuple(it for it in level.usable if it in keys)
    terms = [node for it, node in keys.items() if it not in columns]
    items: list[Node] = [Key((it,)) for it in keys.values()]
    marks: list[Node] = []
    if keys and dice.chance(0.25):
        items = [_sets(dice, items)]
        marks = [Form("GROUPING({0})", (it,), Type.INTEGER) for it in keys.values()]
    grouped = replace(level, usable=columns, aggregable=level.usable if keys else ())
    after = replace(scope, levels=(grouped, *scope.levels[1:]), terms=(*terms, *marks), ungrouped=scope)
    return Grouping(clause(" GROUP BY ", *items), list(keys.values()), marks, after)
