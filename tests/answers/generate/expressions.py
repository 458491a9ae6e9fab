"""Expressions of a given type.

Here and in the other modules, `size` bounds the depth of operators, and `nested` is the number of subqueries
that the result must have, at all depths together.
"""

from collections.abc import Sequence

from answers.generate import aggregates, conditions, subqueries
from answers.generate.rules import RULES, Rule
from answers.generate.scope import Scope
from answers.generate.values import literal, narrower, null
from answers.tree import Form, Node, Type
from routing.generate.dice import Dice


def some_size(dice: Dice) -> int:
    return dice.choices((0, 1, 2), (68, 26, 6))[0]


def shares(dice: Dice, nested: int, count: int) -> list[int]:
    """Deals out subqueries to `count` parts. They mostly stay together, which makes them nest deeply."""
    dealt = [0] * count
    at = dice.randrange(count)
    for _ in range(nested):
        dealt[at] += 1
        at = dice.randrange(count) if dice.chance(0.3) else at
    return dealt


def operands(scope: Scope, types: Sequence[Type], size: int, nested: int) -> list[Node]:
    """Only the first is sure to be more than a constant, and to have the whole size."""
    drawn: list[Node] = []
    for type_, share in zip(types, shares(scope.dice, nested, len(types)), strict=True):
        if drawn and not share and type_ is not Type.BOOLEAN and scope.dice.chance(0.45):
            drawn.append(literal(scope.dice, type_))
        else:
            drawn.append(expression(scope, type_, scope.dice.randint(0, size) if drawn else size, share))
    return drawn


def _leaf(scope: Scope, type_: Type) -> Node:
    dice = scope.dice
    column = scope.column(type_)
    if (terms := [it for it in scope.terms if it.kind is type_]) and dice.chance(0.5):
        return dice.choice(terms)
    if scope.ungrouped and (not column or dice.chance(0.5)):
        return aggregates.aggregate(scope, type_)
    if column and dice.chance(0.95):
        return column
    if dice.chance(0.7) and (rules := _rules_on_columns(scope, type_)):
        rule = dice.choice(rules)
        return rule.apply(type_, [scope.column(it) or literal(dice, it) for it in rule.arguments])
    return literal(dice, type_)


def _rules_on_columns(scope: Scope, type_: Type) -> list[Rule]:
    types = {it.column.type for it in scope.references}
    return [it for it in RULES[type_] if it.arguments[0] in types]


def _choice(scope: Scope, type_: Type, size: int, nested: int) -> Form:
    """One of the expressions that give one of their arguments."""
    dice, other, tested = scope.dice, narrower(scope.dice, type_), scope.some_type()
    rules = {
        Rule("CASE WHEN {1} THEN {0} END", (type_, Type.BOOLEAN)): 2,
        Rule("CASE WHEN {1} THEN {0} ELSE {2} END", (type_, Type.BOOLEAN, other)): 3,
        Rule("CASE {1} WHEN {2} THEN {0} ELSE {3} END", (type_, tested, tested, other)): 1,
        Rule("if({1}, {0}, {2})", (type_, Type.BOOLEAN, other)): 0.5,
        Rule("COALESCE({0}, {1})", (type_, other)): 3,
        Rule("NULLIF({0}, {1})", (type_, type_)): 1,
        Rule(dice.choice(["greatest", "least"]) + "({0}, {1})", (type_, type_)): 0.7,
    }
    rule = dice.weighted(rules)
    arguments = operands(scope, rule.arguments, size, nested)
    if not nested and rule.arguments[-1] is other and dice.chance(0.08):
        arguments[-1] = null(type_)
    return rule.apply(type_, arguments)


def _guarded(scope: Scope, type_: Type) -> Form | None:
    """A division that only its condition keeps from failing. DuckDB does not promise that."""
    if not (divisor := scope.column(Type.INTEGER)):
        return None
    if type_ is Type.BOOLEAN:
        return Form(
            "{0} <> 0 AND 6 / {0} > 2", (divisor,), type_, "6 / NULLIF({0}, 0) > 2 AND {0} <> 0", True
        )
    return Form("CASE WHEN {0} <> 0 THEN 7 % {0} END", (divisor,), type_, "(7 % NULLIF({0}, 0))")


def expression(scope: Scope, type_: Type, size: int = 0, nested: int = 0) -> Node:
    dice = scope.dice
    if type_ is Type.SPAN:
        return RULES[type_][0].apply(type_, operands(scope, [Type.TIMESTAMP] * 2, 0, nested))
    if not size:
        if type_ is Type.BOOLEAN:
            return conditions.test(scope, nested)
        return subqueries.scalar(scope, type_, nested - 1) if nested else _leaf(scope, type_)
    may_guard = not nested and type_ in (Type.BOOLEAN, Type.INTEGER)
    if may_guard and dice.chance(0.03) and (guarded := _guarded(scope, type_)):
        return guarded
    if dice.chance(0.1 if type_ is Type.BOOLEAN else 0.35):
        return _choice(scope, type_, size - 1, nested)
    (rule,) = dice.choices(RULES[type_], [it.weight for it in RULES[type_]])
    return rule.apply(type_, operands(scope, rule.arguments, size - 1, nested))


def around(scope: Scope, value: Node, result: Type | None = None) -> Node:
    """Makes the value the first argument of an operator or a function."""
    types = [result] if result else [it for it in RULES if it is not Type.SPAN]
    rules = [(type_, it) for type_ in types for it in RULES[type_] if it.arguments[0] is value.kind]
    if not rules:
        return value
    type_, rule = scope.dice.choice(rules)
    return rule.apply(type_, [value, *(expression(scope, it) for it in rule.arguments[1:])])


def on_column(scope: Scope, nested: int = 0) -> Node:
    """An expression whose value depends on the row, to group or sort by."""
    dice = scope.dice
    if nested:
        return expression(scope, scope.some_type(), 0, nested)
    if not scope.near:
        return expression(scope, scope.some_type())
    column = scope.spell(dice.choice(scope.near))
    return column if dice.chance(0.75) else around(scope, column)
