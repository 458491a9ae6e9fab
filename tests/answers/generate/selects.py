"""One SELECT, up to where its ORDER BY would come."""

from collections import Counter
from dataclasses import dataclass, replace

from answers.generate import aggregates, conditions, expressions, sources, windows
from answers.generate.grouping import Grouping, grouping
from answers.generate.schema import Field
from answers.generate.scope import Level, Scope, Windows
from answers.generate.values import literal
from answers.tree import Form, Items, Key, Node, Type, clause

# Most are also the names of columns.
_ALIASES = ["id", "shop", "qty", "price", "note", "tier", "dt", "v", "n", "c1", "c2"]
# How often each place gets a subquery.
_PLACES = {
    "where": 32,
    "columns": 18,
    "from": 24,
    "on": 6,
    "having": 7,
    "group": 2.5,
    "aggregate": 4,
    "window": 3.5,
}


@dataclass(frozen=True)
class Query:
    node: Node
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Select:
    query: Query
    # The names by which ORDER BY can refer to columns of the result.
    names: list[str]
    # What else ORDER BY can refer to. After DISTINCT that is nothing.
    scope: Scope | None


def _places(scope: Scope, nested: int, is_total: bool) -> Counter[str]:
    weights = {it: weight for it, weight in _PLACES.items() if not (is_total and it in ("group", "window"))}
    places: Counter[str] = Counter()
    for share in expressions.shares(scope.dice, nested, 3):
        places[scope.dice.weighted(weights)] += share
    return places


def _correlation(scope: Scope) -> Node:
    if scope.dice.chance(0.15) and (outer := aggregates.of_outer_query(scope)):
        return conditions.comparison(scope.dice, expressions.expression(scope, Type.INTEGER), outer)
    # Each level gets its turn, however few columns it has.
    distance = scope.dice.choice(sorted({it.distance for it in scope.far}))
    return conditions.link(scope, scope.near, [it for it in scope.far if it.distance == distance])


def _where(scope: Scope, nested: int) -> list[Node]:
    dice = scope.dice
    tests = [_correlation(scope) for _ in range(dice.choices((0, 1, 2), (28, 64, 8))[0] if scope.far else 0)]
    if nested or dice.chance(0.15 if tests else 0.4):
        tests.append(conditions.condition(scope, nested))
    return dice.shuffled(tests)


def _star(scope: Scope, source: sources.Source, is_named: bool) -> tuple[Form, list[Field]] | None:
    columns = [it for it in source.columns if not it.is_merged]
    fields = [Field(it.name, it.type) for it in columns]
    is_nameable = {it.column for it in scope.near} >= set(columns)
    if not is_nameable or is_named and len({it.name for it in columns}) < len(columns):
        return None
    # The standard puts the keys of USING first, and DuckDB leaves them where they are.
    spelled = ", ".join(it.full_name for it in columns) if len(columns) < len(source.columns) else ""
    return Form("*", duckdb_template=spelled, width=len(columns)), fields


def _values(
    scope: Scope, types: list[Type], places: Counter[str], groups: Grouping | None, shared: Windows | None
) -> list[Node]:
    dice = scope.dice
    values: list[Node] = []
    for at, type_ in enumerate(types):
        # The last columns are the first to get what the SELECT must have.
        is_last = at == len(types) - 1
        keys = [it for it in groups.keys if it.kind is type_ and it not in values] if groups else []
        nested = places.pop("columns", 0) if is_last or dice.chance(0.5) else 0
        if shared and (is_last or dice.chance(0.25)):
            value = windows.window(scope, shared, type_, places.pop("window", 0))
            value = expressions.around(scope, value, type_) if dice.chance(0.15) else value
        elif groups and is_last and (places["aggregate"] or not groups.keys):
            value = aggregates.aggregate(scope, type_, places.pop("aggregate", 0))
        elif keys and not nested and dice.chance(0.8):
            value = keys[0]
        elif not nested and (same := [it for it in values if it.kind is type_]) and dice.chance(0.08):
            # A window that depends on order could give its second call another one.
            value = dice.choice(same) if not shared else literal(dice, type_)
        elif not nested and dice.chance(0.04):
            value = literal(dice, type_)
        elif groups and type_ is Type.BOOLEAN and not nested and dice.chance(0.5):
            value = aggregates.aggregate(scope, type_)
        else:
            value, nested = expressions.expression(scope, type_, expressions.some_size(dice), nested), 0
        if nested:
            value = Form(
                "COALESCE({0}, {1})", (value, expressions.expression(scope, type_, 0, nested)), type_
            )
        values.append(value)
    return values


def _name(
    scope: Scope, values: list[Node], types: list[Type], is_named: bool
) -> tuple[list[Node], list[Field], list[str]]:
    """The select list, its fields, and the names that it gives."""
    dice, level = scope.dice, scope.levels[0]
    own_names = {text: it.column.name for it in scope.near if len(it.spellings) > 1 for text in it.spellings}
    items: list[Node] = []
    fields: list[Field] = []
    names: list[str] = []
    for value, type_, alias in zip(values, types, level.aliases, strict=False):
        own = own_names.get(value.template, "") if isinstance(value, Form) else ""
        if own and own not in (*level.aliases, *names) and dice.chance(0.75):
            items.append(value)
            alias = own
        elif is_named or dice.chance(0.15 if scope.levels[1:] else 0.5):
            items.append(Form(f"{{0}} AS {alias}", (value,)))
        else:
            items.append(value)
            alias = ""
        fields.append(Field(alias, type_))
        names += [alias] if alias else []
    return items, fields, names


def _for_order(scope: Scope, items: list[Node], names: list[str]) -> tuple[list[str], Scope]:
    """The names that ORDER BY can use, and its scope. A column without an alias names its result too."""
    level, *outer = scope.levels
    bare = [it.template for it in items if isinstance(it, Form) and not it.children]
    implied = Counter(it.rpartition(".")[2] for it in bare)
    names = [it for it in names if implied[it] + (it in level.aliases) == 1]
    level = replace(level, aliases=(*level.aliases, *(it for it in implied if it not in names)))
    return names, replace(scope, levels=(level, *outer), avoids_aliases=True)


def _shared_by_windows(source: sources.Source, groups: Grouping | None) -> Windows:
    if groups:
        return Windows([*groups.keys, *groups.marks], has_twins=bool(groups.marks))
    return Windows([Form(it.full_name) for it in source.key], source.has_twins)


def _without_source(scope: Scope, types: list[Type], aliases: tuple[str, ...], is_named: bool) -> Select:
    inner = scope.inside(Level(aliases=aliases))
    items, fields, names = _name(inner, [expressions.expression(inner, it) for it in types], types, is_named)
    where = clause(" WHERE ", *([conditions.condition(inner)] if scope.dice.chance(0.3) else []))
    node = Form("SELECT {0}{1}", (Items(tuple(items)), where), tuple(types))
    return Select(Query(node, tuple(fields)), _for_order(inner, items, names)[0], None)


def select(
    scope: Scope, types: list[Type] | None, nested: int, is_named: bool = False, is_total: bool = False
) -> Select:
    """Without `types` it has any columns. A total aggregates all rows into one."""
    dice = scope.dice
    places = _places(scope, nested, is_total)
    width = len(types) if types else dice.choice([1, 2, 2, 2, 3, 3])
    aliases = tuple(dice.sample(_ALIASES, width))
    if not nested and not is_total and scope.levels and dice.chance(0.03):
        return _without_source(scope, types or [scope.some_type() for _ in aliases], aliases, is_named)
    source = sources.source(scope, aliases, places["from"], places["on"])
    inner = rows = scope.inside(source.level(aliases))
    where = _where(rows, places["where"])

    groups, having = None, []
    must_group = is_total or any(places[it] for it in ("having", "group", "aggregate"))
    if must_group or dice.chance(0.25 if scope.levels else 0.42):
        has_keys = places["group"] or places["window"] or not is_total and dice.chance(0.75)
        groups = grouping(rows, dice.choice([1, 1, 1, 2, 2, 3]) if has_keys else 0, places["group"])
        inner = groups.scope
        if places["having"] or dice.chance(0.08 if is_total else 0.25):
            having = [conditions.condition(replace(inner, avoids_aliases=True), places["having"])]
    may_have_windows = not groups or groups.keys
    has_windows = may_have_windows and (places["window"] or dice.chance(0.07 if scope.levels else 0.14))
    shared = _shared_by_windows(source, groups) if has_windows else None

    may_be_star = not (types or groups or shared or places["columns"])
    if may_be_star and dice.chance(0.2) and (star := _star(rows, source, is_named)):
        items: list[Node] = [star[0]]
        fields, names = star[1], list[str]()
    else:
        key_types = [it.kind for it in (groups.keys if groups else []) if isinstance(it.kind, Type)]
        computed = [Type.INTEGER if groups and dice.chance(0.4) else rows.some_type() for _ in aliases]
        types = types or [*key_types[: max(1, width - 1)], *computed][:width]
        items, fields, names = _name(inner, _values(inner, types, places, groups, shared), types, is_named)
    qualify = []
    if shared and dice.chance(0.1):
        value = windows.window(replace(inner, avoids_aliases=True), shared, Type.INTEGER)
        qualify = [conditions.comparison(dice, value, literal(dice, Type.INTEGER))]

    is_distinct = not is_total and dice.chance(0.1)
    parts = (
        Items(tuple(items)),
        clause("", *([Form("DISTINCT ")] if is_distinct else [])),
        source.node,
        clause(" WHERE ", *where, separator=" AND "),
        groups.node if groups else Form(""),
        clause(" HAVING ", *having),
        clause(" WINDOW ", *(shared.definitions if shared else [])),
        clause(" QUALIFY ", *qualify),
    )
    node = Form("SELECT {1}{0} FROM {2}{3}{4}{5}{6}{7}", parts, tuple(it.type for it in fields))
    names, in_order = _for_order(inner, items, names)
    return Select(Query(node, tuple(fields)), names, None if is_distinct else in_order)


def lookup(scope: Scope, type_: Type, nested: int, is_unique: bool = True) -> Query:
    """The rows in which a column has a value from outside. With `is_unique`, there is at most one."""
    dice = scope.dice
    table = dice.choice([it for it in scope.tables if it.key])
    source = sources.named(scope, table, Level())
    inner = scope.inside(source.level(()))
    outer = [it for it in inner.far if it.column.type is Type.INTEGER]
    keys = source.key if is_unique else [it for it in source.columns if it.type is Type.INTEGER]
    wanted = inner.spell(dice.choice(outer)) if outer else literal(dice, Type.INTEGER)
    in_value, in_where = expressions.shares(dice, nested, 2)
    value = expressions.expression(inner, type_, 0, in_value)
    rest = clause(" AND ", *([Form("({0})", (conditions.condition(inner, in_where),))] if in_where else []))
    template = f"SELECT {{0}} FROM {{1}} WHERE {dice.choice(keys).full_name} = {{2}}{{3}}"
    return Query(Form(template, (Items((value,)), source.node, wanted, rest), (type_,)), (Field("", type_),))


def first_of_each(scope: Scope, types: list[Type] | None, nested: int, is_named: bool) -> Query:
    """DISTINCT ON, with the total order that says which rows it keeps."""
    dice = scope.dice
    aliases = tuple(dice.sample(_ALIASES, len(types) if types else 2))
    source = sources.source(scope, aliases, 0, 0)
    inner = scope.inside(source.level(aliases))
    types = types or [inner.some_type() for _ in aliases]
    items, fields, names = _name(inner, [expressions.expression(inner, it) for it in types], types, is_named)
    key = Key((expressions.on_column(_for_order(inner, items, names)[1]),))
    positions = ", ".join(f"{at + 1}{dice.choice(['', ' DESC'])}" for at in range(len(items)))
    parts = (
        Items(tuple(items)),
        key,
        source.node,
        clause(" WHERE ", *_where(inner, nested), separator=" AND "),
    )
    template = f"SELECT DISTINCT ON ({{1}}) {{0}} FROM {{2}}{{3}} ORDER BY {{1}}, {positions}"
    return Query(Form(template, parts, tuple(types)), tuple(fields))
