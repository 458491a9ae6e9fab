"""One SELECT that aggregates the facts."""

from dataclasses import dataclass, replace

from routing.generate.aim import Aim
from routing.generate.dice import Dice
from routing.generate.expressions import Expr, comparison
from routing.generate.sources import select

# The start of the name of an output that may differ between a cube and the source.
ESTIMATE = "estimate"


@dataclass
class Block:
    sql: str
    # Their `sql` is the name of the output.
    keys: list[Expr]
    aggregates: list[Expr]

    @property
    def outputs(self) -> list[Expr]:
        return self.keys + self.aggregates


def _named(exprs: list[Expr], prefix: str) -> list[Expr]:
    return [
        replace(it, sql=f"{ESTIMATE if it.sql.startswith('PERCENTILE_APPROX') else prefix}{at}")
        for at, it in enumerate(exprs)
    ]


def _block(
    aim: Aim, keys: list[Expr], aggregates: list[Expr], tail: str, *, head: str = "", outside: str = ""
) -> Block:
    block = Block("", _named(keys, "k"), _named(aggregates, "v"))
    pairs = zip(keys + aggregates, block.outputs, strict=True)
    outputs = head + ", ".join(f"{expr.sql} AS {name.sql}" for expr, name in pairs)
    source = aim.source(aim.filters(), outputs, tail, outside)
    source.outside = [outside] if outside else []
    block.sql = select(aim.dice, outputs, source, tail)
    return block


def _listed(exprs: list[Expr]) -> str:
    return ", ".join(it.sql for it in exprs)


def _group_by(keys: list[Expr]) -> str:
    return f" GROUP BY {_listed(keys)}" if keys else ""


def _having(aim: Aim, aggregates: list[Expr]) -> str:
    exact = [it for it in aggregates if it.kind not in ("float", "array")]
    if not exact or any(it.can_fail for it in aggregates) or not aim.dice.chance(0.15):
        return ""
    return f" HAVING {comparison(aim.dice, aim.dice.choice(exact))}"


def grouped(
    aim: Aim, keys: list[Expr] | None = None, aggregates: list[Expr] | None = None, *windows: Expr
) -> Block:
    keys = aim.keys(0, 3) if keys is None else keys
    aggregates = aim.aggregates(1, 3) if aggregates is None else aggregates
    return _block(aim, keys, [*aggregates, *windows], _group_by(keys) + _having(aim, aggregates))


def _with_hidden_keys(aim: Aim) -> Block:
    keys = [it for it in aim.keys(1, 3) if not it.can_fail]
    aggregates = aim.aggregates(0, 1) if keys else aim.aggregates(1, 1)
    return _block(aim, keys[1:], aggregates or [Expr("1", "int")], _group_by(keys))


def _distinct(aim: Aim) -> Block:
    keys = aim.keys(1, 3) or [Expr("1", "int")]
    return _block(aim, keys, [], "", head="DISTINCT ")


def _sets(dice: Dice, keys: list[Expr]) -> str:
    sets = [dice.some(keys, 0, 2) for _ in range(dice.randint(1, 3))]
    sets += [[key] for key in keys if not any(key in it for it in sets)]
    forms = [f"ROLLUP ({_listed(keys)})", f"CUBE ({_listed(keys)})", f"{_listed(keys)} WITH ROLLUP"]
    forms += [f"GROUPING SETS ({', '.join(f'({_listed(it)})' for it in sets)})"] * 2
    if len(keys) > 1:
        forms.append(f"{keys[0].sql}, ROLLUP ({_listed(keys[1:])})")
    return dice.choice(forms)


def _with_subtotals(aim: Aim) -> Block:
    if not (keys := aim.keys(1, 3)):
        return grouped(aim)
    aggregates = aim.aggregates(1, 2)
    flags = [Expr(f"GROUPING({it.sql})", "int") for it in aim.dice.some(keys, 0, 2)]
    return _block(
        aim, keys, aggregates + flags, f" GROUP BY {_sets(aim.dice, keys)}{_having(aim, aggregates)}"
    )


def _joined_outside(aim: Aim) -> Block:
    if not (join := aim.outside_join()):
        return grouped(aim)
    keys = aim.keys(0, 1) + [Expr("o.o_text", "text")] * aim.dice.chance(0.6)
    aggregates = aim.aggregates(1, 2)
    if aim.dice.chance(0.25):
        aggregates.append(Expr(aim.dice.choice(["COUNT(o.o_text)", "SUM(length(o.o_text))"]), "int"))
    return _block(aim, keys, aggregates, _group_by(keys), outside=join)


def _ungrouped(aim: Aim) -> Block:
    return _block(aim, aim.keys(1, 2) or [Expr("1", "int")], [], "")


def draw_block(aim: Aim) -> Block:
    shapes = {_with_hidden_keys: 2, _distinct: 3, _with_subtotals: 4, _joined_outside: 3, _ungrouped: 0.4}
    return aim.dice.weighted(shapes)(aim) if aim.dice.chance(0.4) else grouped(aim)
