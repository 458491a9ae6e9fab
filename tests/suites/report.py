"""Counts verdicts, and writes failures as SQL that can be run again."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from suites.client import Answer
from suites.records import Record
from suites.results import Texts, is_hash, listed_rows, texts_of
from suites.verdicts import Kind, Verdict

_NOT_FAILURES = {Kind.RIGHT, Kind.DIALECT, Kind.LEFT_OUT}
_MOST_ROWS_SHOWN = 40
_MOST_SQL_SHOWN = 200


def _comment(text: str) -> str:
    return "".join(f"-- {it}\n" for it in text.split("\n"))


def _table(title: str, rows: list[Texts]) -> str:
    lines = ["  " + "\t".join(it) for it in rows[:_MOST_ROWS_SHOWN]]
    return _comment("\n".join([f"{title}, {len(rows)} rows:", *lines]))


def _statement(sql: str) -> str:
    """A comment at the end must not hide the semicolon."""
    return sql + ("\n;\n" if "--" in sql else ";\n")


def _failure(place: str, record: Record, answer: Answer, verdict: Verdict) -> str:
    text = "\n" + _comment(f"{verdict.kind.upper()} at {place}: {verdict.reason}") + _statement(record.sql)
    results = record.results or []
    if record.expects == "rows" and not is_hash(results):
        text += _table(f"Expected ({record.sort})", listed_rows(results, len(record.types)))
    elif results:
        text += _comment("Expected: " + "\n".join(results))
    if verdict.duckdb_rows is not None and (is_hash(results) or "neither" in verdict.reason):
        text += _table("DuckDB", texts_of(verdict.duckdb_rows))
    if answer.error_number:
        return text + _comment(f"Error {answer.error_number}: {answer.error[:1000]}")
    return text + _table("Actual", texts_of(answer.rows))


@dataclass
class Tally:
    counts: Counter[tuple[Kind, str]] = field(default_factory=Counter)
    # Each reason has its shortest query, and where that is.
    examples: dict[tuple[Kind, str], tuple[str, str]] = field(default_factory=dict)

    def _offer(self, key: tuple[Kind, str], sql: str, place: str) -> None:
        if key not in self.examples or len(sql) < len(self.examples[key][0]):
            self.examples[key] = sql, place

    def count(self, verdict: Verdict, sql: str, place: str) -> None:
        self.counts[verdict.kind, verdict.reason] += 1
        if verdict.kind not in (Kind.RIGHT, Kind.LEFT_OUT):
            self._offer((verdict.kind, verdict.reason), sql, place)

    def add(self, other: "Tally") -> None:
        self.counts += other.counts
        for key, (sql, place) in other.examples.items():
            self._offer(key, sql, place)

    def total(self, kind: Kind) -> int:
        return sum(count for (it, _), count in self.counts.items() if it is kind)

    def _reasons(self, kind: Kind, most: int | None) -> Iterable[str]:
        keys = [key for key, _ in self.counts.most_common() if key[0] is kind and key[1]]
        if keys:
            yield f"{kind[0].upper()}{kind[1:]}"
        for key in keys[:most]:
            yield f"{self.counts[key]:8}  {key[1]}"
            if key in self.examples:
                sql, place = self.examples[key]
                yield f"{'':12}{place}: {' '.join(sql.split())[:_MOST_SQL_SHOWN]}"
        if most is not None and keys[most:]:
            yield f"{sum(self.counts[it] for it in keys[most:]):8}  for {len(keys[most:])} other reasons"

    def summary(self, most_reasons: int | None = None) -> str:
        reasons = [line for kind in Kind for line in self._reasons(kind, most_reasons)]
        return "\n".join([*reasons, "", *(f"{self.total(kind):8}  {kind}" for kind in Kind)])


@dataclass
class FileReport:
    """Its script has each failure after the set-up that came before it."""

    name: str
    tally: Tally = field(default_factory=Tally)
    script: list[str] = field(default_factory=list)
    _unwritten: list[str] = field(default_factory=list)

    def note_set_up(self, sql: str) -> None:
        self._unwritten.append(sql)

    def note(self, record: Record, verdict: Verdict, answer: Answer | None = None) -> None:
        place = f"{self.name}:{record.line}"
        self.tally.count(verdict, record.sql, place)
        if answer is None or verdict.kind in _NOT_FAILURES:
            return
        if not self.script:
            fresh = "DROP DATABASE IF EXISTS suite CASCADE;\nCREATE DATABASE suite;\nUSE suite;\n"
            self.script.append(f"\n-- FILE {self.name}\n{fresh}")
        self.script += [*map(_statement, self._unwritten), _failure(place, record, answer, verdict)]
        self._unwritten.clear()


def full_report(tally: Tally, settings: list[str], files: list[FileReport]) -> str:
    heading = tally.summary() + "\n\nSettings: " + (" ".join(settings) or "the defaults")
    return _comment(heading) + "".join(part for it in files for part in it.script)
