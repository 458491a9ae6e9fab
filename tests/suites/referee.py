"""DuckDB on the same tables, under Cubegate's rules or under another dialect's."""

import contextlib
import json
import threading
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import duckdb

from suites import trees
from suites.results import Row, Value


@dataclass(frozen=True)
class Rules:
    """The defaults are Cubegate's, but for division by zero, which an engine may skip or carry out."""

    integer_division: bool = False
    null_order: str = "nulls_first_on_asc_last_on_desc"
    truncating_casts: bool = True
    zero_divisor_fails: bool = False
    common_types: bool = True


class Unanswered(Exception):
    """It has DuckDB's message."""


# The statements are a stranger's, so they get neither files nor the network.
_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "memory_limit": "2GB",
    "threads": 1,
}


def _jsonable(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _jsonable(it) for key, it in value.items()}
    return [_jsonable(it) for it in value] if isinstance(value, list | tuple) else value


def _value(value: object) -> Value:
    if isinstance(value, bool):
        return int(value)
    if value is None or isinstance(value, int | float | Decimal | str):
        return value
    return (
        json.dumps(_jsonable(value), default=str, ensure_ascii=False)
        if isinstance(value, list | tuple | dict)
        else str(value)
    )


class Referee:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._rules: Rules | None = None
        self._set_up = [trees.MACRO, "SET ieee_floating_point_ops = false"]

    def follow(self, statement: str) -> None:
        """Takes a statement that Cubegate has carried out. It is run only once an opinion is needed."""
        self._set_up.append(statement)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _run(self, sql: str) -> list[Any]:
        self._connection = self._connection or duckdb.connect(config=_CONFIG)
        timer = threading.Timer(self._timeout, self._connection.interrupt)
        timer.start()
        try:
            return self._connection.execute(sql).fetchall()
        # Python's own errors come from values that it has no type for.
        except (duckdb.Error, ArithmeticError, ValueError) as error:
            raise Unanswered(str(error)) from error
        finally:
            timer.cancel()

    def _adopt(self, rules: Rules) -> None:
        if rules != self._rules:
            self._run(
                f"SET integer_division = {rules.integer_division};"
                f"SET default_null_order = '{rules.null_order}';"
                f"SET error_on_division_by_zero = {rules.zero_divisor_fails}"
            )
            self._rules = rules

    def _call(self, function: str, text: str) -> str:
        quoted = text.replace("'", "''")
        return str(self._run(f"SELECT {function}('{quoted}')")[0][0])

    def _tree(self, sql: str, rules: Rules) -> trees.Node:
        while self._set_up:
            self._adopt(Rules())
            # Without the table, DuckDB fails or differs from the file, and so excuses nothing.
            with contextlib.suppress(Unanswered):
                self._run(self._set_up.pop(0))
        self._adopt(rules)
        try:
            tree = json.loads(self._call("json_serialize_sql", sql))
            if tree["error"]:
                raise Unanswered(tree["error_message"])
            tree = tree if rules.common_types else trees.with_own_types(tree)
            return dict(trees.with_our_numbers(tree, rules.truncating_casts))
        except RecursionError as error:
            raise Unanswered("The query is nested too deeply") from error

    def _rows(self, tree: trees.Node) -> list[Row]:
        rows = self._run(self._call("json_deserialize_sql", json.dumps(tree)))
        return [tuple(map(_value, row)) for row in rows]

    def rows(self, sql: str, rules: Rules) -> list[Row]:
        return self._rows(self._tree(sql, rules))

    def ties(self, sql: str, width: int, rules: Rules) -> tuple[list[list[Row]], int]:
        """The rows before LIMIT, in runs whose order the query leaves open, and how many OFFSET skips."""
        tree = self._tree(sql, rules)
        up, down = (self._rows(trees.with_ties_broken(tree, width, it)) for it in (False, True))
        runs: list[list[Row]] = []
        # A run ends where both orders have given the same rows.
        surplus: Counter[str] = Counter()
        for first, second in zip(up, down, strict=False):
            if not surplus:
                runs.append([])
            runs[-1].append(first)
            for row, change in ((repr(first), 1), (repr(second), -1)):
                surplus[row] += change
                if not surplus[row]:
                    del surplus[row]
        if surplus or len(up) != len(down):
            raise Unanswered("The rows differ from run to run")
        return runs, trees.offset_of(tree)
