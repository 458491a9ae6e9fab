"""The measures of a cube, and the aggregates that a query may ask of them or of dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from routing.generate.dice import Dice
from routing.generate.expressions import Expr, condition, scalar
from routing.generate.values import NUMBERS, Kind

_SPREADS = ["VAR_POP", "VAR_SAMP", "STDDEV_POP", "STDDEV_SAMP"]
_PAIRED = ["CORR", "COVAR_POP", "COVAR_SAMP"]
_OF_ANY_TYPE = {"COUNT": 2, "MIN": 2, "MAX": 2, "DISTINCT": 5, "APPROX_COUNT_DISTINCT": 1, "COLLECT_SET": 1}
_OF_NUMBERS = {"SUM": 8, "AVG": 3}
# Extreme values would make these depend on the order of the rows in more than their last digits.
_OF_PLAIN_NUMBERS = {"PERCENTILE_APPROX": 1.0} | dict.fromkeys(_SPREADS + _PAIRED, 0.4)


@dataclass(frozen=True)
class Call:
    # DISTINCT stands for COUNT(DISTINCT …).
    function: str
    arguments: tuple[Expr, ...]
    filter: str = ""

    def __str__(self) -> str:
        listed = ", ".join(it.sql for it in self.arguments)
        special = {
            "DISTINCT": f"COUNT(DISTINCT {listed})",
            "PERCENTILE_APPROX": f"PERCENTILE_APPROX({listed}, 0.5)",
        }
        call = special.get(self.function, f"{self.function}({listed})")
        return f"{call} FILTER (WHERE {self.filter})" if self.filter else call

    def output(self) -> Expr:
        of = self.arguments[0]
        can_fail = of.can_fail or (of.is_extreme and self.function in _OF_NUMBERS)
        if self.function == "COLLECT_SET":
            return Expr(f"sort_array({self})", "array", can_fail=can_fail)
        if self.function in ("COUNT", "DISTINCT", "APPROX_COUNT_DISTINCT"):
            return Expr(str(self), "int", can_fail=can_fail)
        is_float = self.function in _OF_PLAIN_NUMBERS or (self.function, of.kind) == ("AVG", "int")
        kind: Kind = "float" if is_float else of.kind
        return Expr(str(self), kind, of.values, of.is_extreme, can_fail)


def _plain_numbers(over: Sequence[Expr]) -> list[Expr]:
    return [it for it in over if it.kind in NUMBERS and not it.is_extreme]


def draw_call(dice: Dice, over: Sequence[Expr]) -> Call:
    numbers, plain = [it for it in over if it.kind in NUMBERS], _plain_numbers(over)
    weights = {**_OF_ANY_TYPE, **(_OF_NUMBERS if numbers else {}), **(_OF_PLAIN_NUMBERS if plain else {})}
    function = dice.weighted(weights)
    if function in _OF_PLAIN_NUMBERS:
        return Call(function, tuple(dice.choices(plain, k=2 if function in _PAIRED else 1)))
    if function in _OF_NUMBERS:
        exact = [it for it in plain if it.kind == "int"]
        if exact and dice.chance(0.2):
            left, right = dice.choice(plain), dice.choice(exact)
            return Call(function, (Expr(f"{left.sql} {dice.choice('*+-')} {right.sql}", left.kind),))
        return Call(function, (dice.choice(numbers),))
    if function == "DISTINCT" and dice.chance(0.25):
        return Call(function, tuple(dice.some(over, 2, 3)))
    of = dice.choice(over)
    return Call(function, (scalar(dice, of) if dice.chance(0.15) else of,))


def _relative(dice: Dice, call: Call) -> Call:
    """An aggregate that the same stored state may serve."""
    for family in (_SPREADS, _PAIRED):
        if call.function in family:
            return replace(call, function=dice.choice(family))
    if call.function == "AVG":
        return replace(call, function=dice.choice(["SUM", "COUNT"]))
    return replace(call, arguments=call.arguments[::-1])


def lookalike(dice: Dice, call: Call) -> Expr:
    """An aggregate that resembles a measure, but has another value."""
    of = call.arguments[0]
    choices = [
        replace(call, filter=""),
        replace(call, arguments=call.arguments[::-1]),
        *(Call(function, (of,), call.filter) for function in _OF_ANY_TYPE),
    ]
    if of.kind in NUMBERS:
        choices += [Call(function, (of,), call.filter) for function in _OF_NUMBERS]
    if call.function in _OF_NUMBERS and not of.is_extreme:
        changed = [f"DISTINCT {of.sql}", f"COALESCE({of.sql}, 1)", f"({of.sql}) + 1", f"round({of.sql}, 0)"]
        choices += [replace(call, arguments=(replace(of, sql=it),)) for it in changed] * 2
    return dice.choice(choices).output()


def _conditional(dice: Dice, call: Call, test: str) -> Call:
    if dice.chance(0.4) or len(call.arguments) > 1:
        return replace(call, filter=f"{call.filter} AND {test}" if call.filter else test)
    (of,) = call.arguments
    otherwise = dice.choice(["NULL", "0", "0", "1"]) if of.kind in NUMBERS else "NULL"
    forms = [
        f"CASE WHEN {test} THEN {of.sql} END",
        f"CASE WHEN {test} THEN {of.sql} ELSE {otherwise} END",
        f"IF({test}, {otherwise}, {of.sql})",
    ]
    return replace(call, arguments=(replace(of, sql=dice.choice(forms)),))


def _of_rows(dice: Dice, dimensions: Sequence[Expr]) -> Expr:
    test = condition(dice, dimensions)
    forms = ["COUNT(*)", "COUNT(*)", "COUNT(*)", "COUNT(1)", "SUM(1)", "SUM(2)", "MAX(1)", "COUNT(NULL)"]
    forms += [
        f"COUNT(*) FILTER (WHERE {test})",
        f"SUM(CASE WHEN {test} THEN 1 ELSE 0 END)",
        f"count_if({test})",
    ]
    return Expr(dice.choice(forms), "int")


def _of_dimensions(dice: Dice, dimensions: Sequence[Expr]) -> Call:
    while (call := draw_call(dice, dimensions)).function in _OF_PLAIN_NUMBERS and dice.chance(0.8):
        pass
    return call


def served(dice: Dice, measures: Sequence[Call], dimensions: Sequence[Expr]) -> Expr:
    """An aggregate that a cuboid with these measures and dimensions is likely to serve."""
    what = dice.weighted(
        {"measure": 12, "relative": 2, "conditional": 2, "rows": 4, "dimension": 3, "both": 2}
    )
    if what == "dimension" and dimensions:
        return _of_dimensions(dice, dimensions).output()
    if what == "rows" or not measures:
        return _of_rows(dice, dimensions)
    call = dice.choice(measures)
    sets = [it for it in measures if it.function == "DISTINCT" and len(it.arguments) == 1 and not it.filter]
    if what == "both" and sets and dimensions:
        of, by = dice.choice(sets).arguments[0], dice.choice(dimensions)
        listed = ", ".join(by.literal(dice) for _ in range(dice.randint(1, 3)))
        return Expr(f"INTERSECT_COUNT({of.sql}, {by.sql}, array({listed}))", "int")
    if what == "relative":
        call = _relative(dice, call)
    if what == "conditional":
        call = _conditional(dice, call, condition(dice, dimensions))
    return call.output()
