"""Subqueries within expressions. Here `nested` counts the subqueries within the one that is drawn."""

from answers.generate import conditions, expressions, queries, selects
from answers.generate.scope import Scope
from answers.generate.values import comparable, literal
from answers.tree import Form, Node, Type

# DuckDB has no correlated IN of rows, so it gets the standard's definition.
_ROW_IN = (
    "(SELECT CASE max(CASE same WHEN TRUE THEN 2 WHEN FALSE THEN 0 ELSE 1 END)"
    " WHEN 2 THEN TRUE WHEN 1 THEN NULL ELSE FALSE END"
    " FROM (SELECT {0} = item1 AND {1} = item2 AS same FROM ({2}) AS pairs(item1, item2)) AS matches)"
)


def scalar(scope: Scope, type_: Type, nested: int) -> Form:
    """It never has two rows, since databases differ in which rows they evaluate it for."""
    shape = scope.dice.weighted({"total": 6, "first": 3, "lookup": 1.5})
    if shape == "first":
        query = queries.query(scope, [type_], nested, limit=1)
    elif shape == "lookup":
        query = selects.lookup(scope, type_, nested)
    else:
        query = selects.select(scope, [type_], nested, is_total=True).query
    return Form("({0})", (query.node,), type_)


def _row_in(scope: Scope, nested: int) -> Form:
    dice, types = scope.dice, [scope.some_type(), scope.some_type()]
    values = [scope.column(it) or literal(dice, it) for it in types]
    query, negation = queries.query(scope, types, nested).node, dice.choice(["", "NOT "])
    return conditions.operator(
        f"({{0}}, {{1}}) {negation}IN ({{2}})", *values, query, duckdb=negation + _ROW_IN
    )


def test(scope: Scope, nested: int) -> Node:
    dice = scope.dice
    form = dice.weighted({"EXISTS": 5, "IN": 6, "ANY": 2, "SOME": 0.3, "ALL": 2.5, "row": 1.5})
    negation = dice.choice(["", "NOT "])
    if form == "row":
        return _row_in(scope, nested)
    if form == "EXISTS":
        query = queries.query(scope, None if dice.chance(0.3) else [Type.INTEGER], nested)
        return conditions.operator(f"{negation}EXISTS ({{0}})", query.node)
    type_, own_share = scope.some_type(), int(nested > 0 and dice.chance(0.1))
    if not own_share and dice.chance(0.08):
        value: Node = literal(dice, type_)
    else:
        value = expressions.expression(scope, type_, int(dice.chance(0.12)), own_share)
    query = queries.query(scope, [comparable(dice, type_)], nested - own_share)
    words = f"{negation}IN" if form == "IN" else f"{conditions.some_sign(dice, 1.5)} {form}"
    return conditions.operator(f"{{0}} {words} ({{1}})", value, query.node)
