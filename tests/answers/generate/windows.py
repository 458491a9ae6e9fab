"""Calls of window functions."""

from answers.generate import aggregates, expressions
from answers.generate.scope import Scope, Windows
from answers.generate.values import literal
from answers.tree import Form, Items, Key, Node, Type, clause
from routing.generate.dice import Dice

_DIRECTIONS = {"": 6, " DESC": 3, " ASC NULLS LAST": 1, " DESC NULLS FIRST": 1}
# A distance in a RANGE frame, for us and for DuckDB.
_DISTANCES = {
    Type.INTEGER: [("1", "1"), ("2", "2")],
    Type.DECIMAL: [("1", "1"), ("8", "8")],
    Type.DOUBLE: [("1", "1")],
    Type.DATE: [("2", "INTERVAL '2' DAY"), ("INTERVAL '1' DAY",) * 2, ("INTERVAL '1' MONTH",) * 2],
    Type.TIMESTAMP: [("INTERVAL '2' DAY",) * 2, ("INTERVAL '75' MINUTE",) * 2],
}
_BOUNDS = [
    "{} PRECEDING",
    "UNBOUNDED PRECEDING",
    "BETWEEN {} PRECEDING AND CURRENT ROW",
    "BETWEEN {} PRECEDING AND {} FOLLOWING",
    "BETWEEN {} PRECEDING AND {} PRECEDING",
    "BETWEEN CURRENT ROW AND {} FOLLOWING",
    "BETWEEN {} FOLLOWING AND UNBOUNDED FOLLOWING",
    "BETWEEN UNBOUNDED PRECEDING AND {} PRECEDING",
    "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
]


def sort_key(dice: Dice, value: Node) -> Key:
    return Key((value,), dice.weighted(_DIRECTIONS))


def _frame(dice: Dice, unit: str, distances: list[tuple[str, str]] | None = None) -> Node:
    bounds = f" {unit} {dice.choice(_BOUNDS)}"
    ours, theirs = dice.choice(distances or _DISTANCES[Type.INTEGER])
    return clause("", Form(bounds.replace("{}", ours), duckdb_template=bounds.replace("{}", theirs)))


def _order(scope: Scope, windows: Windows, is_total: bool, has_frame: bool, nested: int) -> Node:
    """The ORDER BY and the frame."""
    dice = scope.dice
    value = expressions.on_column(scope, nested)
    keys: list[Node] = [sort_key(dice, value)]
    frame: Node = Form("")
    if is_total:
        windows.may_depend_on_order = not windows.has_twins
        # These are no list, so that shrinking keeps them all.
        count = len(windows.tie_breakers)
        ties = Form(
            ", ".join(f"{{{at}}}" for at in range(count)), tuple(Key((it,)) for it in windows.tie_breakers)
        )
        keys = [*(keys if nested or not count or dice.chance(0.6) else []), *([ties] if count else [])]
        frame = _frame(dice, "ROWS") if has_frame else frame
    elif has_frame and isinstance(value.kind, Type) and value.kind in _DISTANCES and dice.chance(0.65):
        frame = _frame(dice, "RANGE", _DISTANCES[value.kind])
    elif has_frame:
        frame = _frame(dice, "GROUPS")
    return Form("ORDER BY {0}, {1}{2}" if len(keys) > 1 else "ORDER BY {0}{1}", (*keys, frame))


def _over(scope: Scope, windows: Windows, order: Node | None, nested: int) -> Form:
    dice = scope.dice
    is_partitioned = nested or dice.chance(0.55)
    partition = clause(
        "PARTITION BY ", *([Key((expressions.on_column(scope, nested),))] * bool(is_partitioned))
    )
    parts = [it for it in (partition if is_partitioned else None, order) if it]
    whole = Form(" ".join(f"{{{at}}}" for at in range(len(parts))), tuple(parts))
    if not parts or dice.chance(0.8):
        return Form(" OVER ({0})", (whole,))
    name = f"w{len(scope.levels)}{len(windows.definitions)}"
    if order and is_partitioned and dice.chance(0.6):
        windows.definitions.append(Form(f"{name} AS ({{0}})", (partition,)))
        if dice.chance(0.7):
            return Form(f" OVER ({name} {{0}})", (order,))
        windows.definitions.append(Form(f"{name}x AS ({name} {{0}})", (order,)))
        return Form(f" OVER {name}x")
    windows.definitions.append(Form(f"{name} AS ({{0}})", (whole,)))
    return Form(f" OVER {name}")


def _by_position(scope: Scope, type_: Type, nested: int) -> tuple[Form, bool]:
    """A function that picks a row's value, and whether it takes a frame."""
    dice = scope.dice
    value = expressions.expression(scope, type_, int(dice.chance(0.15)), nested)
    name = dice.weighted({"lag": 3, "lead": 3, "first_value": 1.5, "last_value": 1.5, "nth_value": 1})
    has_frame = name.endswith("value")
    arguments = [value]
    if name == "nth_value" or not has_frame and dice.chance(0.7):
        arguments.append(Form(dice.choice("122" if has_frame else "01112")))
        # Databases differ in whether a default with more digits widens the result.
        if not has_frame and type_ not in (Type.DECIMAL, Type.LARGE) and dice.chance(0.7):
            arguments.append((scope.column(type_) if dice.chance(0.5) else None) or literal(dice, type_))
    listed = Items(tuple(arguments), least=len(arguments))
    if len(arguments) == 1 and dice.chance(0.25):
        return Form(f"{name}({{0}}) IGNORE NULLS", (listed,), None, f"{name}({{0}} IGNORE NULLS)"), has_frame
    return Form(f"{name}({{0}})", (listed,)), has_frame


def window(scope: Scope, windows: Windows, type_: Type, nested: int = 0) -> Node:
    dice = scope.dice
    in_argument, in_partition, in_order = expressions.shares(dice, nested, 3)
    ranks = {Type.INTEGER: ["rank()", "dense_rank()"], Type.RATIO: ["percent_rank()", "cume_dist()"]}
    may_be_total = windows.may_depend_on_order
    if type_ in ranks and dice.chance(0.35):
        is_total = may_be_total and type_ is Type.INTEGER and dice.chance(0.5)
        name = dice.choice(["row_number()", "row_number()", "ntile(3)"] if is_total else ranks[type_])
        order = _order(scope, windows, is_total, False, in_order + in_argument)
        return Form(name + "{0}", (_over(scope, windows, order, in_partition),), type_)
    if may_be_total and dice.chance(0.4):
        function, has_frame = _by_position(scope, type_, in_argument)
        order = _order(scope, windows, True, has_frame and dice.chance(0.6), in_order)
        return Form("{0}{1}", (function, _over(scope, windows, order, in_partition)), type_)
    if in_order or dice.chance(0.75):
        order = _order(scope, windows, may_be_total and dice.chance(0.35), dice.chance(0.75), in_order)
        return aggregates.call(scope, type_, in_argument, _over(scope, windows, order, in_partition))
    return aggregates.call(scope, type_, in_argument, _over(scope, windows, None, in_partition))
