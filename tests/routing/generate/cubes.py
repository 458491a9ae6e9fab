"""Cubes over a schema, with what their queries need to know of them."""

from dataclasses import dataclass, field, replace

from routing.generate.aggregates import Call, draw_call
from routing.generate.dice import Dice
from routing.generate.expressions import REFERENCE, Expr, comparison, condition, scalar
from routing.generate.joins import Join
from routing.generate.schema import Role, Schema
from routing.generate.values import NUMBERS, OF_KIND


@dataclass
class Filter:
    on: Expr
    sql: str
    narrower: list[str]
    wider: list[str]


@dataclass
class TopN:
    of: Expr
    key: Expr
    length: int


@dataclass
class Partition:
    column: Expr
    unit: str


@dataclass
class Cube:
    name: str
    joins: list[Join]
    columns: list[Expr]
    filter: Filter | None = None
    dimensions: dict[str, Expr] = field(default_factory=dict)
    measures: list[Call] = field(default_factory=list)
    top: TopN | None = None
    # By the name of the key dimension.
    extended: dict[str, Expr] = field(default_factory=dict)
    # The names of the dimensions in some of its cuboids.
    cuboids: list[list[str]] = field(default_factory=list)
    partition: Partition | None = None
    sql: str = ""

    def add_dimension(self, expr: Expr) -> str:
        column = REFERENCE.fullmatch(expr.sql)
        name = f"{column[1]}_{column[2]}".removeprefix("f_") if column else f"e{len(self.dimensions)}"
        for known, dimension in self.dimensions.items():
            if dimension.sql == expr.sql:
                return known
        self.dimensions[name] = expr
        return name


def _filter(dice: Dice, columns: list[Expr]) -> Filter:
    on = dice.choice([it for it in columns if it.kind != "bool"])
    x, known = on.sql, OF_KIND[on.kind].plain
    low, middle, high = (known[at] for at in sorted(dice.sample(range(len(known)), 3)))
    some = [on.literal(dice) for _ in range(3)]
    below = [f"{x} < {middle}", f"{x} = {low}", f"{x} BETWEEN {low} AND {middle}"]
    any_other = comparison(dice, on)
    return dice.choice(
        [
            Filter(on, f"{x} > {low}", [f"{x} >= {middle}", f"{x} IN ({middle}, {high})"], [f"{x} >= {low}"]),
            Filter(on, f"{x} <= {high}", [f"{x} < {high}", *below], [f"({x} <= {high} OR {x} IS NULL)"]),
            Filter(on, f"{x} < {high}", below, [f"{x} <= {high}", f"{x} IN ({low}, {high})"]),
            Filter(
                on,
                f"{x} IN ({', '.join(some)})",
                [f"{x} = {some[0]}", f"{x} IN ({some[2]}, {some[1]})"],
                [f"{x} IN ({some[0]}, {middle})", f"{x} NOT IN ({some[0]})"],
            ),
            Filter(on, any_other, [any_other], [f"({any_other} OR {comparison(dice, on)})"]),
        ]
    )


def _add_dimensions(dice: Dice, cube: Cube, fact: Role) -> None:
    for column in dice.some(cube.columns, 2, 5):
        cube.add_dimension(scalar(dice, column) if dice.chance(0.2) else column)
    for join in cube.joins:
        if dice.chance(0.45):
            for sides in join.keys:
                cube.add_dimension(sides[dice.chance(0.2)])
    if dice.chance(0.3):
        day = fact.column(dice.choice(["d", "ts"]))
        month = Expr(f"date_trunc('month', {day.sql})", "time", is_extreme=day.is_extreme)
        cube.add_dimension(dice.choice([day, month]))
    if cube.filter and dice.chance(0.7):
        cube.add_dimension(cube.filter.on)


def _measures(dice: Dice, cube: Cube, fact: Role) -> list[str]:
    calls = [draw_call(dice, dice.choice([cube.columns, fact.columns()])) for _ in range(dice.randint(2, 9))]
    calls = [replace(it, filter=condition(dice, cube.columns)) if dice.chance(0.12) else it for it in calls]
    cube.measures = list({str(it): it for it in calls}.values())
    measures = [f"{it} AS v{at}" for at, it in enumerate(cube.measures)]
    if dice.chance(0.25):
        key = cube.add_dimension(fact.column("code"))
        if "label" not in cube.dimensions:
            cube.extended[key] = fact.column("label")
            measures.append(f"EXTENDED_COLUMN({key}, @f.label)")
    sums = [it for it in fact.columns() if it.kind in NUMBERS and it.kind != "float"]
    keys = [it for it in cube.columns if it.kind != "float" and it not in cube.dimensions.values()]
    if dice.chance(0.3):
        top = cube.top = TopN(dice.choice(sums), dice.choice(keys), dice.choice([1, 2, 3, 5, 50]))
        measures.append(f"TOP_N(SUM({top.of.sql}), {top.key.sql}, {top.length})")
    return measures


def _partition(dice: Dice, cube: Cube, fact: Role) -> str:
    name = dice.choice(["d", "ts", "ymd"])
    units = ["DAY", "MONTH", "YEAR", "YEAR", *(["HOUR"] if name == "ts" else [])]
    unit = dice.choice(units) if dice.chance(0.8) else ""
    cube.partition = Partition(fact.column(name), unit or "MONTH")
    return f"PARTITION BY @f.{name}" + " FORMAT 'yyyyMMdd'" * (name == "ymd") + (unit and f" EVERY {unit}")


def _group(dice: Dice, names: list[str]) -> str:
    rules, free = [f"INCLUDE ({', '.join(names)})"], dice.shuffled(names)
    for rule, length in (("MANDATORY", 1), ("HIERARCHY", dice.randint(2, 3)), ("JOINT", 2)):
        if len(free) >= length and dice.chance(0.6):
            rules.append(f"{rule} ({', '.join(free[:length])})")
            free = free[length:]
    return f"AGGREGATION GROUP ({' '.join(rules)})"


def _cuboids(dice: Dice, cube: Cube) -> list[str]:
    names, clauses = list(cube.dimensions), []
    if dice.chance(0.65):
        drawn = [names] * dice.chance(0.7) + [dice.some(names, 0, 4) for _ in range(dice.randint(1, 3))]
        cube.cuboids = list({frozenset(it): it for it in drawn}.values())
        listed = ("BASE" if it is names else f"({', '.join(it)})" for it in cube.cuboids)
        clauses.append(f"CUBOIDS ({', '.join(listed)})")
    for _ in range(dice.weighted({0: 7, 1: 2, 2: 1})):
        cube.cuboids.append(dice.some(names, 2, 4))
        clauses.append(_group(dice, cube.cuboids[-1]))
    cube.cuboids = cube.cuboids or [names]
    return clauses


def _table_index(cube: Cube) -> str:
    return f"TABLE INDEX ({', '.join(f'{it.sql} AS i{at}' for at, it in enumerate(cube.columns))})"


def draw_cube(dice: Dice, schema: Schema, name: str) -> Cube:
    roles = schema.roles[: dice.randint(1, len(schema.roles))] if dice.chance(0.15) else schema.roles
    share_left = dice.choice([0, 0.5, 1])
    joins = [Join.to(role, "LEFT JOIN" if dice.chance(share_left) else "JOIN") for role in roles[1:]]
    cube = Cube(name, joins, [column for role in roles for column in role.columns()])
    cube.filter = _filter(dice, cube.columns) if dice.chance(0.2) else None
    _add_dimensions(dice, cube, schema.fact)
    measures = _measures(dice, cube, schema.fact)
    dimensions = (
        it.sql if it.sql == f"@f.{at}" else f"{it.sql} AS {at}" for at, it in cube.dimensions.items()
    )
    clauses = [
        f"CREATE CUBE {name} FROM fact f",
        *(f"{it.kind} {it.role.table.name} {it.role.name} ON {' AND '.join(it.terms)}" for it in joins),
        *([f"WHERE {cube.filter.sql}"] if cube.filter else []),
        f"DIMENSIONS ({', '.join(dimensions)}) MEASURES ({', '.join(measures)})",
        *([_partition(dice, cube, schema.fact)] if dice.chance(0.35) else []),
        *_cuboids(dice, cube),
        *([_table_index(cube)] if dice.chance(0.25) else []),
    ]
    cube.sql = REFERENCE.sub(r"\1.\2", " ".join(clauses))
    return cube
