"""Writes a SELECT's tables and filters in one of the many ways that people and tools do."""

from dataclasses import dataclass, field, replace

from routing.generate.dice import Dice
from routing.generate.expressions import REFERENCE
from routing.generate.joins import Join


@dataclass
class Source:
    joins: list[Join]
    filters: list[str]
    fact: str = "fact"
    # Joins to what is outside the model. Their columns are named o_….
    outside: list[str] = field(default_factory=list)
    # Filters on the fact table that always end the WHERE, since placing them would take a throw of the dice.
    periods: list[str] = field(default_factory=list)


def roles_in(*parts: str) -> set[str]:
    return {role for part in parts for role, _ in REFERENCE.findall(part)}


def _where(filters: list[str]) -> str:
    return f" WHERE {' AND '.join(filters)}" if filters else ""


def _table(dice: Dice, name: str) -> str:
    return f"(SELECT * FROM {name})" if name.isidentifier() and dice.chance(0.06) else name


def _term(dice: Dice, term: str) -> str:
    left, equals, right = term.partition(" = ")
    is_plain = REFERENCE.fullmatch(left) and REFERENCE.fullmatch(right)
    return f"{right}{equals}{left}" if is_plain and dice.chance(0.3) else term


def _from(dice: Dice, source: Source) -> str:
    joins, filters, fact = source.joins, dice.shuffled(source.filters), _table(dice, source.fact)
    early = [it for it in filters if roles_in(it) == {"f"} and "o_" not in it]
    if early and dice.chance(0.12):
        fact = f"(SELECT * FROM {fact} @f WHERE {early[0]})"
        filters.remove(early[0])
    tables = [f"{fact} @f", *(f"{_table(dice, it.role.table.name)} @{it.role.name}" for it in joins)]
    terms = [[_term(dice, term) for term in dice.shuffled(it.terms)] for it in joins]
    if all(it.kind == "JOIN" for it in joins) and not source.outside and dice.chance(0.25):
        return ", ".join(dice.shuffled(tables)) + _where(
            [*(it for on in terms for it in on), *filters, *source.periods]
        )
    if joins and joins[-1].kind == "JOIN" and filters and not source.outside and dice.chance(0.1):
        terms[-1].append(filters.pop())

    kinds, clauses = [it.kind for it in joins], [f"ON {' AND '.join(it)}" for it in terms]
    if joins and dice.chance(0.12):
        tables[:2] = tables[1], tables[0]
        kinds[0] = {"LEFT JOIN": "RIGHT JOIN", "RIGHT JOIN": "LEFT JOIN"}.get(kinds[0], kinds[0])
    if len(joins) == 1 and dice.chance(0.2):
        key = joins[0].role.foreign_key
        if sorted(terms[0]) == [f"@f.{it} = @{joins[0].role.name}.{it}" for it in key]:
            clauses[0] = f"USING ({', '.join(key)})"
    joined = (" ".join(it) for it in zip(kinds, tables[1:], clauses, strict=True))
    return " ".join([tables[0], *joined, *source.outside]) + _where(filters + source.periods)


def select(dice: Dice, outputs: str, source: Source, tail: str) -> str:
    """`tail` is what follows WHERE. The result has aliases in the place of roles."""
    if not source.outside and dice.chance(0.15):
        late = [it for it in source.filters if dice.chance(0.5)]
        inner = replace(source, filters=[it for it in source.filters if it not in late])
        used = dict.fromkeys(REFERENCE.findall(" ".join([outputs, tail, *late, "@f.id"])))
        columns = ", ".join(f"@{role}.{name} AS {role}_{name}" for role, name in used)
        outputs, rest = (REFERENCE.sub(r"flat.\1_\2", it) for it in (outputs, _where(late) + tail))
        return f"SELECT {outputs} FROM ({select(dice, columns, inner, '')}) flat{rest}"

    roles = ["f", *(it.role.name for it in source.joins)]
    # Aliases mean nothing, not even when they are those of other roles in the cube.
    aliases = dice.choice([roles, roles, [f"t{at}" for at in range(len(roles))], dice.shuffled(roles)])
    sql = f"SELECT {outputs} FROM {_from(dice, source)}{tail}"
    for role, alias in sorted(zip(roles, aliases, strict=True), key=lambda it: -len(it[0])):
        sql = sql.replace(f"@{role}", alias)
    return sql
