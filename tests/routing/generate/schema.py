"""A fact table, its lookups and a table outside the model, with rows that are often dirty."""

from dataclasses import dataclass, field
from itertools import product

from routing.generate import values
from routing.generate.dice import Dice
from routing.generate.expressions import Expr
from routing.generate.values import Type

Row = dict[str, str]


@dataclass
class Column:
    name: str
    type: Type
    values: tuple[str, ...]
    nulls: float = 0

    @property
    def is_extreme(self) -> bool:
        return any(it in self.type.extreme for it in self.values)

    def draw(self, dice: Dice) -> str:
        return "NULL" if dice.chance(self.nulls) else dice.choice(self.values)


@dataclass
class Table:
    name: str
    columns: list[Column]
    key: list[Column] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    def create(self) -> str:
        return f"CREATE TABLE {self.name} ({', '.join(f'{it.name} {it.type.name}' for it in self.columns)})"

    def insert(self, rows: list[Row], how: str = "INTO") -> str:
        tuples = (f"({', '.join(row[it.name] for it in self.columns)})" for row in rows)
        return f"INSERT {how} {self.name} VALUES {', '.join(tuples)}"


@dataclass(eq=False)
class Role:
    """A table at one place in the model. Only the fact table has no parent."""

    name: str
    table: Table
    parent: "Role | None" = None
    # The parent's columns that equal the table's key.
    foreign_key: list[str] = field(default_factory=list)
    # Whether each fact finds exactly one row here.
    is_clean: bool = True

    def columns(self) -> list[Expr]:
        return [
            Expr(f"@{self.name}.{it.name}", it.type.kind, it.values, it.is_extreme)
            for it in self.table.columns
        ]

    def column(self, name: str) -> Expr:
        return next(it for it in self.columns() if it.sql.endswith(f".{name}"))

    def path(self) -> "list[Role]":
        return [*self.parent.path(), self] if self.parent else [self]


@dataclass
class Schema:
    # Parents come before their children, so the fact table is first.
    roles: list[Role]
    outside: Table
    has_extremes: bool

    @property
    def fact(self) -> Role:
        return self.roles[0]

    def tables(self) -> list[Table]:
        return [*{it.table.name: it.table for it in self.roles}.values(), self.outside]


def _column(dice: Dice, name: str, of: Type, has_extremes: bool) -> Column:
    drawn = dice.some(of.plain, 2, 6) + (dice.some(of.extreme, 0, 4) if has_extremes else [])
    return Column(name, of, tuple(drawn), dice.weighted({0: 8, 0.15: 9, 0.7: 2, 1: 0.4}))


def _table(dice: Dice, name: str, types: dict[str, Type], length: int, has_extremes: bool) -> Table:
    columns = [_column(dice, column, of, has_extremes) for column, of in types.items()]
    return Table(name, columns, [], [{it.name: it.draw(dice) for it in columns} for _ in range(length)])


def _fact(dice: Dice, has_extremes: bool) -> Table:
    types = {
        "d": values.DATE,
        "ts": values.TIMESTAMP,
        "ymd": dice.choice([values.DAY_NUMBER, values.DAY_TEXT]),
    }
    types |= {f"x{at}": dice.choice(values.ANY_TYPES) for at in range(3)}
    types |= {f"m{at}": dice.choice(values.NUMBER_TYPES) for at in range(3)}
    types |= {"code": values.INT, "label": values.STRING}
    table = _table(dice, "fact", types, dice.weighted({0: 1, 1: 1, 8: 4, 40: 16, 120: 6}), has_extremes)
    table.columns.append(Column("id", values.INT, values.INT.plain))
    # The code mostly determines the label, as an extended column needs.
    labels: dict[str, str] | None = {} if dice.chance(0.8) else None
    for at, row in enumerate(table.rows):
        row["id"] = str(at)
        if labels is not None:
            row["label"] = labels.setdefault(row["code"], row["label"])
    return table


def _lookup(dice: Dice, name: str, has_extremes: bool) -> Table:
    key = [
        _column(dice, f"{name}_k{at}", dice.choice(values.KEY_TYPES), has_extremes)
        for at in range(dice.weighted({1: 3, 2: 1}))
    ]
    keys = [] if dice.chance(0.03) else dice.some(list(product(*(it.values for it in key))), 3, 9)
    if keys and dice.chance(0.15):
        keys += dice.some(keys, 1, 2)
    if dice.chance(0.15):
        keys += [("NULL", *(it.values[0] for it in key[1:]))] * dice.randint(1, 2)
    types = {f"{name}_{at}": dice.choice(values.ANY_TYPES) for at in range(3)}
    table = _table(dice, f"lookup_{name}", types, len(keys), has_extremes)
    table.key, table.columns = key, key + table.columns
    for row, drawn in zip(table.rows, keys, strict=True):
        row.update(zip((it.name for it in key), drawn, strict=True))
    return table


def _refer(dice: Dice, parent: Role, name: str, table: Table) -> Role:
    """Gives the parent's table a foreign key, which may be NULL or match nothing."""
    names = [f"{name}_k{at}" for at in range(len(table.key))]
    keys = [tuple(row[it.name] for it in table.key) for row in table.rows]
    whole = [key for key in keys if "NULL" not in key]
    dirt = dice.weighted({0: 6, 0.2: 4}) if whole else 1
    for column, own in zip(table.key, names, strict=True):
        parent.table.columns.append(Column(own, column.type, column.values))
    for row in parent.table.rows:
        stray = tuple(dice.choice(["NULL", *dice.some(it.type.plain, 2, 2)]) for it in table.key)
        row.update(zip(names, stray if dice.chance(dirt) else dice.choice(whole), strict=True))
    return Role(name, table, parent, names, parent.is_clean and not dirt and len(set(whole)) == len(whole))


def draw_schema(dice: Dice) -> Schema:
    has_extremes = dice.chance(0.45)
    fact = Role("f", _fact(dice, has_extremes))
    roles = [fact]
    for name in "abc"[: dice.weighted({0: 1, 1: 4, 2: 5, 3: 2})]:
        parent = dice.choice(roles) if dice.chance(0.6) else fact
        roles.append(_refer(dice, parent, name, _lookup(dice, name, has_extremes)))
    if len(roles) > 1 and dice.chance(0.3):
        first = roles[1]
        second = _refer(dice, fact, "a2", first.table)
        children = [it for it in roles if it.parent is first]
        roles.append(second)
        roles += [
            Role(f"{it.name}2", it.table, second, it.foreign_key, it.is_clean and second.is_clean)
            for it in children[:1]
        ]
    types = {f"o_{kind}": of for kind, of in values.OF_KIND.items()}
    outside = _table(dice, "other", types, dice.weighted({0: 1, 3: 5, 9: 10}), has_extremes=False)
    return Schema(roles, outside, has_extremes)
