"""The joins of a model, and those of a query, which may leave some out or get one slightly wrong."""

from dataclasses import dataclass, replace
from typing import Self

from routing.generate.dice import Dice
from routing.generate.expressions import Expr, comparison
from routing.generate.schema import Role


@dataclass(frozen=True)
class Join:
    role: Role
    kind: str
    # The parent's column and the role's own.
    keys: list[tuple[Expr, Expr]]
    terms: list[str]

    @classmethod
    def to(cls, role: Role, kind: str) -> Self:
        assert role.parent
        pairs = zip(role.foreign_key, role.table.key, strict=True)
        keys = [(role.parent.column(theirs), role.column(own.name)) for theirs, own in pairs]
        return cls(role, kind, keys, [f"{theirs.sql} = {own.sql}" for theirs, own in keys])

    def flipped(self) -> Self:
        return replace(self, kind="JOIN" if self.kind == "LEFT JOIN" else "LEFT JOIN")


def choose(dice: Dice, model: list[Join], used: set[str], is_careless: bool) -> list[Join]:
    """Unless careless, it omits or flips mostly those joins where that changes nothing."""
    wanted = set(used)
    for join in model:
        is_harmless = join.role.is_clean or (join.kind == "LEFT JOIN" and dice.chance(0.5))
        if dice.chance(0.4) or not (is_harmless or is_careless):
            wanted.add(join.role.name)
    needed = {role for join in model if join.role.name in wanted for role in join.role.path()}

    def should_flip(join: Join) -> bool:
        return (is_careless or join.role.is_clean or join.kind == "LEFT JOIN") and dice.chance(0.25)

    joins = [it.flipped() if should_flip(it) else it for it in model if it.role in needed]
    return sorted(dice.shuffled(joins), key=lambda join: len(join.role.path()))


def distort(dice: Dice, join: Join) -> Join:
    """Another join of the same tables."""
    assert join.role.parent
    (theirs, own), rest = join.keys[0], join.terms[1:]
    others = [it for it in join.role.parent.columns() if it.kind == own.kind and it != theirs] or [theirs]
    extra = comparison(dice, dice.choice(dice.choice([join.role, join.role.parent]).columns()))
    terms = [
        [f"{dice.choice(others).sql} = {own.sql}", *rest],
        [f"{others[-1].sql} = {own.sql}", *rest],
        [f"{theirs.sql} <=> {own.sql}", *rest],
        [f"{theirs.sql} {dice.choice(['<=', '<>'])} {own.sql}", *rest],
        [f"({join.terms[0]} OR {theirs.sql} IS NULL)", *rest],
        [*join.terms, extra],
        [*join.terms, extra],
        rest or [*join.terms, extra],
    ]
    kinds = [replace(join, kind=it) for it in ("RIGHT JOIN", "FULL JOIN")]
    return dice.choice([*(replace(join, terms=it) for it in terms), *kinds])
