"""What happens to tables and cubes between queries, and leaves the cubes partly built or in many segments."""

from collections.abc import Callable
from dataclasses import dataclass

from routing.generate.alterations import Alterations
from routing.generate.cubes import Cube
from routing.generate.dice import Dice
from routing.generate.expressions import REFERENCE, comparison
from routing.generate.periods import edge
from routing.generate.schema import Role, Row, Schema

# A step's share of the queries. Stale cubes leave them to the source, which proves less.
_STALE, _PARTLY_BUILT, _BUILT = 1, 4, 5


@dataclass
class Step:
    statements: list[str]
    weight: int


class History:
    """Its first step takes the place of the first builds, and its last leaves all cubes built."""

    def __init__(self, dice: Dice, schema: Schema, cubes: list[Cube]) -> None:
        self._dice, self._schema, self._cubes = dice, schema, cubes
        # Deleted facts stay here, so that no id is given twice.
        self._rows = {it.name: list(it.rows) for it in schema.tables()}
        self._first_new_id = 0
        self._alterations = {it.name: Alterations(dice, it) for it in cubes}
        self.widened: list[Cube] = []
        self.steps = self._start()
        has_lookups = len(schema.roles) > 1
        changes: dict[Callable[[], Step], float] = {
            self._append_facts: 7,
            self._delete_facts: 2,
            self._append_to_lookup: 3 * has_lookups,
            self._rewrite_lookup: 1.5 * has_lookups,
            self._alter: 3,
        }
        for _ in range(dice.randint(2, 4)):
            self.steps += [dice.weighted(changes)() for _ in range(dice.weighted({1: 3, 2: 1}))]
            self.steps += self._catch_up()

    def _range(self, cube: Cube) -> str:
        if not cube.partition:
            return ""
        edges: set[str] = set()
        while len(edges) < 2:
            edges.add(str(edge(self._dice, cube.partition.column, cube.partition.unit)))
        return " FROM '{}' TO '{}'".format(*sorted(it.removesuffix(" 00:00:00") for it in edges))

    def _builds(self, is_ranged: bool = False) -> list[str]:
        return [f"BUILD CUBE {it.name}{self._range(it) if is_ranged else ''}" for it in self._cubes]

    def _wants_ranges(self, chance: float) -> bool:
        return any(it.partition for it in self._cubes) and self._dice.chance(chance)

    def _start(self) -> list[Step]:
        statements = []
        for cube in self._cubes:
            if cube.partition and self._dice.chance(0.7):
                self.widened.append(cube)
                statements += self._alterations[cube.name].widen(cube.partition.column)
        if self._wants_ranges(0.6):
            return [Step([*statements, *self._builds(True), *self._builds(True)], _PARTLY_BUILT)]
        return [Step(statements + self._builds(), _BUILT)]

    def _catch_up(self) -> list[Step]:
        dice, cube = self._dice, self._dice.choice(self._cubes)
        steps = [Step(self._builds(True), _PARTLY_BUILT // 2)] if self._wants_ranges(0.3) else []
        statements = self._builds()
        if dice.chance(0.35):
            statements.append(f"MERGE CUBE {cube.name}{self._range(cube) if dice.chance(0.6) else ''}")
        if self._wants_ranges(0.15):
            statements.append(f"REFRESH CUBE {cube.name}{self._range(cube)}")
        if dice.chance(0.25):
            # Before a build, it packs built rows and unbuilt ones into one file.
            optimize = f"OPTIMIZE TABLE {dice.choice([self._schema.fact, *self._schema.roles]).table.name}"
            (self.steps[-1].statements if dice.chance(0.5) else statements).append(optimize)
        return [*steps, Step(statements, _BUILT)]

    def _new_row(self, role: Role) -> Row:
        """An old row with some other values, of which a few are new to their column."""
        dice, table = self._dice, role.table
        row = dict(dice.choice(self._rows[table.name] or [{}]))
        # Other values in these would soon leave no join clean, and no label determined by its code.
        tied = {"code", "label", *(name for it in self._schema.roles for name in it.foreign_key)}
        for column in table.columns:
            if column.name not in row or dice.chance(0.02 if column.name in tied else 0.4):
                row[column.name] = dice.choice(column.type.plain) if dice.chance(0.25) else column.draw(dice)
        return row

    def _append_facts(self) -> Step:
        fact, statements = self._schema.fact, []
        rows = self._rows[fact.table.name]
        self._first_new_id = len(rows)
        for _ in range(self._dice.randint(1, 2)):
            length = self._dice.choice([1, 4, 12])
            new = [self._new_row(fact) | {"id": str(len(rows) + at)} for at in range(length)]
            rows += new
            statements.append(fact.table.insert(new))
        return Step(statements, _PARTLY_BUILT)

    def _delete_facts(self) -> Step:
        """Deleting only from the latest files leaves the segments of the others valid."""
        dice = self._dice
        test = REFERENCE.sub(r"\2", comparison(dice, dice.choice(self._schema.fact.columns())))
        if self._first_new_id and dice.chance(0.7):
            return Step([f"DELETE FROM fact WHERE id >= {self._first_new_id} AND {test}"], _PARTLY_BUILT)
        where = dice.choice([f"id = {dice.randint(0, 30)}", f"id % 3 = 0 AND {test}"])
        return Step([f"DELETE FROM fact WHERE {where}"], _STALE)

    def _append_to_lookup(self) -> Step:
        dice, role = self._dice, self._dice.choice(self._schema.roles[1:])
        assert role.parent
        names, rows = [it.name for it in role.table.key], self._rows[role.table.name]
        present = [tuple(row[it] for it in names) for row in rows]
        wanted = [tuple(row[it] for it in role.foreign_key) for row in self._rows[role.parent.table.name]]
        drawn = [tuple(dice.choice(it.type.plain) for it in role.table.key) for _ in range(10)]
        unmatched = [it for it in wanted if it not in present and "NULL" not in it]
        new = [it for it in drawn if it not in present + wanted]
        keys = dice.choices([unmatched, new, present], [5, 4, 1])[0] or new or drawn
        rows.append(self._new_row(role) | dict(zip(names, dice.choice(keys), strict=True)))
        return Step([role.table.insert(rows[-1:])], _STALE if keys is present else _PARTLY_BUILT)

    def _rewrite_lookup(self) -> Step:
        """The segments stay valid if no cube reads the column."""
        dice, table = self._dice, self._dice.choice(self._schema.roles[1:]).table
        column = dice.choice([it for it in table.columns if it not in table.key])
        rows = self._rows[table.name] = [
            row | {column.name: column.draw(dice)} if dice.chance(0.5) else row
            for row in self._rows[table.name]
        ]
        is_read = any(f".{column.name}" in it.sql for it in self._cubes)
        return Step(
            [table.insert(dice.shuffled(rows), "OVERWRITE")] if rows else [], _STALE if is_read else _BUILT
        )

    def _alter(self) -> Step:
        """Queries race with the backfill. Some also find rows that came after it."""
        alterations = self._alterations[self._dice.choice(self._cubes).name]
        statements = [it for _ in range(self._dice.randint(1, 2)) for it in alterations.draw()]
        return Step(
            statements + (self._append_facts().statements if self._dice.chance(0.3) else []), _PARTLY_BUILT
        )
