"""Comparisons and other tests of values."""

from dataclasses import replace

from answers.generate import expressions, subqueries
from answers.generate.scope import Reference, Scope
from answers.generate.values import NUMBERS, TIMES, comparable, literal, null
from answers.tree import Form, Items, Node, Type
from routing.generate.dice import Dice

_CONSTANTS = ["1 = 0", "FALSE", "TRUE", "'a' = 'b'", "1 < 2", "NULL = 1"]


def operator(template: str, *children: Node, duckdb: str = "") -> Form:
    return Form(template, children, Type.BOOLEAN, duckdb, is_operator=True)


def some_sign(dice: Dice, equalities: float = 3) -> str:
    return dice.weighted({"=": equalities, "<>": 1.5, "<": 1, "<=": 1.2, ">": 1, ">=": 1.2})


def comparison(dice: Dice, left: Node, right: Node, equalities: float = 3) -> Form:
    if dice.chance(0.03):
        return operator("{0} <=> {1}", left, right, duckdb="{0} IS NOT DISTINCT FROM {1}")
    if dice.chance(0.05):
        return operator(f"{{0}} IS {dice.choice(['', 'NOT '])}DISTINCT FROM {{1}}", left, right)
    return operator(f"{{0}} {some_sign(dice, equalities)} {{1}}", left, right)


def _list(scope: Scope, type_: Type) -> Items:
    dice = scope.dice
    # Long lists are looked up in a set, and short ones become comparisons.
    items: list[Node] = [literal(dice, comparable(dice, type_)) for _ in range(dice.choice([1, 2, 2, 3, 5]))]
    if dice.chance(0.25):
        items.append(null(type_))
    if dice.chance(0.15) and (column := scope.column(type_)):
        items.append(column)
    return Items(tuple(dice.shuffled(items)))


def _row_in_list(scope: Scope) -> Form:
    """DuckDB takes NULLs in such rows for equal, so it gets the standard's definition."""
    dice, types = scope.dice, [scope.some_type(), scope.some_type()]
    values = [expressions.expression(scope, it) for it in types]
    values += [null(it) if dice.chance(0.15) else literal(dice, it) for it in types * 2]
    negation = dice.choice(["", "NOT "])
    return operator(
        f"({{0}}, {{1}}) {negation}IN (({{2}}, {{3}}), ({{4}}, {{5}}))",
        *values,
        duckdb=negation + "({0} = {2} AND {1} = {3} OR {0} = {4} AND {1} = {5})",
    )


def test(scope: Scope, nested: int = 0) -> Node:
    """A condition without AND, OR or NOT around it."""
    dice = scope.dice
    if nested and dice.chance(0.75):
        return subqueries.test(scope, nested - 1)
    if not nested and dice.chance(0.04):
        return operator(dice.choice(_CONSTANTS))
    if not nested and dice.chance(0.02):
        return _row_in_list(scope)
    type_ = Type.INTEGER if scope.ungrouped and dice.chance(0.5) else scope.some_type()
    if type_ is Type.BOOLEAN:
        if not nested and (column := scope.column(type_)):
            return column
        if nested and dice.chance(0.5):
            return subqueries.scalar(scope, type_, nested - 1)
        type_ = Type.INTEGER
    size, negation = int(dice.chance(0.2)), dice.choice(["", "NOT "])
    form = dice.weighted({"comparison": 12, "null": 2, "list": 2.5, "lists": 0.5, "between": 1})
    if form == "comparison":
        left, right = expressions.operands(scope, [type_, comparable(dice, type_)], size, nested)
        return comparison(dice, left, right)
    if form == "between":
        bounds = expressions.operands(scope, [type_] * 3, size, nested)
        return operator(f"{{0}} {negation}BETWEEN {{1}} AND {{2}}", *bounds)
    value = expressions.expression(scope, type_, size, nested)
    if form == "null":
        return operator(f"{{0}} IS {negation}NULL", value)
    first = operator(f"{{0}} {negation}IN ({{1}})", value, _list(scope, type_))
    if form == "list":
        return first
    second = operator(f"{{0}} {dice.choice(['', 'NOT '])}IN ({{1}})", value, _list(scope, type_))
    return operator(f"{{0}} {dice.choice(['AND', 'OR'])} {{1}}", first, second)


def condition(scope: Scope, nested: int = 0) -> Node:
    return expressions.expression(scope, Type.BOOLEAN, expressions.some_size(scope.dice), nested)


def _affinity(left: Reference, right: Reference) -> float:
    types = {left.column.type, right.column.type}
    if len(types) == 1:
        return 12 if left.column.name == right.column.name else 3
    return 0.3 if types <= set(NUMBERS) or types <= set(TIMES) else 0


def link(scope: Scope, lefts: list[Reference], rights: list[Reference]) -> Node:
    """A condition between two sets of columns, as joins and correlated subqueries have."""
    dice = scope.dice
    pairs = [(left, right) for left in dice.some(lefts, 4, 4) for right in dice.some(rights, 8, 8)]
    weights = [_affinity(*it) for it in pairs]
    if not any(weights):
        return test(scope)
    sides: list[Node] = [scope.spell(it) for it in dice.shuffled(dice.choices(pairs, weights)[0])]
    if isinstance(type_ := sides[0].kind, Type) and dice.chance(0.12):
        is_timestamp = type_ is Type.TIMESTAMP
        if is_timestamp or type_ is Type.INTEGER:
            sides[0] = Form("CAST({0} AS DATE)" if is_timestamp else "abs({0} - 1)", (sides[0],))
        else:
            sides[0] = Form("COALESCE({0}, {1})", (sides[0], literal(dice, type_)), type_)
    linked = comparison(dice, sides[0], sides[1], equalities=9)
    if dice.chance(0.12):
        return operator("{0} OR {1}", linked, test(replace(scope, ungrouped=None)))
    return linked
