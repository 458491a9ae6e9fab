"""What an expression may refer to where it stands, and by which names."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from answers.generate.schema import TABLES, Table
from answers.tree import Form, Node, Type
from routing.generate.dice import Dice


@dataclass(frozen=True)
class Column:
    # The key of a USING join has none.
    table: str
    name: str
    type: Type
    is_stored: bool = False
    # A USING join has given its name to the key.
    is_merged: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.table}.{self.name}" if self.table else self.name


@dataclass(frozen=True)
class Level:
    """The names of one SELECT. All of them hide those of the levels around it, usable or not."""

    columns: tuple[Column, ...] = ()
    usable: tuple[Column, ...] = ()
    aliases: tuple[str, ...] = ()
    # The columns that a subquery may aggregate on behalf of this SELECT.
    aggregable: tuple[Column, ...] = ()


@dataclass(frozen=True)
class Reference:
    column: Column
    spellings: tuple[str, ...]
    # How many levels out it is.
    distance: int


@dataclass
class Windows:
    """What the window functions of one SELECT share."""

    # Rows that agree in these are alike in all that the SELECT can see.
    tie_breakers: list[Node]
    # If rows can be alike, two windows could take them in different orders, so only one may depend on that.
    has_twins: bool
    may_depend_on_order: bool = True
    definitions: list[Node] = field(default_factory=list)


@dataclass(frozen=True)
class Scope:
    dice: Dice
    tables: tuple[Table, ...] = TABLES
    # The innermost comes first.
    levels: tuple[Level, ...] = ()
    # Expressions that are grouped by.
    terms: tuple[Node, ...] = ()
    # Where the arguments of aggregates are drawn, if there may be any.
    ungrouped: "Scope | None" = None
    # In HAVING and ORDER BY, databases disagree on whether an alias hides a column.
    avoids_aliases: bool = False

    def inside(self, level: Level) -> "Scope":
        return Scope(self.dice, self.tables, (level, *self.levels))

    def local(self) -> "Scope":
        """Without the columns of the levels around."""
        return replace(self, levels=self.levels[:1])

    @cached_property
    def references(self) -> list[Reference]:
        found = []
        hidden_names: set[str] = set()
        hidden_tables: set[str] = set()
        for distance, level in enumerate(self.levels):
            if distance or self.avoids_aliases:
                hidden_names.update(level.aliases)
            counts = Counter(it.name for it in level.columns if not it.is_merged)
            for it in level.usable:
                spellings = [it.full_name] if it.table and it.table not in hidden_tables else []
                if counts[it.name] == 1 and not it.is_merged and it.name not in hidden_names:
                    spellings.append(it.name)
                if spellings:
                    found.append(Reference(it, tuple(spellings), distance))
            hidden_names.update(counts, level.aliases)
            hidden_tables.update(it.table for it in level.columns)
        return found

    @cached_property
    def near(self) -> list[Reference]:
        return [it for it in self.references if not it.distance]

    @cached_property
    def far(self) -> list[Reference]:
        return [it for it in self.references if it.distance]

    def spell(self, reference: Reference) -> Form:
        return Form(self.dice.choice(reference.spellings), kind=reference.column.type)

    def column(self, type_: Type) -> Form | None:
        near = [it for it in self.near if it.column.type is type_]
        if not near or self.dice.chance(0.12):
            near = [it for it in self.far if it.column.type is type_] or near
        return self.spell(self.dice.choice(near)) if near else None

    def some_type(self) -> Type:
        """Mostly one that a column has."""
        if (references := self.near or self.far) and self.dice.chance(0.85):
            return self.dice.choice(references).column.type
        return self.dice.choice([Type.INTEGER, Type.INTEGER, Type.BOOLEAN, Type.RATIO, Type.STRING])
