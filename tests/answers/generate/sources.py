"""What follows FROM."""

from dataclasses import dataclass, replace

from answers.generate import conditions, expressions, queries
from answers.generate.schema import Field, Table
from answers.generate.scope import Column, Level, Scope
from answers.generate.values import literal
from answers.tree import Form, Items, Node, Part, Type

# Some are those that the router and DataFusion make up for themselves.
_ALIASES = ["t0", "t1", "t0", "t1", "t2", "a", "b", "s", "x", "y", "__scalar_sq_1", "cube0"]
_JOINS = {
    "JOIN": 5,
    "LEFT JOIN": 5,
    "RIGHT JOIN": 2,
    "FULL JOIN": 2.5,
    "CROSS JOIN": 0.7,
    ",": 1,
    "LEFT SEMI JOIN": 1,
    "LEFT ANTI JOIN": 1,
}
_LATERAL_JOINS = {"JOIN": 2, "LEFT JOIN": 4, "CROSS JOIN": 2, ",": 2}


@dataclass(frozen=True)
class Source:
    node: Node
    # In the order in which `*` gives them.
    columns: tuple[Column, ...]
    # Rows that agree in these agree in all columns.
    key: tuple[Column, ...]
    # Whether two rows can agree in all columns.
    has_twins: bool
    # The right sides of semi and anti joins, whose names are best not used for anything else.
    hidden: tuple[Column, ...] = ()

    def level(self, aliases: tuple[str, ...]) -> Level:
        return Level(self.columns + self.hidden, self.columns, aliases)


def _alias(scope: Scope, taken: Level) -> str:
    names = {it.table for it in taken.columns}
    # An alias of an outer query is seldom taken again, since that hides its table.
    if scope.dice.chance(0.9):
        names |= {it.table for level in scope.levels for it in level.columns}
    weights = {it: 1.0 if len(it) < 3 else 0.1 for it in _ALIASES if it not in names}
    return scope.dice.weighted(weights) if weights else f"u{len(scope.levels)}{len(taken.columns)}"


def _source(node: Node, alias: str, fields: tuple[Field, ...], key: str = "") -> Source:
    columns = tuple(Column(alias, it.name, it.type, bool(it.declared_type)) for it in fields)
    return Source(node, columns, tuple(it for it in columns if not key or it.name == key), not key)


def named(scope: Scope, table: Table, taken: Level) -> Source:
    is_taken = any(it.table == table.name for it in taken.columns)
    is_outer = any(it.table == table.name for level in scope.levels for it in level.columns)
    if is_taken or scope.dice.chance(0.85 if is_outer else 0.55):
        alias = _alias(scope, taken)
        return _source(Form(f"{table.name} {alias}", kind=Part.SOURCE), alias, table.fields, table.key)
    return _source(Form(table.name, kind=Part.SOURCE), table.name, table.fields, table.key)


def _values(scope: Scope, alias: str) -> Source:
    dice = scope.dice
    fields = (Field("shop", Type.INTEGER), Field("v", scope.some_type()))[: dice.randint(1, 2)]
    rows = [
        Form("({0})", (Items(tuple(literal(dice, it.type) for it in fields), least=2),))
        for _ in range(dice.randint(1, 3))
    ]
    template = f"(VALUES {{0}}) {alias}({', '.join(it.name for it in fields)})"
    return _source(Form(template, (Items(tuple(rows)),), Part.SOURCE), alias, fields)


def _series(scope: Scope, alias: str) -> Source:
    template = f"LATERAL generate_series(0, {{0}} % 4) {alias}(shop)"
    last = expressions.expression(scope, Type.INTEGER)
    return _source(Form(template, (last,)), alias, (Field("shop", Type.INTEGER),), "shop")


def _recursion(scope: Scope, alias: str, nested: int) -> Source:
    """It takes two steps from any first rows, each through a table."""
    dice, name = scope.dice, f"walk{len(scope.levels)}"
    fields = (Field("shop", Type.INTEGER), Field("n", Type.INTEGER))
    first = queries.query(scope, [Type.INTEGER], nested)
    earlier = _source(Form(name), name, fields)
    table = named(scope, dice.choice([it for it in scope.tables if it.key]), earlier.level(()))
    step = scope.inside(Level(earlier.columns + table.columns, earlier.columns + table.columns))
    sides = ([it for it in step.near if it.column in side.columns] for side in (earlier, table))
    template = (
        f"(WITH RECURSIVE {name}(shop, n) AS (SELECT CAST(v AS BIGINT), 0 FROM ({{0}}) origin(v)"
        f" {dice.choice(['UNION', 'UNION ALL'])} SELECT CAST({{1}} AS BIGINT), {name}.n + 1"
        f" FROM {name} {dice.choice(['JOIN', 'LEFT JOIN'])} {{2}} ON {{3}} WHERE {name}.n < 2)"
        f" SELECT * FROM {name}) {alias}"
    )
    parts = (
        first.node,
        expressions.expression(step, Type.INTEGER),
        table.node,
        conditions.link(step, *sides),
    )
    return _source(Form(template, parts), alias, fields)


def _single(scope: Scope, beside: Level, nested: int, is_lateral: bool = False) -> Source:
    dice = scope.dice
    if not nested:
        if dice.chance(0.025):
            return _values(scope, _alias(scope, beside))
        return named(scope, dice.choices(scope.tables, [it.weight for it in scope.tables])[0], beside)
    # DuckDB takes every subquery for a lateral one, so the names beside it hide those further out.
    around = scope.inside(beside if is_lateral else replace(beside, usable=()))
    if is_lateral and nested == 1 and dice.chance(0.08):
        return _series(around, _alias(scope, beside))
    if dice.chance(0.05):
        rows = _recursion(around, _alias(scope, beside), nested - 1)
        return replace(rows, node=Form("LATERAL {0}", (rows.node,))) if is_lateral else rows
    query, alias = queries.query(around, None, nested - 1, is_named=True), _alias(scope, beside)
    template, fields = f"{'LATERAL ' * is_lateral}({{0}}) {alias}", query.fields
    if dice.chance(0.08):
        names = dice.shuffled([it.name for it in fields])
        fields = tuple(Field(name, it.type) for name, it in zip(names, fields, strict=True))
        template += f"({', '.join(names)})"
    return _source(Form(template, (query.node,), None if is_lateral else Part.SOURCE), alias, fields)


def _shared_names(left: Source, right: Source) -> dict[str, bool]:
    """The names that both sides have, and whether each can be a key."""
    shared = {}
    for column in right.columns:
        same = [it for it in left.columns + left.hidden if it.name == column.name and not it.is_merged]
        if same:
            shared[column.name] = len(same) == 1 and same[0].type is column.type and same[0] in left.columns
    return shared


def _merged(columns: tuple[Column, ...], names: list[str]) -> tuple[Column, ...]:
    types = {it.name: it.type for it in columns if not it.is_merged}
    kept = [replace(it, is_merged=True) if it.name in names else it for it in columns]
    return (
        *(Column("", it, types[it]) for it in names),
        *(it for it in kept if it.table or not it.is_merged),
    )


def _on(scope: Scope, left: Source, right: Source, is_lateral: bool, nested: int) -> Node:
    dice = scope.dice
    lefts = [it for it in scope.near if it.column in left.columns]
    rights = [it for it in scope.near if it.column in right.columns]
    shops = [[it for it in side if it.column.name == "shop"] for side in (lefts, rights)]
    if is_lateral and dice.chance(0.6):
        tests: list[Node] = [Form("TRUE")]
    elif all(it and it[0].column.type is Type.INTEGER for it in shops) and dice.chance(0.45):
        # This is how the cubes join.
        tests = [conditions.operator("{0} = {1}", *(scope.spell(it[0]) for it in shops))]
    else:
        tests = [conditions.link(scope, lefts, rights)]
    if nested or dice.chance(0.2):
        tests = [*tests[: dice.chance(0.85)], conditions.condition(scope, nested)]
    if scope.far and dice.chance(0.2):
        tests.append(conditions.link(scope, scope.near, scope.far))
    return Items(tuple(tests), separator=" AND ")


def _join(
    scope: Scope, aliases: tuple[str, ...], left: Source, nested: int, in_on: int, is_last: bool
) -> Source:
    dice = scope.dice
    is_lateral = bool(nested) and dice.chance(0.55)
    joins = _LATERAL_JOINS if is_lateral else _JOINS
    # A comma binds less than JOIN, so what came after it could not see what came before.
    banned = (",", "CROSS JOIN") if in_on else () if is_last else (",",)
    join = dice.weighted({name: weight for name, weight in joins.items() if name not in banned})
    right = _single(scope, left.level(aliases), nested, is_lateral)
    both = Source(
        left.node,
        left.columns + right.columns,
        left.key + right.key,
        left.has_twins or right.has_twins,
        left.hidden,
    )
    if join in (",", "CROSS JOIN"):
        template = "{0}, {1}" if join == "," else "{0} CROSS JOIN {1}"
        return replace(both, node=Form(template, (left.node, right.node), Part.SOURCE))
    is_filter = "SEMI" in join or "ANTI" in join
    shared = _shared_names(left, right)
    if any(shared.values()) and not (is_filter or is_lateral or in_on) and dice.chance(0.33):
        if all(shared.values()) and dice.chance(0.3):
            names = [it.name for it in left.columns if it.name in shared and not it.is_merged]
            template = f"{{0}} NATURAL {join} {{1}}"
        else:
            names = dice.some([it for it in shared if shared[it]], 1, dice.choice([1, 1, 2]))
            template = f"{{0}} {join} {{1}} USING ({', '.join(names)})"
        node = Form(template, (left.node, right.node), Part.SOURCE)
        return replace(both, node=node, columns=_merged(both.columns, names))
    on = _on(scope.inside(both.level(aliases)), left, right, is_lateral, in_on)
    template = f"{{0}} {join} {{1}} ON {{2}}"
    duckdb = template.replace("LEFT ", "") if is_filter else ""
    node = Form(template, (left.node, right.node, on), Part.SOURCE, duckdb)
    return (
        replace(left, node=node, hidden=left.hidden + right.columns)
        if is_filter
        else replace(both, node=node)
    )


def source(scope: Scope, aliases: tuple[str, ...], nested: int, in_on: int) -> Source:
    """`aliases` are those of the select list. `in_on` counts the subqueries of the joins' conditions."""
    dice = scope.dice
    count = dice.choices((1, 2, 3), (80, 18, 2) if scope.levels else (58, 35, 7))[0]
    count = max(count, 2 if in_on or nested and dice.chance(0.4) else 1)
    shares = expressions.shares(dice, nested, count)
    if dice.chance(0.5):
        shares.sort()
    drawn = _single(scope, Level(aliases=aliases), shares[0])
    for at in range(1, count):
        is_last = at == count - 1
        drawn = _join(scope, aliases, drawn, shares[at], in_on if is_last else 0, is_last)
    return drawn
