"""Makes a finding small: first its statement, then its tables, cubes and rows."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from answers.cuts import cuts
from answers.finding import Finding
from answers.generate.data import Data
from answers.generate.scenario import Statement
from answers.verdict import Verdict


class Judge(Protocol):
    def load(self, data: Data) -> str: ...

    def judge(self, statement: Statement) -> Verdict: ...


def _without_unread(data: Data, statement: Statement) -> Data:
    """Drops the tables and columns that nothing names. A star and a natural join name all."""
    text = " ".join([statement.sql, *data.cubes])
    words = set(re.findall(r"\w+", text))
    takes_all = statement.target or re.search(r"NATURAL|[ .]\* FROM", text)
    tables, rows = [], []
    for table in (it for it in data.tables if it.name in words):
        kept = [at for at, it in enumerate(table.fields) if takes_all or it.name in words] or [0]
        tables.append(replace(table, fields=tuple(table.fields[at] for at in kept)))
        own = (it for it in data.rows if it.table == table.name)
        rows += [replace(it, values=tuple(it.values[at] for at in kept)) for it in own]
    return Data(tuple(tables), tuple(rows), data.cubes)


def _with_fewer_rows(data: Data) -> Iterator[Data]:
    length = len(data.rows)
    while length:
        for start in range(0, len(data.rows), length):
            yield replace(data, rows=data.rows[:start] + data.rows[start + length :])
        length //= 2


class _Shrinking:
    def __init__(self, judge: Judge, finding: Finding, seconds: float) -> None:
        self._judge, self.finding, self._deadline = judge, finding, time.monotonic() + seconds
        self._loaded: Data | None = None

    def _keeps(self, data: Data, statement: Statement) -> bool:
        """Takes the two for the finding's own, if they get its verdict."""
        if time.monotonic() > self._deadline:
            return False
        if data is not self._loaded:
            self._loaded = None if self._judge.load(data) else data
        if self._loaded is None or (verdict := self._judge.judge(statement)) != self.finding.verdict:
            return False
        self.finding = replace(self.finding, data=data, statement=statement, verdict=verdict)
        return True

    def cut_statement(self) -> None:
        data, statement = self.finding.data, self.finding.statement
        # What is left of a DELETE may be a mere query.
        smaller = (
            Statement(it) if statement.target and it.kind else replace(statement, node=it)
            for it in cuts(statement.node)
        )
        if any(self._keeps(data, it) for it in smaller):
            self.cut_statement()

    def cut_cubes(self) -> None:
        data = self.finding.data
        on_time = tuple(replace(it, is_late=False) for it in data.rows)
        options = [replace(data, cubes=(), rows=on_time), *(replace(data, cubes=(it,)) for it in data.cubes)]
        any(self._keeps(it, self.finding.statement) for it in options)

    def cut_columns(self) -> None:
        self._keeps(_without_unread(self.finding.data, self.finding.statement), self.finding.statement)

    def cut_rows(self) -> None:
        while any(self._keeps(it, self.finding.statement) for it in _with_fewer_rows(self.finding.data)):
            pass


def shrink(judge: Judge, finding: Finding, seconds: float) -> Finding:
    """It leaves the judge with any data."""
    shrinking = _Shrinking(judge, finding, seconds)
    shrinking.cut_cubes()
    shrinking.cut_statement()
    shrinking.cut_columns()
    shrinking.cut_rows()
    # With fewer rows, less of the statement may be needed.
    shrinking.cut_statement()
    shrinking.cut_columns()
    return shrinking.finding
