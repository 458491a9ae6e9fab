"""Data, and the statements to judge on it."""

import re
from dataclasses import dataclass
from functools import cached_property

from answers.generate import conditions, queries, selects, sources
from answers.generate.data import Data, draw_data
from answers.generate.schema import PLAIN_TABLES, SALES
from answers.generate.scope import Column, Level, Scope
from answers.tree import Dialect, Form, Items, Node, clause
from routing.generate.dice import Dice


@dataclass(frozen=True)
class Statement:
    node: Node
    # The table of a DELETE, whose remaining rows are the answer.
    target: str = ""
    # It has a scalar subquery that every database must evaluate, and so must fail if that has two rows.
    is_strict: bool = False

    @cached_property
    def sql(self) -> str:
        return self.node.sql(Dialect.CUBEGATE)

    @property
    def duckdb_sql(self) -> str:
        return self.node.sql(Dialect.DUCKDB)

    @property
    def has_subquery_or_set_operation(self) -> bool:
        return self.sql.count("SELECT") > (0 if self.target else 1)

    @property
    def may_use_cubes(self) -> bool:
        return bool(re.search(rf"\b{SALES.name}\b", self.sql))


@dataclass(frozen=True)
class Scenario:
    data: Data
    statements: list[Statement]


def _delete(scope: Scope, nested: int) -> Statement:
    table = scope.dice.choice(PLAIN_TABLES)
    columns = tuple(Column(table.name, it.name, it.type, is_stored=True) for it in table.fields)
    where = clause(" WHERE ", conditions.condition(scope.inside(Level(columns, columns)), nested))
    return Statement(Form(f"DELETE FROM {table.name}{{0}}", (where,)), table.name)


def _strict(scope: Scope) -> Statement:
    source = sources.named(scope, SALES, Level())
    inner = scope.inside(source.level(()))
    subquery = selects.lookup(inner, inner.some_type(), 0, is_unique=False).node
    columns = Items((Form("id"), Form("({0})", (subquery,))))
    return Statement(Form("SELECT {0} FROM {1}", (columns, source.node)), is_strict=True)


def draw_statement(dice: Dice) -> Statement:
    scope = Scope(dice)
    nested = dice.weighted({0: 38, 1: 38, 2: 14, 3: 7, 4: 3})
    if dice.chance(0.015):
        return _delete(scope, nested)
    if dice.chance(0.005):
        return _strict(scope)
    return Statement(queries.query(scope, None, nested).node)


def draw_scenario(seed: int, length: int) -> Scenario:
    dice = Dice(seed)
    return Scenario(draw_data(dice), [draw_statement(dice) for _ in range(length)])
