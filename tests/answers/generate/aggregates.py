"""Calls of aggregate functions, in groups and in windows."""

from answers.generate import conditions, expressions
from answers.generate.rules import rounded
from answers.generate.scope import Scope
from answers.tree import Form, Node, Type, clause

# In these, {0} is DISTINCT and the argument, {1} is the FILTER, and {2} the window.
_CALL = "({0}){1}{2}"
_DECIMAL_AVERAGE = rounded("AVG" + _CALL, 7)


def _function(scope: Scope, type_: Type) -> tuple[str, Type]:
    """A function that gives the type, and the type of its argument."""
    options: dict[tuple[str, Type], float] = {("MIN", type_): 1, ("MAX", type_): 1}
    if type_ is Type.INTEGER:
        options |= {("COUNT(*)", type_): 3, ("COUNT", scope.some_type()): 2, ("SUM", type_): 3}
        options |= {("count_if", Type.BOOLEAN): 0.2}
    elif type_ is Type.DECIMAL:
        options |= {("SUM", type_): 3, ("AVG", type_): 1}
    elif type_ is Type.DOUBLE:
        options |= {("SUM", type_): 3}
    elif type_ is Type.RATIO:
        options = {("AVG", Type.INTEGER): 5, ("AVG", Type.DOUBLE): 1.5, ("MAX", type_): 0.5}
        options |= {("stddev_samp", Type.INTEGER): 0.5, ("stddev_pop", Type.INTEGER): 0.3}
        options |= {("median", Type.INTEGER): 0.4}
    elif type_ is Type.BOOLEAN:
        options |= {("bool_and", type_): 2, ("bool_or", type_): 2}
    return scope.dice.weighted(options)


def call(scope: Scope, type_: Type, nested: int, window: Node | None = None) -> Form:
    """`scope` is that of the arguments."""
    dice = scope.dice
    name, argument_type = _function(scope, type_)
    # An aggregate of outer columns alone belongs to the outer query.
    inner = scope if window else scope.local()
    is_filter_nested = nested and (name == "COUNT(*)" or dice.chance(0.2))
    size = expressions.some_size(dice) if dice.chance(0.6) else 0
    argument = expressions.expression(inner, argument_type, size, 0 if is_filter_nested else nested)
    own = [it for it in scope.near if it.column.type is argument_type]
    if name == "AVG" and type_ is Type.DECIMAL:
        # The scale of the result depends on that of the argument, which must therefore be known.
        stored = [it for it in own if it.column.is_stored]
        if stored and not nested:
            argument = Form(dice.choice(stored).spellings[0])
        else:
            argument = Form("CAST({0} AS DECIMAL(12,3))", (argument,))
    elif own and scope.far and not nested and dice.chance(0.15):
        template = "({} + {{0}})" if argument_type is Type.INTEGER else "COALESCE({}, {{0}})"
        argument = Form(
            template.format(dice.choice(own).spellings[0]), (expressions.expression(scope, argument_type),)
        )
    filters = (
        [conditions.condition(inner, nested if is_filter_nested else 0)]
        if is_filter_nested or dice.chance(0.1)
        else []
    )
    if name == "SUM" and type_ is Type.INTEGER and own and not nested and dice.chance(0.03):
        # Only the filter keeps this from dividing by zero. DuckDB does not promise that.
        divisor = dice.choice(own).spellings[0]
        template = f"SUM(7 % {divisor}) FILTER (WHERE {divisor} <> 0){{0}}"
        return Form(template, (window or Form(""),), type_, f"SUM(7 % NULLIF({divisor}, 0)){{0}}")
    may_be_distinct = name in ("COUNT", "SUM", "AVG", "MAX") and not window
    if may_be_distinct and dice.chance(0.4 if name == "COUNT" else 0.12):
        argument = Form("DISTINCT {0}", (argument,))
    if name == "COUNT(*)":
        name, argument = "COUNT", Form("*")
    template, duckdb = name + _CALL, ""
    if name == "AVG" and type_ is Type.DECIMAL:
        duckdb = _DECIMAL_AVERAGE
    elif name == "SUM" and type_ is Type.DECIMAL:
        # DuckDB's sum has all 38 digits, and a value beside it would lose some of its fraction.
        duckdb = f"CAST({template} AS DECIMAL(24,10))"
    elif name == "count_if":
        duckdb = "COUNT(NULLIF({0}, FALSE)){1}{2}"
    elif name.startswith("stddev"):
        # Its last digits depend on the order of the rows.
        template = f"round({template}, 6)"
    filter_ = clause("", *(Form(" FILTER (WHERE {0})", (it,)) for it in filters))
    return Form(template, (argument, filter_, window or Form("")), type_, duckdb)


def aggregate(scope: Scope, type_: Type, nested: int = 0) -> Form:
    assert scope.ungrouped
    return call(scope.ungrouped, type_, nested)


def of_outer_query(scope: Scope) -> Form | None:
    """An aggregate within a subquery that belongs to the grouped query around it."""
    if len(scope.levels) < 2:
        return None
    hidden = {"", *(it.table for it in scope.levels[0].columns)}
    columns = [it for it in scope.levels[1].aggregable if it.type is Type.INTEGER and it.table not in hidden]
    if not columns:
        return None
    name = scope.dice.choice(["MIN", "MAX", "SUM", "COUNT"])
    return Form(f"{name}({scope.dice.choice(columns).full_name})", kind=Type.INTEGER)
