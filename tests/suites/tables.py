"""Carries out a file's set-up, and knows which tables are not as the file means them to be."""

import re
from dataclasses import replace
from itertools import groupby

from suites import statements
from suites.client import Client
from suites.records import Record
from suites.referee import Referee
from suites.report import FileReport
from suites.verdicts import Kind, of_error

_REFUSED = "it needs set-up that was refused"


class Tables:
    def __init__(self, client: Client, referee: Referee, report: FileReport) -> None:
        self._client, self._referee, self._report = client, referee, report
        self._waiting: list[Record] = []
        self._spoiled: set[str] = set()
        self._views: dict[str, set[str]] = {}
        self._all_spoiled = ""

    def change(self, record: Record) -> None:
        """The statement waits for the next query, so that a sample sets up only what it needs."""
        self._waiting.append(record)

    def why_unusable(self, sql: str) -> str:
        """Brings the tables up to date, and gives a reason if the query needs one that is spoiled."""
        waiting, self._waiting = self._waiting, []
        inserts = [(it, statements.as_insert(it.sql)) for it in waiting]
        for head, group in groupby(inserts, lambda pair: pair[1] and pair[1].head):
            batch = list(group)
            rows = ", ".join(insert.row for _, insert in batch if insert)
            if not (head and self._insert_together(f"{head} {rows}")):
                for record, _ in batch:
                    self._carry_out(record)
        return self._all_spoiled or (_REFUSED if self._is_spoiled(sql) else "")

    def _is_spoiled(self, sql: str, but: str | None = None) -> bool:
        return bool(self._spoiled) and not self._spoiled.isdisjoint(self._names_in(sql) - {but})

    def _names_in(self, sql: str) -> set[str]:
        names = set(re.findall(r"\w+", sql.lower())) | set(re.findall(r'"([^"]+)"', sql.lower()))
        return names.union(*(self._views.get(it, ()) for it in names))

    def _done(self, sql: str) -> None:
        self._referee.follow(sql)
        self._report.note_set_up(sql)

    def _insert_together(self, sql: str) -> bool:
        if self._all_spoiled or self._is_spoiled(sql) or self._client.attempt(sql).error_number:
            return False
        self._done(sql)
        return True

    def _carry_out(self, record: Record) -> None:
        if re.match(r"(ROLLBACK|ABORT)\b", record.sql, re.IGNORECASE):
            self._all_spoiled = "it follows a ROLLBACK, which undoes no CREATE or DROP here"
        if self._all_spoiled:
            return
        target, afresh = statements.target_of(record.sql), statements.starts_afresh(record.sql)
        if target and afresh:
            self._views.pop(target, None)
        was_spoiled = target in self._spoiled
        if self._is_spoiled(record.sql, but=target if afresh else None):
            self._spoiled |= {target} if target else set()
            return
        for sql in statements.adapted(record.sql):
            answer = self._client.attempt(sql)
            if not answer.error_number:
                self._done(sql)
                continue
            # Dropping a table that could not be made fails too, which is no news.
            if not was_spoiled or answer.is_breakdown:
                self._report.note(replace(record, sql=sql), of_error(answer, Kind.SET_UP_REFUSED), answer)
            self._spoiled |= {target} if target else set()
            return
        if target and afresh:
            self._spoiled.discard(target)
            if re.match(r"CREATE\s+(\w+\s+){0,3}VIEW\s", record.sql, re.IGNORECASE):
                self._views[target] = self._names_in(record.sql)
