"""Whole queries: a SELECT or a set operation, with WITH before it and ORDER BY after it."""

from dataclasses import replace

from answers.generate import expressions, selects, windows
from answers.generate.schema import Table
from answers.generate.scope import Level, Scope
from answers.generate.values import narrower
from answers.tree import Form, Node, Sorted, Type, clause
from routing.generate.dice import Dice

_OPERATIONS = {
    "UNION ALL": 4,
    "UNION": 3,
    "INTERSECT": 1.5,
    "INTERSECT ALL": 1.5,
    "EXCEPT": 2,
    "EXCEPT ALL": 2,
}


def _arm(scope: Scope, types: list[Type] | None, nested: int, is_named: bool) -> "selects.Query":
    if scope.dice.chance(0.15):
        arm = query(scope, types, nested, is_named)
        return replace(arm, node=Form("({0})", (arm.node,), arm.node.kind))
    return selects.select(scope, types, nested, is_named).query


def _set_operation(scope: Scope, types: list[Type] | None, nested: int, is_named: bool) -> "selects.Select":
    dice = scope.dice
    first, *others = expressions.shares(dice, nested, 3 if dice.chance(0.12) else 2)
    left = _arm(scope, types or [scope.some_type() for _ in range(dice.choice([1, 1, 2]))], first, is_named)
    node = left.node
    right_types = [narrower(dice, it.type) for it in left.fields]
    for share in others:
        right = _arm(scope, right_types, share, False)
        node = Form(f"{{0}} {dice.weighted(_OPERATIONS)} {{1}}", (node, right.node), node.kind)
    return selects.Select(replace(left, node=node), [], None)


def _with(scope: Scope, types: list[Type] | None, nested: int, is_named: bool) -> "selects.Select":
    dice = scope.dice
    inside, outside = expressions.shares(dice, nested - 1, 2)
    around = scope if dice.chance(0.4) else replace(scope, levels=())
    shared = query(around.inside(Level()), None, inside, is_named=True)
    name = "bans" if dice.chance(0.05) else f"cte{len(scope.tables)}"
    tables = (*(it for it in scope.tables if it.name != name), Table(name, shared.fields, weight=60))
    scope = replace(scope, tables=tables)
    draw = _set_operation if dice.chance(0.15) else selects.select
    body = draw(scope, types, outside, is_named)
    node = Form(f"WITH {name} AS ({{1}}) {{0}}", (body.query.node, shared.node), body.query.node.kind)
    return replace(body, query=replace(body.query, node=node))


def _limit(dice: Dice, count: int) -> Form:
    offset = dice.choice([1, 1, 2])
    forms = {
        Form(f" LIMIT {count}"): 12,
        Form(f" LIMIT {count} OFFSET {offset}"): 5,
        Form(f" LIMIT {offset}, {count}", duckdb_template=f" LIMIT {count} OFFSET {offset}"): 0.5,
        Form(f" FETCH FIRST {count} ROWS ONLY"): 0.5,
    }
    return dice.weighted(forms)


def _sorted(dice: Dice, body: "selects.Select", limit: int | None, nested: int) -> Sorted:
    keys: list[Node] = []
    for share in expressions.shares(dice, nested, dice.choice([1, 1, 1, 2])):
        if body.scope and (share or dice.chance(0.5)):
            is_computed = body.scope.ungrouped and dice.chance(0.6)
            value = expressions.expression(body.scope, Type.INTEGER, 0, share) if is_computed else None
            keys.append(windows.sort_key(dice, value or expressions.on_column(body.scope, share)))
        elif body.names and dice.chance(0.7):
            keys.append(windows.sort_key(dice, Form(dice.choice(body.names))))
        elif dice.chance(0.5):
            keys.append(Form(f"{dice.randint(1, len(body.query.fields))} DESC"))
    limits = [] if limit is None else [_limit(dice, limit)]
    return Sorted((body.query.node, clause("", *keys), clause("", *limits)), body.query.node.kind)


def _first_of_sorted(scope: Scope, types: list[Type] | None, nested: int) -> "selects.Query":
    """The order of a subquery chooses the rows of a LIMIT outside it."""
    body = selects.select(scope, types, nested, is_named=True)
    template = f"SELECT * FROM ({{0}}) sorted LIMIT {scope.dice.randint(1, 3)}"
    inner = _sorted(scope.dice, body, scope.dice.choice([None, 2, 3, 5]), 0)
    return replace(body.query, node=Form(template, (inner,), body.query.node.kind))


def query(
    scope: Scope, types: list[Type] | None, nested: int, is_named: bool = False, limit: int | None = None
) -> "selects.Query":
    """Without `types` it has any columns. With `is_named`, they have names, and no two the same."""
    dice = scope.dice
    if limit is None and dice.chance(0.01):
        return selects.first_of_each(scope, types, nested, is_named)
    if limit is None and not scope.levels and dice.chance(0.01):
        return _first_of_sorted(scope, types, nested)
    if limit is None and dice.chance(0.12):
        limit = dice.choice([0, 1, 1, 2, 2, 2, 3, 3, 5])
    is_sorted = limit is not None or dice.chance(0.02 if scope.levels else 0.15)
    in_order = nested if is_sorted and dice.chance(0.2) else 0
    if dice.chance(0.1 if scope.levels or nested else 0.3):
        body, in_order = _set_operation(scope, types, nested, is_named), 0
    elif nested > in_order and dice.chance(0.05 if scope.levels else 0.12):
        body = _with(scope, types, nested - in_order, is_named)
    else:
        body = selects.select(scope, types, nested - in_order, is_named)
    return replace(body.query, node=_sorted(dice, body, limit, in_order)) if is_sorted else body.query
