"""ALTER CUBE statements, of which none may be refused."""

from routing.generate.aggregates import draw_call
from routing.generate.cubes import Cube
from routing.generate.dice import Dice
from routing.generate.expressions import REFERENCE, Expr

Cuboid = frozenset[str]


class Alterations:
    """Follows a cube's definition as it changes. The cube itself stays as the queries know it."""

    def __init__(self, dice: Dice, cube: Cube) -> None:
        self._dice, self._cube = dice, cube
        self._dimensions = dict(cube.dimensions)
        self._measures = {f"v{at}": str(it) for at, it in enumerate(cube.measures)}
        self._dropped: list[str] = []
        self._names = 0
        # Cuboids that it has for certain. Groups are not expanded: it may have any subset of a doubtful one.
        self._cuboids = [Cuboid(it) for it in cube.cuboids]
        self._doubtful = list(self._cuboids) if "AGGREGATION GROUP" in cube.sql else []
        self._has_lost_dimension = False

    def draw(self) -> list[str]:
        kinds = {
            self._add_measure: 3,
            self._drop_measure: 2,
            self._add_any_dimension: 2,
            self._drop_dimension: 1.5,
            self._add_any_cuboid: 2,
            self._drop_cuboid: 1.5,
        }
        return self._dice.weighted(kinds)()

    def widen(self, column: Expr) -> list[str]:
        """Lets the cuboids that queries aim at serve a filter on the column too."""
        statements = self._add_dimension(column)
        name = next(name for name, it in self._dimensions.items() if it == column)
        return statements + [
            it for old in self._cube.cuboids for it in self._add_cuboid(Cuboid([*old, name]))
        ]

    def _alter(self, change: str) -> list[str]:
        return [f"ALTER CUBE {self._cube.name} " + REFERENCE.sub(r"\1.\2", change)]

    def _new_name(self) -> str:
        self._names += 1
        return f"added_{self._names}"

    def _add_measure(self) -> list[str]:
        """Queries ask for one that was dropped, so that is the better one to add."""
        call = self._dropped.pop() if self._dropped else str(draw_call(self._dice, self._cube.columns))
        if call in self._measures.values():
            return []
        self._measures[name := self._new_name()] = call
        return self._alter(f"ADD MEASURE {call} AS {name}")

    def _drop_measure(self) -> list[str]:
        if len(self._measures) < 2:
            return []
        name = self._dice.choice(list(self._measures))
        self._dropped.append(self._measures.pop(name))
        return self._alter(f"DROP MEASURE {name}") + (self._add_measure() if self._dice.chance(0.7) else [])

    def _add_any_dimension(self) -> list[str]:
        return self._add_dimension(self._dice.choice(self._cube.columns))

    def _add_dimension(self, expr: Expr) -> list[str]:
        if expr in self._dimensions.values():
            return []
        base, name = Cuboid(self._dimensions), self._new_name()
        self._dimensions[name] = expr
        if not self._doubtful:
            self._cuboids = [it | {name} if it == base else it for it in self._cuboids]
        elif base in self._cuboids + self._doubtful:
            # It gains the dimension if it is listed, but not if it comes from a group.
            self._cuboids = [it for it in self._cuboids if it != base]
            self._doubtful.append(base | {name})
        return self._alter(f"ADD DIMENSION {expr.sql} AS {name}")

    def _drop_dimension(self) -> list[str]:
        """Only once, so that no group is left empty."""
        names = [it for it in self._dimensions if it not in self._cube.extended]
        if len(names) < 2 or self._has_lost_dimension:
            return []
        self._has_lost_dimension, name = True, self._dice.choice(names)
        expr = self._dimensions.pop(name)
        self._cuboids = [it - {name} for it in self._cuboids]
        self._doubtful = [it - {name} for it in self._doubtful]
        return self._alter(f"DROP DIMENSION {name}") + (
            self._add_dimension(expr) if self._dice.chance(0.7) else []
        )

    def _add_any_cuboid(self) -> list[str]:
        return self._add_cuboid(Cuboid(self._dice.some(list(self._dimensions), 0, 4)))

    def _add_cuboid(self, cuboid: Cuboid) -> list[str]:
        if cuboid in self._cuboids or any(cuboid <= it for it in self._doubtful):
            return []
        self._cuboids.append(cuboid)
        return self._alter(f"ADD CUBOID ({', '.join(self._dice.shuffled(sorted(cuboid)))})")

    def _drop_cuboid(self) -> list[str]:
        if len(set(self._cuboids)) < 2:
            return []
        cuboid = self._dice.choice(self._cuboids)
        self._cuboids = [it for it in self._cuboids if it != cuboid]
        is_back = self._dice.chance(0.7)
        return self._alter(f"DROP CUBOID ({', '.join(sorted(cuboid))})") + (
            self._add_cuboid(cuboid) if is_back else []
        )
